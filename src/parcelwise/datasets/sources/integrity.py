"""Integrity checks of downloaded files."""

import hashlib
import math
from gzip import BadGzipFile
from pathlib import Path

from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from parcelwise.spaces.volume.nifti import MAX_HEADER_BYTES, parse_header

_CHUNK_BYTES = 2**20
# A file may have padding after its last voxel. The limit bounds the decompressed size.
_MAX_TRAILING_BYTES = 2**24


class IntegrityError(Exception):
    """A file failed an integrity check. The message completes "the file ..."."""


def check_size(path: Path, size: int) -> None:
    """Raise `IntegrityError` unless the file has ``size`` bytes."""
    if (actual := path.stat().st_size) != size:
        raise IntegrityError(f"has {actual:,} bytes instead of {size:,}")


def check_sha256(path: Path, sha256: str) -> None:
    """Raise `IntegrityError` unless the file has this checksum."""
    with path.open("rb") as stream:
        actual = hashlib.file_digest(stream, "sha256").hexdigest()
    if actual != sha256.lower():
        raise IntegrityError(f"has the SHA-256 {actual} instead of {sha256}")


def check_gzipped_nifti(path: Path) -> None:
    """Raise `IntegrityError` unless the gzip checksum and the header's length are valid."""
    try:
        with igzip.open(path) as stream:
            header_bytes = stream.read(MAX_HEADER_BYTES)
            expected_length, length = _compute_expected_length(header_bytes), len(header_bytes)
            while chunk := stream.read(_CHUNK_BYTES):
                length += len(chunk)
                if length > expected_length + _MAX_TRAILING_BYTES:
                    raise IntegrityError("is far longer than its header specifies")
    except BadGzipFile, EOFError, isal_zlib.error:  # type: ignore[misc]  # isal's stub is wrong
        raise IntegrityError("is not intact gzip data") from None
    if length < expected_length:
        raise IntegrityError("has fewer voxels than its header specifies")


def _compute_expected_length(header_bytes: bytes) -> int:
    try:
        header = parse_header(header_bytes)
        n_values = math.prod(header.get_data_shape())
        return header.get_data_offset() + n_values * header.get_data_dtype().itemsize
    except HeaderDataError, KeyError, ValueError, OverflowError:
        raise IntegrityError("is not a NIfTI image") from None
