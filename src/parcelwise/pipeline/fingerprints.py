"""Digests of settings, table columns, files and library code."""

import ast
import json
import re
from collections.abc import Iterable
from functools import cache
from hashlib import blake2b
from importlib import import_module
from inspect import getfile
from pathlib import Path
from typing import Any

from isal.isal_zlib import crc32

from parcelwise.core.files import PathLike

_LIBRARY = Path(__file__).parents[1]
_IMPORT = re.compile(r"^ *(?:from (\S+) )?import (.*)", re.MULTILINE)
_MAX_CHECKSUM_BYTES, _CHUNK_BYTES = 2**29, 2**18


def compute_fingerprint(*values: object) -> str:
    """Digest settings and other fingerprints, independently of the order of their keys."""
    content = json.dumps(values, sort_keys=True, default=str)
    return blake2b(content.encode(), digest_size=8).hexdigest()


def compute_columns_fingerprint(table: Any, columns: Iterable[str | None]) -> str:
    """Digest those of ``columns`` that ``table``, a data frame or a mapping, contains."""
    return compute_fingerprint({name: list(table[name]) for name in columns if name in table})


def compute_files_fingerprint(paths: Iterable[PathLike]) -> str:
    """Digest files in order, with the other files of Analyze and AFNI pairs, but not their paths.

    Up to 512 MiB in total it uses their contents, and above that their sizes and mtimes.
    """
    files = [file for path in dict.fromkeys(map(str, paths)) for file in _list_pair_files(path)]
    statuses = [file.stat() for file in files]
    if sum(status.st_size for status in statuses) > _MAX_CHECKSUM_BYTES:
        return compute_fingerprint([(status.st_size, status.st_mtime_ns) for status in statuses])
    return compute_fingerprint(list(map(_compute_checksum, files)))


def _list_pair_files(path: str) -> list[Path]:
    paths = [path]
    if match := re.fullmatch(r"(.*)\.(?:hdr|img)(\.gz|)", path, re.DOTALL):
        paths = [f"{match[1]}.{suffix}{match[2]}" for suffix in ("hdr", "img", "mat")]
    elif match := re.fullmatch(r"(.*)\.(?:HEAD|BRIK(?:\.\w+)?)", path, re.DOTALL):
        paths = [f"{match[1]}.{suffix}" for suffix in ("HEAD", "BRIK", "BRIK.gz", "BRIK.bz2")]
    return [file for file in map(Path, paths) if file.is_file()]


def _compute_checksum(path: Path) -> tuple[int, int]:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = crc32(chunk, checksum)
        return file.tell(), checksum


@cache
def compute_code_fingerprint(*roots: Path | str) -> str:
    """Digest scripts or modules, and the library code that they import, transitively.

    Comments, docstrings and formatting do not count. The templates of a module `name.py`, in
    `name_files/`, do. A module of `pipeline` counts only as one of ``roots``: that package imports
    all others, and the settings that it resolves are digested by value.
    """
    pending = [root if isinstance(root, Path) else _get_module_path(root) for root in roots]
    digests: dict[Path, str] = {}
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported_paths = _parse_module(path)
            pending += imported_paths
    return compute_fingerprint(sorted(digests.values()))


def compute_module_fingerprint(module: str) -> str:
    """Digest a library module as above, or another package's module and its version."""
    package = module.partition(".")[0]
    if package == "parcelwise":
        return compute_code_fingerprint(module)
    version = getattr(import_module(package), "__version__", None)
    return compute_fingerprint(version, _parse_module(Path(getfile(import_module(module))))[0])


def _get_module_path(module: str) -> Path:
    return _LIBRARY.parent.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _parse_module(path: Path) -> tuple[str, list[Path]]:
    """Return the digest of one file, and the library files that it imports."""
    # This optimisation level drops docstrings.
    code = ast.unparse(ast.parse(path.read_bytes(), optimize=2))
    modules = set()
    for package, aliases in _IMPORT.findall(code):
        names = [alias.split(" as ")[0] for alias in aliases.split(", ")]
        modules |= {package, *(f"{package}.{name}" for name in names)} if package else {*names}
    paths = [_get_module_path(m) for m in modules if re.match(r"parcelwise\.(?!pipeline\b)", m)]
    templates = compute_files_fingerprint(sorted(path.with_name(f"{path.stem}_files").glob("*")))
    return compute_fingerprint(code, templates), [path for path in paths if path.is_file()]
