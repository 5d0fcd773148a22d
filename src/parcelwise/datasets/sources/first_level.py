"""Samples tables from the first-level directories of SPM and FSL FEAT."""

__lazy_modules__ = ["scipy.io"]

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from parcelwise.core.errors import InputError, raise_input_errors

_SUBJECT_PATTERN = re.compile(
    r"(?<![a-z0-9])(?:sub-[a-z0-9]+|(?:subject|subj|sub|participant)[-_]?\d+[a-z0-9]*)",
    re.IGNORECASE,
)
_RUN_PATTERN = re.compile(
    r"ses-[a-z0-9]+|(?:run|session|sess|ses|day)[-_]?\d+|(?<=_)(?:LR|RL|AP|PA|pre|post)\d*(?![a-z])",
    re.IGNORECASE,
)
_SITE_PATTERN = re.compile(r"(?:site|group|cohort|batch|scanner|block)[-_]?\d+", re.IGNORECASE)
# The canonical response of a condition. Parametric modulators end in a power, as in `facexrt^1`.
_SPM_REGRESSOR = re.compile(r"Sn\((\d+)\) (.+)(?<!\^\d)\*bf\(1\)")
_FEAT_PREFIXES = {"effect": "cope", "con": "cope", "z": "zstat", "t": "tstat"}


class _Map(NamedTuple):
    directory: Path
    path: Path
    label: str
    session: str = ""


def draft_spm_table(designs: Sequence[Path], statistic: str | None) -> pd.DataFrame:
    """List each session's betas, or else the contrasts, of the first-level `SPM.mat` files."""
    if statistic not in (None, "effect", "con", "t"):
        raise InputError("For SPM, `--stat` is effect (the betas), con or t.")
    models = {path.parent: model for path in designs if (model := _read_spm_model(path))}
    betas = {directory: list(_iter_spm_betas(directory, models[directory])) for directory in models}
    if statistic in (None, "effect") and all(betas.values()):
        maps = [beta for values in betas.values() for beta in values]
    else:
        key = "Vspm" if statistic == "t" else "Vcon"
        maps = [item for path in models for item in _iter_spm_contrasts(path, models[path], key)]
    if not maps:
        raise InputError(
            f"{designs[0]} is no estimated first-level model with the requested images: `beta_*`, "
            "`con_*` or `spmT_*`. Estimate it, or pass a table."
        )
    return _build_table(maps)


def _read_spm_model(path: Path) -> dict[str, Any] | None:
    """Return the `SPM` structure, unless it is a group model, whose regressors have no session."""
    try:
        model = loadmat(path, simplify_cells=True)["SPM"]
        names = list(np.atleast_1d(model["xX"]["name"]))
    except NotImplementedError:
        return _read_spm_headers(path.parent)
    except (MatReadError, OSError, ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path} is not a readable SPM design. Copy it again.") from error
    return model | {"names": names} if any(name.startswith("Sn(") for name in names) else None


def _read_spm_headers(directory: Path) -> dict[str, Any] | None:
    """Recover the names of a design in MATLAB's HDF5 format from the images' descriptions."""

    def read_names(prefix: str) -> dict[str, str]:
        paths = sorted(
            p for end in ("nii", "img") for p in directory.glob(f"{prefix}_[0-9]*.{end}")
        )
        headers: dict[str, Any] = {path.name: nib.load(path).header for path in paths}
        return {name: h["descrip"].item().decode(errors="replace") for name, h in headers.items()}

    betas, contrasts = read_names("beta"), read_names("con")
    model = {
        "names": [text.partition(" - ")[2] for text in betas.values()],
        "Vbeta": [{"fname": name} for name in betas],
        "xCon": [
            {"name": text.partition(": ")[2], "STAT": "T", "c": [1], "Vcon": {"fname": name}}
            for name, text in contrasts.items()
        ],
    }
    return None if betas and not any("Sn(" in text for text in betas.values()) else model


def _list_structures(value: Any) -> list[dict[str, Any]]:
    """`loadmat` returns a structure array of one element as that element."""
    return [value] if isinstance(value, dict) else list(value)


def _find_image(directory: Path, name: str) -> Path | None:
    """Find an image whose name may be another machine's path, or that was since compressed."""
    stem = re.split(r"[\\/]", name)[-1].partition(".")[0]
    paths = (directory / f"{stem}{end}" for end in (".nii", ".nii.gz", ".img", ".gii"))
    return next(filter(Path.exists, paths), None)


def _iter_spm_betas(directory: Path, model: dict[str, Any]) -> Iterator[_Map]:
    # With other basis functions, such as a finite impulse response, no beta is an amplitude.
    if not str(model.get("xBF", {}).get("name", "hrf")).startswith("hrf"):
        return
    files = [item["fname"] for item in _list_structures(model.get("Vbeta", []))]
    for number, name in enumerate(model["names"], 1):
        path = _find_image(directory, files[number - 1] if files else f"beta_{number:04}")
        if path and (match := _SPM_REGRESSOR.fullmatch(name.strip())):
            yield _Map(directory, path, match[2], match[1])


