"""Saving and validating checkpoints of a resting-state reduction."""

import glob
import warnings
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.core.files import open_atomic_output


def save_checkpoint(path: Path, rows: np.ndarray, fingerprint: str) -> None:
    """Save ``rows`` with the fingerprint of their inputs and settings."""
    try:
        # A process killed during a save leaves a temporary file as large as the checkpoint.
        for stale_path in path.parent.glob(f".partial-*-{glob.escape(path.name)}"):
            stale_path.unlink(missing_ok=True)
        with open_atomic_output(path) as temporary_path, temporary_path.open("wb") as stream:
            np.savez(stream, rows=rows, fingerprint=fingerprint)
    except OSError as error:
        raise InputError(
            f"Cannot save the checkpoint {path}: {error.strerror}. It needs disk space for twice "
            f"{rows.nbytes / 1e6:.0f} MB. Free disk space or choose another path, and run again."
        ) from None


def load_checkpoint(path: Path, fingerprints: list[str]) -> tuple[int, np.ndarray] | None:
    """Return the index of the saved fingerprint in ``fingerprints``, and the saved rows."""
    if not path.exists():
        return None
    try:
        # Reading checks the archive's CRC.
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            return fingerprints.index(str(archive["fingerprint"])), archive["rows"]
    except BadZipFile, EOFError, KeyError, NotImplementedError, OSError, ValueError:
        warnings.warn(
            f"{path} is corrupt, or was computed from other scans or settings. "
            "Restarting from the first scan.",
            stacklevel=2,
        )
        return None
