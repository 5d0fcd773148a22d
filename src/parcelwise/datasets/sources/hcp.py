"""The Human Connectome Project's resting-state scans, from S3 or from a local directory."""

import re
import shutil
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.datasets.sources.downloads import RetryPolicy
from parcelwise.datasets.sources.s3 import Bucket
from parcelwise.datasets.sources.storage import lock_directory, report_write_errors
from parcelwise.parcellation.resting_state import reduce_scan_stream, reduce_scans
from parcelwise.spaces.factory import SpaceLike

CREDENTIALS_HELP = (
    "HCP issues separate access keys; those of an AWS account do not work. Register at "
    "https://balsa.wustl.edu (formerly db.humanconnectome.org), accept the WU-Minn Open Access "
    "Data Use Terms and request AWS S3 access; a new request revokes the previous keys. Then set "
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add the keys to ~/.aws/credentials and set "
    "`profile` to their section. Without keys, set `folder` to a local copy or use open data."
)

# CIFTI is recognised by its double suffix.
_SCAN_SUFFIXES = (".dtseries.nii", ".nii", ".nii.gz")

# Maps a directory ("" or "a/b/") to its entries' sizes by name. A subdirectory's size is None.
ListEntries = Callable[[str], dict[str, int | None]]


def reduce_hcp(
    mask_img: SpaceLike,
    temp_directory: PathLike,
    *,
    bucket: str = "hcp-openaccess",
    prefix: str = "HCP_1200",
    pattern: str = "{subject}/MNINonLinear/Results/{run}/{run}.nii.gz",
    runs: Sequence[str] = ("rfMRI_REST1_LR",),
    folder: PathLike | None = None,
    endpoint_url: str | None = None,
    profile: str | None = None,
    n_subjects: int | None = None,
    attempts: int = RetryPolicy.attempts,
    **options: Any,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Reduce HCP's resting-state scans to group components, with two scans on disk at most.

    Parameters
    ----------
    mask_img : image or path
    temp_directory : path
        Receives each download until it has been reduced.
    bucket, prefix : str
        The S3 location of the subject directories.
    pattern : str
        A scan's path below ``prefix`` or ``folder``, with ``{subject}`` and ``{run}``.
    runs : sequence of str
    folder : path, optional
        A local copy of ``prefix``. It is read in place, and needs no keys.
    endpoint_url, profile, attempts
        See `parcelwise.datasets.sources.s3.Bucket`.
    n_subjects : int, optional
        Use only the first subjects, sorted by name.
    **options
        ``step``, ``fwhm``, ``n_components`` and ``checkpoint``, as for `reduce_scans`.

    Returns
    -------
    components : (n_components or fewer, n_voxels) float32 array
    summary : dict
        ``n_subjects`` (with a scan), ``n_scans``, ``n_absent``, and ``absent``: a list of
        ``{"subject": ..., "run": ...}``.
    """
    runs = list(dict.fromkeys(runs))
    _check_hcp_settings(pattern, runs, n_subjects)
    if folder is not None:
        root = Path(folder)
        list_entries = partial(_list_local_entries, root)
        sizes, summary = _find_scans(list_entries, pattern, runs, n_subjects, str(root))
        return reduce_scans([root / name for name in sizes], mask_img, **options), summary

    source = Bucket(bucket, endpoint_url, profile, CREDENTIALS_HELP, attempts)
    # HCP's keys may list only prefixes that end in a slash.
    root_prefix = f"{prefix.strip('/')}/".lstrip("/")
    location = f"s3://{bucket}/{root_prefix}"
    list_entries = partial(source.list_entries, root_prefix)
    sizes, summary = _find_scans(list_entries, pattern, runs, n_subjects, location)
    objects = [(root_prefix + name, size) for name, size in sizes.items()]

    def iter_scan_paths(start: int) -> Generator[Path]:
        return _prefetch_scans(source, objects[start:], Path(temp_directory) / "hcp-scans")

    scans = [(location + name, str(size)) for name, size in sizes.items()]
    with lock_directory(Path(temp_directory), "hcp-scans"):
        return reduce_scan_stream(scans, iter_scan_paths, mask_img, **options), summary


def _check_hcp_settings(pattern: str, runs: list[str], n_subjects: int | None) -> None:
    fields = set(re.findall(r"\{(.*?)\}", pattern))
    if "subject" not in fields or not fields <= {"subject", "run"}:
        raise InputError(
            f"The HCP `pattern` '{pattern}' needs {{subject}}; the only other field is {{run}}."
        )
    if not pattern.endswith(_SCAN_SUFFIXES):
        raise InputError(f"The HCP `pattern` '{pattern}' must end in .nii or .nii.gz.")
    if not runs or (len(runs) > 1 and "run" not in fields):
        raise InputError("List at least one of HCP's `runs`; several need {run} in `pattern`.")
    if n_subjects is not None and n_subjects < 1:
        raise InputError(f"HCP's `n_subjects` is {n_subjects}. Use 1 or more, or omit it.")


def _list_local_entries(root: Path, directory: str) -> dict[str, int | None]:
    try:
        children = list((root / directory).iterdir())
        return {path.name: None if path.is_dir() else path.lstat().st_size for path in children}
    except OSError as error:
        if directory and isinstance(error, FileNotFoundError):
            return {}
        raise InputError(
            f"Cannot read {root / directory}: {error.strerror}. Check HCP's `folder` and its "
            "permissions."
        ) from None


def _find_subjects(list_entries: ListEntries, pattern: str, runs: list[str]) -> list[str]:
    """Return the subjects that match the first path component of ``pattern`` with {subject}."""
    parts = pattern.split("/")
    depth = next(index for index, part in enumerate(parts) if "{subject}" in part)
    subjects = set()
    for run in runs:
        *parents, template = (part.replace("{run}", run) for part in parts[: depth + 1])
        first, *remaining = map(re.escape, template.split("{subject}"))
        expression = re.compile(f"{first}(?P<subject>[^.].*?){'(?P=subject)'.join(remaining)}")
        for name, size in list_entries("".join(f"{part}/" for part in parents)).items():
            has_expected_type = (size is None) == (depth < len(parts) - 1)
            if has_expected_type and name.isprintable() and (match := expression.fullmatch(name)):
                subjects.add(match["subject"])
    return sorted(subjects)


def _find_scans(
    list_entries: ListEntries, pattern: str, runs: list[str], n_subjects: int | None, location: str
) -> tuple[dict[str, int], dict[str, Any]]:
    """Return the size of each scan that exists, by its path, and the summary.

    A listing distinguishes absent from forbidden objects; a direct request may return 403 for both.
    """
    list_entries = cache(list_entries)
    sizes, scanned_subjects, absent = {}, set(), []
    subjects = _find_subjects(list_entries, pattern, runs)[:n_subjects]
    for subject in tqdm(subjects, desc="Listing scans", unit="subject"):
        for run in runs:
            path = pattern.replace("{run}", run).replace("{subject}", subject)
            parent, slash, name = path.rpartition("/")
            if (size := list_entries(parent + slash).get(name)) is None:
                absent.append({"subject": subject, "run": run})
            else:
                sizes[path] = size
                scanned_subjects.add(subject)
    if not sizes:
        raise InputError(
            f"Found no scan like '{pattern}' in {location}, among {len(subjects)} subjects and the "
            f"runs {', '.join(runs)}. Check HCP's `prefix` or `folder`, `pattern` and `runs`."
        )
    counts = {"n_subjects": len(scanned_subjects), "n_scans": len(sizes), "n_absent": len(absent)}
    return sizes, {**counts, "absent": absent}


def _prefetch_scans(
    source: Bucket, objects: list[tuple[str, int]], directory: Path
) -> Generator[Path]:
    """Yield each object as a local file, valid until the next iteration, and prefetch the next."""
    cancel_event = Event()

    def download_scan(index: int) -> Path:
        key, size = objects[index]
        # Local file names contain no server-controlled text.
        suffix = next(suffix for suffix in _SCAN_SUFFIXES if key.endswith(suffix))
        target = directory / f"{index}{suffix}"
        source.download_object(key, size, target, cancel_event)
        return target

    # Remove the scans of a killed run.
    shutil.rmtree(directory, ignore_errors=True)
    with report_write_errors(directory):
        directory.mkdir()
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(download_scan, 0)
        for index in range(len(objects)):
            path = future.result()
            if index + 1 < len(objects):
                future = pool.submit(download_scan, index + 1)
            yield path
            path.unlink()
    finally:
        cancel_event.set()
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(directory, ignore_errors=True)