def _iter_spm_contrasts(directory: Path, model: dict[str, Any], key: str) -> Iterator[_Map]:
    contrasts = [item for item in _list_structures(model.get("xCon", [])) if item["STAT"] == "T"]
    for index in _select_contrasts([np.atleast_1d(item.get("c", 1)) for item in contrasts]):
        image, name = contrasts[index].get(key), str(contrasts[index]["name"])
        if isinstance(image, dict) and (path := _find_image(directory, image["fname"])):
            # SPM's batch adds these endings when it replicates a contrast over sessions.
            match = re.fullmatch(r"(.*?)(?: - Session (\d+)| - All Sessions)?", name, re.DOTALL)
            assert match is not None
            yield _Map(directory, path, match[1], match[2] or "")


def _select_contrasts(weights: Sequence[np.ndarray]) -> list[int]:
    """Prefer single conditions, then their sums: the other contrasts are combinations of them."""
    sums = [index for index, row in enumerate(weights) if row.min() >= 0]
    single = [index for index in sums if np.count_nonzero(weights[index]) == 1]
    return next((group for group in (single, sums) if len(group) > 1), list(range(len(weights))))


def draft_feat_table(designs: Sequence[Path], statistic: str | None) -> pd.DataFrame:
    """List the contrasts of the first-level `design.con` files, in standard space if all are."""
    if (prefix := _FEAT_PREFIXES.get(statistic or "effect")) is None:
        raise InputError("For FEAT, `--stat` is effect (the COPEs), z or t.")
    directories = [
        path.parent for path in designs if not re.search(r"\.gfeat(/|$)", str(path.parent))
    ]
    contrasts = [item for path in directories for item in _iter_feat_contrasts(path)]
    for location in ("reg_standard/stats", "stats"):
        paths = [_find_image(path / location, f"{prefix}{n}") for path, n, _ in contrasts]
        if contrasts and all(paths):
            rows = zip(contrasts, filter(None, paths), strict=True)
            return _build_table(
                [_Map(directory, path, name) for (directory, _, name), path in rows]
            )
    missing = (
        f"{path}/stats/{prefix}{n}"
        for (path, n, _), p in zip(contrasts, paths, strict=True)
        if not p
    )
    raise InputError(
        f"{next(missing, designs[0].parent)} is no image or directory of a finished first-level "
        "FEAT analysis. Run FEAT's statistics, move that analysis away, or pass a table."
    )


def _iter_feat_contrasts(directory: Path) -> Iterator[tuple[Path, int, str]]:
    header, _, matrix = (directory / "design.con").read_text(errors="replace").partition("/Matrix")
    names = dict(re.findall(r"^/ContrastName(\d+)[ \t]*(.*)", header, re.MULTILINE))
    try:
        weights = [np.array(line.split(), float) for line in matrix.strip().splitlines()]
    except ValueError as error:
        raise InputError(f"{directory}/design.con has an invalid /Matrix: {error}.") from error
    for index in _select_contrasts(weights):
        name = names.get(str(index + 1), "").strip('" \t')
        yield directory, index + 1, name or f"cope{index + 1}"


def _name_directories(directories: list[Path]) -> dict[Path, tuple[str, str]]:
    """Return the subject and the run that each model's path suggests."""
    parts = pd.DataFrame([path.parts for path in directories]).fillna("")
    parts = parts.map(lambda part: part.removesuffix(".feat"))
    varying = parts.loc[:, parts.nunique() > 1]
    texts = ["/".join(row) for row in varying.to_numpy()]
    matches = [_SUBJECT_PATTERN.findall("/".join(row)) for row in parts.to_numpy()]
    subjects = [found[-1] for found in matches] if all(matches) else _infer_subjects(varying)
    remainders = [text.replace(name, "", 1) for text, name in zip(texts, subjects, strict=True)]
    runs = [
        " ".join(dict.fromkeys(_RUN_PATTERN.findall(text)) or re.findall(r"\d+", text))
        for text in remainders
    ]
    return dict(zip(directories, zip(subjects, runs, strict=True), strict=True))


def _infer_subjects(parts: pd.DataFrame) -> list[str]:
    """Return the outermost numbered names that vary, since splitting a subject would leak."""
    parts = parts.map(lambda part: _SITE_PATTERN.sub("", _RUN_PATTERN.sub("", part)).strip("-_ "))
    for _, names in parts.items():
        for count in range(1, names.str.count(r"[-_]").max() + 2):
            prefixes = names.str.extract(rf"^((?:[-_]?[^-_]+){{1,{count}}})", expand=False).fillna(
                ""
            )
            if prefixes.nunique() > 1 and prefixes.str.contains(r"\d").all():
                return list(prefixes)
    counts = parts.nunique()
    return list(parts[counts.idxmax()]) if counts.max() > 1 else ["1"] * len(parts)


def _build_table(maps: list[_Map]) -> pd.DataFrame:
    table = pd.DataFrame(maps)
    # A map of all sessions is the sum of those of each.
    has_sessions = (
        (table["session"] != "").groupby([table["directory"], table["label"]]).transform("any")
    )
    table = table[(table["session"] != "") | ~has_sessions]
    names = table["directory"].map(_name_directories(list(table["directory"].unique())))
    table["subject"] = [subject for subject, _ in names]
    runs = [
        f"{run} {session}".strip()
        for (_, run), session in zip(names, table["session"], strict=True)
    ]
    table["run"] = runs if all(runs) else ""
    raise_input_errors(
        "These maps have the same subject, run and label. Pass the directory of one model, or a "
        "table:",
        list(map(str, table["path"][table.duplicated(["subject", "run", "label"], keep=False)])),
    )
    return table[["path", "subject", "run", "label"]].astype(str)
