"""Studies and scans that need no credentials, through nilearn's fetchers."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pandas as pd
import requests
from nilearn import datasets
from tqdm.auto import tqdm

from parcelwise.core.errors import InputError, format_suggestion, raise_input_errors
from parcelwise.core.files import PathLike
from parcelwise.datasets.sources.downloads import (
    RetryPolicy,
    TransferError,
    is_cached,
    to_transfer_error,
)
from parcelwise.datasets.sources.integrity import check_gzipped_nifti
from parcelwise.datasets.sources.storage import lock_directory
from parcelwise.spaces.volume.reading import read_header

# Each class as the FGL paper's Brainomics collection names it, and as nilearn does.
LOCALIZER_CONTRASTS = {
    "checkerboard": "checkerboard",
    "horizontal_checkerboard": "horizontal checkerboard",
    "vertical_checkerboard": "vertical checkerboard",
    "auditory_sentences": "sentence listening",
    "visual_sentences": "sentence reading",
    "auditory&visual_sentences": "sentence listening and reading",
    "auditory_calculation": "calculation (auditory cue)",
    "visual_calculation": "calculation (visual cue)",
    "auditory&visual_calculation": "calculation (auditory and visual cue)",
    "auditory_processing": "calculation (auditory cue) and sentence listening",
    "visual_processing": "calculation (visual cue) and sentence reading",
    "left_auditory_click": "left button press (auditory cue)",
    "left_visual_click": "left button press (visual cue)",
    "left_auditory&visual_click": "left button press",
    "right_auditory_click": "right button press (auditory cue)",
    "right_visual_click": "right button press (visual cue)",
    "right_auditory&visual_click": "right button press",
}
_GAIN_LEVELS, _GAMBLE_BLOCKS = 8, 6
# The subject of nilearn's tutorials.
_HAXBY_SUBJECT = 2


@dataclass(frozen=True)
class _OpenDataset:
    """``load_table(cache, n_subjects)``, the subject count, and nilearn's cache subdirectory."""

    load_table: Callable[[Path, int], pd.DataFrame]
    n_subjects: int
    subdirectory: str


def _fetch_localizer(cache: Path, n_subjects: int) -> pd.DataFrame:
    rows, missing = [], []
    subjects = [f"S{number:02}" for number in range(1, n_subjects + 1)]
    # Fetch each class separately, because nilearn silently omits maps that its index lacks.
    for label, contrast in tqdm(LOCALIZER_CONTRASTS.items(), desc="Localizer", unit="class"):
        fetched = datasets.fetch_localizer_contrasts(
            [contrast], n_subjects=n_subjects, data_dir=cache, verbose=0
        )
        paths = {Path(path).parent.name: path for path in fetched.get("cmaps", [])}
        rows += [(path, subject, label) for subject, path in paths.items()]
        missing += [f"{subject}: {label}" for subject in subjects if subject not in paths]
    raise_input_errors(
        "The localizer's index lacks these maps. Lower `n_subjects` to exclude them:", missing
    )
    table = pd.DataFrame(rows, columns=["path", "subject", "label"])
    return table.sort_values("subject", kind="stable", ignore_index=True)


