"""The exception for invalid input, and helpers that format its message."""

from collections.abc import Sequence
from difflib import get_close_matches

_MAX_LISTED_PROBLEMS = 50


class InputError(ValueError):
    """Invalid user input. The message names the value, its location and the remedy.

    The workflow and the command line print it without a traceback.
    """


def raise_input_errors(heading: str, problems: Sequence[str]) -> None:
    """Raise one error that lists all of ``problems``, if there are any."""
    if not problems:
        return
    lines = [f"  - {problem}" for problem in problems[:_MAX_LISTED_PROBLEMS]]
    if len(problems) > _MAX_LISTED_PROBLEMS:
        lines.append(f"  ... and {len(problems) - _MAX_LISTED_PROBLEMS} more.")
    raise InputError("\n".join([heading, *lines]))


def format_suggestion(value: str, choices: Sequence[str]) -> str:
    """Return a sentence that suggests the closest match to ``value``, or lists ``choices``."""
    matches = get_close_matches(value.lower(), choices, n=1, cutoff=0.5)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."
