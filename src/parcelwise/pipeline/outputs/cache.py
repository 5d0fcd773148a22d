"""The cache of per-fold results in `fits/` and `trees/`, which jobs reuse by fingerprint.

Snakemake deletes a job's outputs before it reruns the job. So the output of a batch of folds is
only an index file, and each fold's result is a cache entry: a directory with a fingerprint.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.pipeline.outputs.manifest import list_files

_FINGERPRINT_FILE = ".fingerprint"
# The generated files that one version of an entry can have and the next can lack.
_OPTIONAL_FILES = re.compile(r"(maps|coefficients|tree)-\d+\.npz|model\.json|weights\.safetensors")


@dataclass(frozen=True)
class CacheEntry:
    """A directory, and the fingerprint of the data, settings and code that it should reflect."""

    directory: Path
    fingerprint: str

    @property
    def is_current(self) -> bool:
        path = self.directory / _FINGERPRINT_FILE
        return path.is_file() and path.read_text() == self.fingerprint

    @contextmanager
    def open_for_update(self) -> Iterator[Path]:
        """Yield a temporary directory, whose files replace those of the entry on success.

        Two jobs may update an entry concurrently, because they write identical files.
        """
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=self.directory.parent) as name:
            yield (temporary_directory := Path(name))
            (self.directory / _FINGERPRINT_FILE).unlink(missing_ok=True)
            new_files = list_files(temporary_directory)
            for file in list_files(self.directory) - new_files:
                if _OPTIONAL_FILES.fullmatch(Path(file).name):
                    (self.directory / file).unlink(missing_ok=True)
            for file in new_files:
                (self.directory / file).parent.mkdir(parents=True, exist_ok=True)
                (temporary_directory / file).replace(self.directory / file)
        with open_atomic_output(self.directory / _FINGERPRINT_FILE) as temporary_path:
            temporary_path.write_text(self.fingerprint)


def write_batch_index(entries: Iterable[CacheEntry], study_directory: Path, path: PathLike) -> None:
    """List the entries of a finished batch."""
    index = {str(e.directory.relative_to(study_directory)): e.fingerprint for e in entries}
    with open_atomic_output(path) as temporary_path:
        temporary_path.write_text(json.dumps(index, indent=2))


def remove_outdated_indexes(study_directory: Path) -> None:
    """Make Snakemake rerun a batch if one of its entries was deleted or overwritten."""
    for path in study_directory.glob("*/.batches/**/[0-9]*.json"):
        index = json.loads(path.read_bytes())
        if not all(CacheEntry(study_directory / name, index[name]).is_current for name in index):
            path.unlink()


def invalidate_entries(study_directory: Path, pattern: str) -> None:
    """Force the recomputation of the entries that match the glob ``pattern``."""
    for path in study_directory.glob(f"{pattern}/{_FINGERPRINT_FILE}"):
        path.unlink()
