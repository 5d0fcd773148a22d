"""The message with which a failed job or run ends."""

import errno
import traceback
from pathlib import Path

from parcelwise.core.errors import InputError

# The messages of the current run's failed jobs, separated by blank lines.
PROBLEMS_FILE = Path("results/logs/problems.txt")


def format_failure(error: BaseException, study: str | None = None) -> str:
    """Return a plain message if the user can fix ``error``, and otherwise its traceback."""
    if isinstance(error, InputError):
        return f"Error in study '{study}': {error}" if study else f"Error: {error}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Error: the disk is full. Free some space and run the same command again."
    return "".join(traceback.format_exception(error))