def _fetch_mixed_gambles(cache: Path, n_subjects: int) -> pd.DataFrame:
    # Otherwise nilearn standardises over all of a subject's maps, held-out ones included.
    fetched = datasets.fetch_mixed_gambles(n_subjects, data_dir=cache, return_raw_data=True)
    # As in nilearn's loader, a subject's maps are six repetitions of the gains 1 to 8.
    rows = [
        (path, f"sub{number:03}", volume % _GAIN_LEVELS + 1, volume, volume // _GAIN_LEVELS + 1)
        for number, path in enumerate(fetched.zmaps, start=1)
        for volume in range(_GAIN_LEVELS * _GAMBLE_BLOCKS)
    ]
    table = pd.DataFrame(rows, columns=["path", "subject", "target", "volume", "run"])
    return table.astype({"target": float, "run": str})


def _fetch_haxby(cache: Path, _n_subjects: int) -> pd.DataFrame:
    fetched = datasets.fetch_haxby(data_dir=cache, subjects=(_HAXBY_SUBJECT,))
    events = pd.read_csv(fetched.session_target[0], sep=r"\s+", dtype=str)
    return pd.DataFrame(
        {
            "path": fetched.func[0],
            "subject": f"subj{_HAXBY_SUBJECT}",
            "label": events["labels"],
            "volume": range(len(events)),
            "run": events["chunks"],
        }
    )


def _fetch_development_fmri(cache: Path, n_subjects: int) -> pd.DataFrame:
    fetched = datasets.fetch_development_fmri(n_subjects, reduce_confounds=False, data_dir=cache)
    # nilearn limits `n_subjects` to a cached list of participants, which may be truncated.
    if len(fetched.func) < n_subjects:
        raise ValueError(f"only {len(fetched.func)} of {n_subjects} participants are listed")
    return pd.DataFrame({"path": fetched.func})


def _fetch_adhd(cache: Path, n_subjects: int) -> pd.DataFrame:
    return pd.DataFrame({"path": datasets.fetch_adhd(n_subjects, data_dir=cache).func})


STUDIES = {
    "localizer": _OpenDataset(_fetch_localizer, 94, "brainomics_localizer"),
    "mixed_gambles": _OpenDataset(_fetch_mixed_gambles, 16, "jimura_poldrack_2012_zmaps"),
    # The subjects are in native space, so they have no common mask.
    "haxby": _OpenDataset(_fetch_haxby, 1, "haxby2001"),
}
REST_DATASETS = {
    "development_fmri": _OpenDataset(_fetch_development_fmri, 155, "development_fmri"),
    "adhd": _OpenDataset(_fetch_adhd, 40, "adhd"),
}


def fetch_study(
    name: str, cache: PathLike, n_subjects: int | None = None, **retry_options: Any
) -> pd.DataFrame:
    """Return the samples table of an open study, downloading any uncached files.

    Parameters
    ----------
    name : {"localizer", "mixed_gambles", "haxby"}
    cache : path
        nilearn's ``data_dir``.
    n_subjects : int, optional
        All of them by default.
    **retry_options
        The fields of `RetryPolicy`.

    Returns
    -------
    DataFrame
        ``path`` (absolute), ``subject``, and ``label`` or ``target``; for 4-D files, also
        ``volume`` and ``run``. Haxby's ``rest`` volumes are included.
    """
    return _fetch_table(STUDIES, name, Path(cache).absolute(), n_subjects, **retry_options)


def fetch_rest(
    name: str, cache: PathLike, n_subjects: int | None = None, **retry_options: Any
) -> list[Path]:
    """Return the 4-D scans of "development_fmri" or "adhd". Arguments as for `fetch_study`."""
    table = _fetch_table(REST_DATASETS, name, Path(cache).absolute(), n_subjects, **retry_options)
    return [Path(path) for path in table["path"]]


def _fetch_table(
    choices: dict[str, _OpenDataset], name: str, cache: Path, n_subjects: int | None, **options: Any
) -> pd.DataFrame:
    if name not in choices:
        raise InputError(f"Unknown open data set '{name}'. {format_suggestion(name, [*choices])}")
    dataset = choices[name]
    max_subjects = dataset.n_subjects
    n_subjects = max_subjects if n_subjects is None else n_subjects
    if not 1 <= n_subjects <= max_subjects:
        raise InputError(
            f"`n_subjects` is {n_subjects} for '{name}'. Use 1 to {max_subjects}, or omit it."
        )

    def attempt_download() -> pd.DataFrame:
        try:
            table = dataset.load_table(cache, n_subjects)
        except requests.RequestException as error:
            transfer_error = to_transfer_error(error)
            # The files are public, but OSF sometimes answers 403.
            if transfer_error.status == HTTPStatus.FORBIDDEN:
                transfer_error.status = None
            raise transfer_error from None
        _delete_corrupt_images(table)
        _check_volumes(table)
        return table

    def count_files() -> int:
        return sum(len(names) for _, _, names in (cache / dataset.subdirectory).walk())

    # nilearn's fetchers use fixed temporary file names, so concurrent calls corrupt downloads.
    with lock_directory(cache, dataset.subdirectory):
        try:
            return RetryPolicy(**options).call_with_retries(attempt_download, count_files)
        except InputError:
            raise
        except TransferError as error:
            raise InputError(
                f"Could not download '{name}': {error}. Check the network, or run again later; "
                f"completed downloads are kept in {cache}."
            ) from None
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"Could not fetch '{name}': {error}. Check that {cache} is writable and has "
                f"free space. If so, delete {cache / dataset.subdirectory} and run again."
            ) from None


def _delete_corrupt_images(table: pd.DataFrame) -> None:
    """Delete corrupt images and raise a retryable error; nilearn does not verify cached files."""
    paths = tqdm([Path(path) for path in table["path"].unique()], desc="Checking", unit="image")
    corrupt = [path for path in paths if not is_cached(path, check_gzipped_nifti)]
    for path in corrupt:
        path.unlink(missing_ok=True)
    if corrupt:
        raise TransferError(f"{len(corrupt)} images are corrupt, including {corrupt[0]}")


def _check_volumes(table: pd.DataFrame) -> None:
    if table.empty or table.isna().any(axis=None):
        raise ValueError("its labels are incomplete")
    if "volume" in table:
        for path, n_rows in table["path"].value_counts().items():
            if (n_volumes := read_header(path).n_volumes) != n_rows:
                raise ValueError(f"{path} has {n_volumes} volumes, but there are {n_rows} labels")
