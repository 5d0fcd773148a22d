"""The files that BIDS associates with a run, and the timing that they record.

A `pybids` layout would index the whole dataset each time that the Snakefile is parsed.
"""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

from parcelwise.core.errors import InputError
from parcelwise.datasets.glm.settings import GlmSettings

# Relative. Headers store single precision, and sidecars are often rounded to milliseconds.
_TIMING_TOLERANCE = 2e-3


def split_name(path: Path | str) -> list[str]:
    """Return the entities of a file name, followed by its suffix."""
    return os.path.basename(path).partition(".")[0].split("_")  # noqa: PTH119


def _parse_entities(stem: str) -> set[str]:
    # fMRIPrep has written run-01 as run-1.
    return {re.sub(r"^run-0+(?=\d)", "run-", part) for part in stem.split("_") if part}


def find_applicable_files(bold: Path, ending: str, directory: Path | None = None) -> list[Path]:
    """Return the files with ``ending`` whose entities are all in ``bold``, least specific first.

    They are in ``directory``, by default that of ``bold``, or above it up to the dataset's root.
    """
    directories = [directory := directory or bold.parent, *directory.parents][:4]
    subject_depths = [i for i, path in enumerate(directories) if path.name.startswith("sub-")]
    entities, files = _parse_entities("_".join(split_name(bold))), []
    for path in reversed(directories[: subject_depths[0] + 2 if subject_depths else 1]):
        names = os.listdir(path) if path.is_dir() else []  # noqa: PTH208
        names = [name for name in names if name.endswith(ending)]
        files += [
            path / name
            for name in sorted(names, key=lambda name: (name.count("_"), name))
            if _parse_entities(name.removesuffix(ending)) <= entities
        ]
    return files


def find_confounds(bold: Path) -> str:
    """Return the path of fMRIPrep's confounds for ``bold``, or the empty string."""
    for suffix in ("timeseries", "regressors"):
        if files := find_applicable_files(bold, f"_desc-confounds_{suffix}.tsv"):
            return str(files[-1])
    return ""


def find_brain_mask(bold: Path) -> str:
    """Return the path of fMRIPrep's mask in the space of ``bold``, or the empty string."""
    path, count = re.subn(
        r"_desc-[a-zA-Z0-9]+_bold(?=\.nii(\.gz)?$)", "_desc-brain_mask", str(bold)
    )
    return path if count and os.path.lexists(path) else ""


def read_metadata(bold: Path) -> dict[str, Any]:
    """Merge the JSON sidecars of ``bold`` by the inheritance principle."""
    own_sidecar = bold.with_name(f"{'_'.join(split_name(bold))}.json")
    metadata: dict[str, Any] = {}
    for path in dict.fromkeys([*find_applicable_files(bold, "bold.json"), own_sidecar]):
        try:
            metadata |= json.loads(path.read_bytes()) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object: {error}. Correct it.") from error
    return metadata


def resolve_timing(
    bold: Path, header_time: float | None, settings: GlmSettings
) -> tuple[float, float]:
    """Return the repetition time, and the time of the reference slice as a proportion of it."""
    metadata = read_metadata(bold)
    stated_time = settings.repetition_time or _get_seconds(metadata, "RepetitionTime", bold)
    remedy = "or set `glm: {repetition_time: SECONDS}` in the config."
    if "VolumeTiming" in metadata:
        raise InputError(f"{bold} has `VolumeTiming`, but the GLM needs evenly spaced volumes.")
    repetition_time = stated_time or header_time
    if not repetition_time:
        raise InputError(
            f"{bold} has no repetition time. Add `RepetitionTime` to its JSON sidecar, {remedy}"
        )
    is_conflict = header_time and not math.isclose(
        repetition_time, header_time, rel_tol=_TIMING_TOLERANCE
    )
    if is_conflict and not settings.repetition_time:
        raise InputError(
            f"{bold} has a repetition time of {header_time:g} s in its header, but "
            f"`RepetitionTime` is {stated_time:g} s in its sidecar. Correct one, {remedy}"
        )
    if settings.slice_time_ref is not None:
        return repetition_time, settings.slice_time_ref
    if (start_time := _get_seconds(metadata, "StartTime", bold)) is not None:
        return repetition_time, start_time / repetition_time
    # fMRIPrep's default reference is the middle slice.
    return repetition_time, 0.5 if metadata.get("SliceTimingCorrected") is True else 0.0


def _get_seconds(metadata: dict[str, Any], key: str, bold: Path) -> float | None:
    value = metadata.get(key)
    if value is not None and not (type(value) in (int, float) and 0 <= value <= 60):
        raise InputError(
            f"{bold} has `{key}` {value!r} in its sidecar. Write a number of seconds, up to 60."
        )
    return value
