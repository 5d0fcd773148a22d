"""Determining the subject of a NeuroVault image, for which the API has no standard field."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from parcelwise.core.errors import InputError

# The FGL paper's collections, whose uploader named each image subject_task_contrast.
PAPER_COLLECTIONS = (4337, 4339, 4341, 4342, 4343)
_PAPER_PATTERN = "^[^_]+"
_PATTERN_EXAMPLE = r"`subject_pattern: 'Subject (\d+)'`"


@dataclass(frozen=True)
class SubjectRule:
    """An image field, and optionally a pattern for the part of it that is the subject."""

    field: str
    pattern: re.Pattern[str] | None

    def extract_subject(self, value: str) -> str:
        """Return the pattern's groups, or its entire match, or an empty string if it has none."""
        if self.pattern is None:
            return value
        match = self.pattern.search(value)
        return "_".join(filter(None, match.groups() or [match[0]])).strip() if match else ""

    def check_subjects(self, subjects: Iterable[str]) -> None:
        """Reject complete image names, such as "Subject 1 faces", with the same subject number."""
        if self.field != "name" or self.pattern is not None:
            return
        first_names: dict[str, str] = {}
        for name in subjects:
            number = re.search(r"\d+", name)
            if number and (other := first_names.setdefault(number[0], name)) != name:
                raise InputError(
                    f"`subject: name` makes two subjects of '{other}' and '{name}'. Select the "
                    f"part that identifies the person, as in {_PATTERN_EXAMPLE}, or confirm "
                    "that the entire name does with `subject_pattern: '.+'`."
                )


def build_subject_rule(collection_id: int, field: str | None, pattern: str | None) -> SubjectRule:
    """Return the rule that the config keys `subject` and `subject_pattern` describe."""
    if not field and not pattern:
        if collection_id not in PAPER_COLLECTIONS:
            raise InputError(
                f"NeuroVault collection {collection_id} needs `subject`, the image field that "
                f"identifies the person: `neurovault: {{id: {collection_id}, subject: FIELD}}`. "
                f"If it is part of the image's name, use `subject: name` and a regular "
                f"expression such as {_PATTERN_EXAMPLE}."
            )
        pattern = _PAPER_PATTERN
    try:
        return SubjectRule(field or "name", re.compile(pattern) if pattern else None)
    except re.PatternError as error:
        raise InputError(
            f"`subject_pattern` {pattern!r} is not a regular expression: {error}."
        ) from None
