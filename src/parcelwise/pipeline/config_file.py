"""Checking a config file's text, for errors that Snakemake's parser does not report."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from parcelwise.core.errors import InputError, raise_input_errors

_MERGE_TAG = "tag:yaml.org,2002:merge"


def check_config_file(path: Path) -> None:
    """Raise an :class:`InputError` unless ``path`` is a YAML mapping without duplicate keys."""
    try:
        text = path.read_text("utf-8-sig")
        with suppress(ValueError):
            json.loads(text)
            # Snakemake also accepts JSON, which is YAML except that it may be indented with tabs.
            text = text.expandtabs()
        loader = yaml.SafeLoader(text)
        loader.name = str(path)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} contains no settings. `parcelwise init` writes a template.")
        duplicates = list(_find_duplicate_keys(loader, root, "", set()))
        loader.construct_document(root)
    except FileNotFoundError as error:
        raise InputError(f"There is no config {path}. Correct the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML. Indent with spaces, and put single quotes around "
            f"text that contains : # or a backslash.\n{error}"
        ) from error
    raise_input_errors(
        f"{path} has duplicate keys, of which only the last would be used:", duplicates
    )


def _find_duplicate_keys(
    loader: yaml.SafeLoader, node: yaml.Node, prefix: str, visited: set[yaml.Node]
) -> Iterator[str]:
    """Search the nodes before merges are applied, since overriding a merged key is valid."""
    if node in visited:
        return
    visited.add(node)
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _find_duplicate_keys(loader, item, f"{prefix}{index}.", visited)
    elif isinstance(node, yaml.MappingNode):
        first_lines: dict[object, int] = {}
        for key_node, value_node in node.value:
            if isinstance(key_node, yaml.ScalarNode) and key_node.tag != _MERGE_TAG:
                key, line = loader.construct_object(key_node), key_node.start_mark.line + 1
                # The parser equates 1 with 01, and `parse_config` equates 1 with '1'.
                if first_line := first_lines.get(key) or first_lines.get(str(key)):
                    yield (
                        f"`{prefix}{key_node.value}` is on line {first_line} and again on line "
                        f"{line}. Remove or rename one."
                    )
                first_lines = {key: line, str(key): line} | first_lines
            yield from _find_duplicate_keys(
                loader, value_node, f"{prefix}{key_node.value}.", visited
            )
