"""Requesting and caching the list of a NeuroVault collection's images."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from parcelwise.core.errors import InputError
from parcelwise.core.files import open_atomic_output
from parcelwise.datasets.sources.downloads import RetryPolicy, TransferError, get_json, redact_url
from parcelwise.datasets.sources.storage import report_write_errors

Record = dict[str, Any]

# The API allows 1,000, but a large page may exceed the server's worker timeout.
PAGE_SIZE = 100
_REMEDIES = {
    403: "The collection is private: ask its owner to make it public.",
    404: "Check the collection's id.",
}


def request_listing(collection_id: int, url: str, retry_policy: RetryPolicy) -> list[Record]:
    """Return the record of every image in the collection, ordered by id."""
    listing_url = f"{url.rstrip('/')}/api/collections/{collection_id}/images/"
    try:
        records = _request_pages(listing_url, retry_policy, f"Listing collection {collection_id}")
    except TransferError as error:
        remedy = _REMEDIES.get(error.status or 0, "Check the network, or run again later.")
        raise InputError(
            f"Could not list NeuroVault collection {collection_id} at "
            f"{redact_url(listing_url)}: {error}. {remedy}"
        ) from None
    # NIDM archives are listed along with the maps that they contain, but are not images.
    images = [record for record in records if record.get("image_type") != "NIDM Results"]
    if not images:
        raise InputError(f"NeuroVault collection {collection_id} has no images. Check its id.")
    return sorted(images, key=lambda record: record["id"])


def _request_pages(listing_url: str, retry_policy: RetryPolicy, title: str) -> list[Record]:
    records: dict[int, Record] = {}
    with tqdm(desc=title, unit="image") as progress:
        total = None
        while total is None or len(records) < total:
            # Use offsets, because the `next` URLs have the wrong scheme.
            page = get_json(f"{listing_url}?limit={PAGE_SIZE}&offset={len(records)}", retry_policy)
            count, results = _parse_page(page)
            expected_count = len(records) + len(results)
            records.update((record["id"], record) for record in results)
            is_truncated = not results and len(records) < count
            is_consistent = total in (None, count) and expected_count == len(records) <= count
            if is_truncated or not is_consistent:
                raise TransferError(
                    f"its pages do not contain exactly {count} distinct images; the collection may "
                    "have been edited during the requests"
                )
            total = progress.total = count
            progress.update(len(results))
    return list(records.values())


def _parse_page(page: Any) -> tuple[int, list[Record]]:
    match page:
        case {"count": int(count), "results": list(results)} if all(map(_is_record, results)):
            return count, results
    raise TransferError("the response is not a page of image records")


def _is_record(record: Any) -> bool:
    # The id becomes a file name, so it must be a non-negative integer.
    return isinstance(record, dict) and type(record.get("id")) is int and 0 <= record["id"] < 2**63


def save_listing(records: list[Record], path: Path) -> None:
    """Save the records as gzip, whose checksum detects corruption."""
    with report_write_errors(path.parent), open_atomic_output(path) as temp_path:
        temp_path.write_bytes(gzip.compress(json.dumps(records).encode(), mtime=0))


def load_listing(path: Path) -> list[Record]:
    """Return the saved records, or an empty list if the file is absent or corrupt."""
    try:
        records = json.loads(gzip.decompress(path.read_bytes()))
    except OSError, EOFError, ValueError, zlib.error:
        return []
    return records if isinstance(records, list) and all(map(_is_record, records)) else []
