"""A complete NeuroVault collection as a samples table."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pandas as pd
from tqdm.auto import tqdm

from parcelwise.core.errors import InputError, format_suggestion, raise_input_errors
from parcelwise.core.files import PathLike
from parcelwise.datasets.sources import downloads
from parcelwise.datasets.sources.downloads import RetryPolicy, TransferError, download_file
from parcelwise.datasets.sources.integrity import check_gzipped_nifti, check_size
from parcelwise.datasets.sources.neurovault_listing import (
    Record,
    load_listing,
    request_listing,
    save_listing,
)
from parcelwise.datasets.sources.neurovault_subjects import SubjectRule, build_subject_rule

# In an outage, retrying each of 18,000 files in turn would take days.
MAX_FAILURES = 10
_METADATA_FIELDS = ("task", "map_type", "analysis_level")
_GROUP_LEVELS = ("group", "meta-analysis")


@dataclass(frozen=True)
class _ImageFile:
    """An image's path on the server, its size (0 if unknown) and its path in the cache."""

    url_path: str
    size: int
    target: Path

    def check_file(self, path: Path) -> None:
        if self.size:
            check_size(path, self.size)
        check_gzipped_nifti(path)

    def is_cached(self) -> bool:
        return downloads.is_cached(self.target, self.check_file)


def fetch_collection(
    collection_id: int,
    cache: PathLike,
    *,
    url: str = "https://neurovault.org",
    label: str = "contrast_definition",
    subject: str | None = None,
    subject_pattern: str | None = None,
    connections: int = 3,
    **retry_options: Any,
) -> pd.DataFrame:
    """Download the uncached images of a public collection, and return the table of all images.

    Parameters
    ----------
    collection_id : int
    cache : path
        Safe for concurrent runs. Once it contains the complete collection, no request is made.
    url : str
        The server. Files are requested from it too, regardless of the host in their records.
    label, subject : str
        The image fields that contain the class and the subject. ``subject`` is required, except
        for the FGL paper's collections, where it is ``name`` up to the first underscore.
    subject_pattern : str
        A regular expression for the part of the ``subject`` field that identifies the person.
    connections : int
        The number of concurrent downloads. The server has only four workers.
    **retry_options
        The fields of `RetryPolicy`.

    Returns
    -------
    DataFrame
        Text columns ``path`` (absolute), ``subject``, ``label``, ``task``, ``map_type``,
        ``analysis_level`` (each empty if the image has none) and ``image_id``, ordered by id.
    """
    if type(collection_id) is not int or collection_id < 1:
        raise InputError(f"{collection_id!r} is not a NeuroVault id. Use a number such as 4337.")
    downloads.check_url(url)
    subject_rule = build_subject_rule(collection_id, subject, subject_pattern)
    title = f"collection {collection_id}"
    directory = Path(cache).absolute() / "neurovault" / f"collection_{collection_id}"
    listing_path = directory / "listing.json.gz"

    if records := load_listing(listing_path):
        table = _build_table(records, directory, label, subject_rule, title)
        if not _find_uncached(records, directory, connections, title):
            return table

    # Refresh the listing before any download, since a file's URL or size may have changed.
    retry_policy = RetryPolicy(**retry_options)
    records = request_listing(collection_id, url, retry_policy)
    table = _build_table(records, directory, label, subject_rule, title)
    files = _find_uncached(records, directory, connections, title)
    _download_images(files, url, retry_policy, connections, title)
    save_listing(records, listing_path)
    return table


def _format_field(value: Any) -> str:
    """Return a field as one line that is safe in a table and in a terminal."""
    # Custom fields are parsed as JSON, so a subject may be the number 0.
    text = "" if value is None else str(value)
    return "".join(char if char.isprintable() else " " for char in text).strip()


def _locate_image(record: Record, directory: Path) -> _ImageFile:
    try:
        url_path = urlsplit(_format_field(record.get("file"))).path
    except ValueError:
        url_path = ""
    size = record.get("file_size")
    # Local file names contain no uploader-controlled text.
    target = directory / f"image_{record['id']}.nii.gz"
    return _ImageFile(url_path, size if type(size) is int else 0, target)


