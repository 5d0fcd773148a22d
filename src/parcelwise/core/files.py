"""Atomic file output, so that an interrupted job leaves no partial file at an output path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

PathLike = str | os.PathLike[str]


@contextmanager
def open_atomic_output(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same extension, and rename it to ``path`` on success."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Unique, because several runs may write to one download cache concurrently.
    temporary_path = path.with_name(f".partial-{uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
