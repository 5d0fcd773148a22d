"""Generate the config's JSON schema and key tables. Run this file to rewrite them."""

import json
from copy import deepcopy
from pathlib import Path
from typing import get_args

import yaml
from pydantic.json_schema import GenerateJsonSchema

from parcelwise.pipeline.config import Config, Table, Tree
from parcelwise.pipeline.schema import Section
from parcelwise.pipeline.source_config import MaskedSection
from parcelwise.pipeline.study_config import Study

ROOT = Path(__file__).parents[2]
PAGE_PATH = ROOT / "config/README.md"
SCHEMA_PATH = ROOT / "workflow/schemas/config.schema.yaml"
NOTICE = "Generated from parcelwise.pipeline.config by `make format`."
SECTIONS = {
    "Top level": Config,
    "Each of `studies`": Study,
    "Each of `trees`": Tree,
    "Each of `tables`": Table,
}


def inline_definitions(node, definitions):
    """Resolve `$ref`, drop titles, and rename the bounds that follow a before-validator."""
    if isinstance(node, list):
        return [inline_definitions(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        definition = definitions[node.pop("$ref").rpartition("/")[2]]
        return inline_definitions(deepcopy(definition) | node, definitions)
    return {
        {"ge": "minimum", "le": "maximum"}.get(key, key): inline_definitions(value, definitions)
        for key, value in node.items()
        if key != "title"
    }


def find_section(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(find_section, get_args(annotation))), None)


def iter_table_rows(section, prefix=""):
    # The sources precede the inherited keys.
    fields = sorted(section.model_fields.items(), key=lambda f: f[0] in MaskedSection.model_fields)
    for name, field in fields:
        key, default = prefix + (field.alias or name), field.get_default()
        is_empty = field.is_required() or field.default_factory or default in (None, "", [], {})
        cell = "" if is_empty else f"`{json.dumps(default).replace('"', '')}`"
        yield f"| `{key}` | {cell} | {field.description} |\n"
        if section is not Config and (child := find_section(field.annotation)):
            yield from iter_table_rows(child, f"{key}.")


def render_page():
    marker = f"<!-- {NOTICE} -->\n"
    tables = (
        f"\n### {title}\n\n| Key | Default | Description |\n|---|---|---|\n"
        + "".join(iter_table_rows(section))
        for title, section in SECTIONS.items()
    )
    return PAGE_PATH.read_text().partition(marker)[0] + marker + "".join(tables)


def render_schema():
    schema = Config.model_json_schema(union_format="primitive_type_array")
    definitions = schema.pop("$defs")
    schema = {"$schema": GenerateJsonSchema.schema_dialect} | inline_definitions(
        schema, definitions
    )
    return f"# {NOTICE}\n" + yaml.safe_dump(
        schema, sort_keys=False, default_flow_style=None, width=100
    )


RENDERERS = {PAGE_PATH: render_page, SCHEMA_PATH: render_schema}

if __name__ == "__main__":
    for path, render in RENDERERS.items():
        path.write_text(render())