def _build_table(
    records: list[Record], directory: Path, label: str, subject_rule: SubjectRule, title: str
) -> pd.DataFrame:
    keys = {key for record in records for key in record if _format_field(record[key])}
    field_names = [_format_field(key) for key in sorted(keys)]
    for field in (label, subject_rule.field):
        if field not in keys:
            raise InputError(
                f"No image of NeuroVault {title} has a value for '{field}'. Set `label` and "
                f"`subject` to other fields. {format_suggestion(field, field_names)}"
            )
    rows, problems = [], []
    for record in records:
        file = _locate_image(record, directory)
        subject_text = _format_field(record.get(subject_rule.field))
        row = {
            "path": str(file.target),
            "subject": subject_rule.extract_subject(subject_text),
            "label": _format_field(record.get(label)),
            **{field: _format_field(record.get(field)) for field in _METADATA_FIELDS},
            "image_id": str(record["id"]),
        }
        rows.append(row)
        required = {"file": file.url_path}
        # Group maps have no subject, and must not block a study whose `keep` excludes them.
        if row["analysis_level"] not in _GROUP_LEVELS:
            required = {subject_rule.field: subject_text, label: row["label"]} | required
            if subject_text and not row["subject"]:
                problems.append(
                    f"image {record['id']}: `subject_pattern` does not match '{subject_text}'"
                )
        missing = [key for key, value in required.items() if not value]
        problems += [f"image {record['id']} has no '{key}'" for key in missing]
    raise_input_errors(
        f"NeuroVault {title} lacks some values. Set `label` and `subject` to fields that every "
        "image has, or ask the collection's owner to fill them in:",
        problems,
    )
    table = pd.DataFrame(rows)
    subject_rule.check_subjects(table["subject"][~table["analysis_level"].isin(_GROUP_LEVELS)])
    return table


@contextmanager
def _map_in_threads[T](
    function: Callable[[_ImageFile], T], files: Sequence[_ImageFile], n_threads: int, title: str
) -> Iterator[Iterator[T]]:
    """Yield the results in order. Exiting the context cancels pending calls."""
    pool = ThreadPoolExecutor(n_threads)
    try:
        with tqdm(pool.map(function, files), desc=title, total=len(files), unit="image") as results:
            yield iter(results)
    finally:
        pool.shutdown(cancel_futures=True)


def _find_uncached(
    records: list[Record], directory: Path, n_threads: int, title: str
) -> list[_ImageFile]:
    files = [_locate_image(record, directory) for record in records]
    with _map_in_threads(_ImageFile.is_cached, files, n_threads, f"Checking {title}") as results:
        return [file for file, is_cached in zip(files, results, strict=True) if not is_cached]


def _download_images(
    files: list[_ImageFile], url: str, retry_policy: RetryPolicy, n_threads: int, title: str
) -> None:
    def download_image(file: _ImageFile) -> str | None:
        # A concurrent run may have downloaded the file since it was checked.
        if file.is_cached():
            return None
        # Records have http:// URLs even if the server uses https://.
        file_url = urlsplit(url)._replace(path=file.url_path).geturl()
        try:
            download_file(file_url, file.target, file.check_file, retry_policy, file.size or None)
        except TransferError as error:
            return f"{file.target.name}, from {downloads.redact_url(file_url)}: {error}"
        return None

    failures = []
    with _map_in_threads(download_image, files, n_threads, f"Downloading {title}") as results:
        for failure in filter(None, results):
            failures.append(failure)
            if len(failures) == MAX_FAILURES:
                failures.append("the remaining files were not tried")
                break
    raise_input_errors(
        f"NeuroVault {title} is incomplete. Run again to fetch only what is missing; if a file "
        "fails repeatedly, contact the collection's owner:",
        failures,
    )
