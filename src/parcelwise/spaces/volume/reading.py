"""Streaming volumes out of files and in-memory images, in every format that nibabel reads."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.brikhead import AFNIArrayProxy, AFNIHeaderError, AFNIImageError
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.tripwire import TripWireError

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.nifti import get_data_offset, load_image, read_nifti1_bytes
from parcelwise.spaces.volume.orientation import get_affine, read_grid
from parcelwise.spaces.volume.scaling import Scaling

# A whole head at 0.5 mm has about 60 million.
_MAX_VOXEL_COUNT = 100_000_000
_DEFLATE_MAX_RATIO = 1032
_GZIP_SUFFIXES = (".gz", ".mgz")
_CORRUPT_FILE_MESSAGE = "is truncated or corrupt. Copy or export it again."
# NIfTI's intent codes of matrices, vectors and displacement fields, including those of FSL.
_VECTOR_INTENTS = (*range(1004, 1011), *range(2003, 2010))

ImageLike = PathLike | SpatialImage


@dataclass(frozen=True)
class Header:
    """The metadata needed to locate and decode the volumes of an image.

    Attributes
    ----------
    path : the image's name in error messages
    data : the file in which volumes follow each other from byte ``offset``, or else an array-like
    volume_slopes : each volume's factor, in AFNI's format
    """

    path: Path | str
    data: Any = field(compare=False)
    grid: Grid
    n_volumes: int
    scaling: Scaling
    offset: int = 0
    volume_slopes: tuple[float, ...] | None = None

    @property
    def volume_bytes(self) -> int:
        return math.prod(self.grid.shape) * self.scaling.dtype.itemsize


# Parsing a header takes a quarter of the time to read a map, and holds the GIL. The maps of a study
# usually have identical headers, so this retains the last one by its bytes.
_last_header: dict[bytes, Header] = {}


@contextmanager
def _translate_read_errors(path: PathLike) -> Iterator[None]:
    """Convert I/O and parsing exceptions to an InputError that names ``path``."""
    try:
        yield
    except FileNotFoundError as error:
        missing_path = error.filename or path
        raise InputError(
            f"{missing_path} does not exist. Correct the path or restore it."
        ) from error
    except PermissionError as error:
        raise InputError(f"{path} is not readable. Check its permissions.") from error
    except (ImageFileError, HeaderDataError, AFNIHeaderError, AFNIImageError) as error:
        raise InputError(
            f"{path} is corrupt, or is not in the image format of its extension. "
            "Copy or export it again."
        ) from error
    except (ImportError, TripWireError) as error:
        raise InputError(
            f"{path} is in a format that needs another package ({error}). Install that package, "
            "or convert the file to NIfTI."
        ) from error
    except (EOFError, OSError, zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{path} {_CORRUPT_FILE_MESSAGE}") from error


def read_header(image: ImageLike) -> Header:
    """Read the header of a file or an in-memory image, which must be a series of brain volumes."""
    if isinstance(image, SpatialImage):
        return _describe_image(image, image.get_filename() or "The in-memory image")
    path = Path(image)
    with _translate_read_errors(path):
        if path.is_dir():
            raise InputError(f"{path} is a directory. Specify the image files in it.")
        key = read_nifti1_bytes(path)
        if header := _last_header.get(key):
            grid = replace(header.grid, name=str(path))
            return _check_file_size(replace(header, path=path, data=path, grid=grid))
        img = load_image(path)
    if not isinstance(img, SpatialImage):
        raise InputError(f"{path} is not a volume. List volumes only, or surface maps only.")
    header = _describe_image(img, path)
    if key:
        _last_header.clear()
        _last_header[key] = header
    return header


def _describe_image(img: SpatialImage, name: Path | str) -> Header:
    _check_header(img, str(name))
    grid, n_volumes, proxy = read_grid(img, str(name)), int(math.prod(img.shape[3:])), img.dataobj
    # Other proxies have their own layouts and scaling.
    if type(proxy) not in (ArrayProxy, AFNIArrayProxy):
        return Header(name, proxy, grid, n_volumes, Scaling(np.dtype(np.float32)))
    assert isinstance(proxy, ArrayProxy)
    scaling = Scaling(proxy.dtype, float(proxy.slope), float(proxy.inter))
    offset = get_data_offset(img)
    if not isinstance(proxy.file_like, str | Path) or proxy.order != "F":
        stored = ArrayProxy(proxy.file_like, (proxy.shape, proxy.dtype, offset), order=proxy.order)
        return Header(name, stored, grid, n_volumes, scaling)
    path, slopes = Path(proxy.file_like), getattr(proxy, "scaling", None)
    slopes = None if slopes is None else tuple(slopes.tolist())
    return _check_file_size(Header(name, path, grid, n_volumes, scaling, offset, slopes))


def _check_file_size(header: Header) -> Header:
    is_uncompressed = header.data.suffix.lower() in (".nii", ".img", ".mgh", ".brik")
    with _translate_read_errors(header.path):
        max_data_bytes = header.data.stat().st_size * (1 if is_uncompressed else _DEFLATE_MAX_RATIO)
    if header.offset + header.n_volumes * header.volume_bytes > max_data_bytes:
        raise InputError(f"{header.path} {_CORRUPT_FILE_MESSAGE}")
    return header


def read_stored_volume(image: ImageLike) -> tuple[np.ndarray, Scaling, Grid]:
    """Read an image of one volume, such as a mask or an atlas, without decoding it."""
    header = read_header(image)
    if header.n_volumes != 1:
        raise InputError(
            f"{header.path} has {header.n_volumes} volumes. A mask or atlas must be one 3-D image."
        )
    (stored,) = iter_stored_volumes(header, [0])
    return stored, header.scaling, header.grid


def _check_header(img: SpatialImage, name: str) -> None:
    """Reject an image whose header has an invalid shape, data type or affine."""
    if min(img.shape, default=0) < 1 or math.prod(map(int, img.shape[:3])) > _MAX_VOXEL_COUNT:
        raise InputError(
            f"{name} declares shape {img.shape}, but must have 1 to {_MAX_VOXEL_COUNT:,} voxels. "
            "Export it again, at a coarser resolution if necessary."
        )
    if img.get_data_dtype().kind not in "iuf":
        raise InputError(f"{name} contains complex or colour values. Save it as real numbers.")
    # AFNI stores the sub-bricks of a bucket along the fifth axis.
    has_vector_intent = (
        isinstance(img, nib.Nifti1Pair) and img.header["intent_code"] in _VECTOR_INTENTS
    )
    if math.prod(img.shape[4:]) > 1 and (has_vector_intent or img.shape[3] > 1 or img.ndim > 5):
        raise InputError(
            f"{name} has shape {img.shape}: several values in each voxel, not one brain map. "
            "Save one of them as a 3-D image."
        )
    affine = get_affine(img)
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise InputError(f"{name} has a singular or non-finite affine. Export it again.")


def iter_stored_volumes(header: Header, indices: Iterable[int]) -> Iterator[np.ndarray]:
    """Yield undecoded volumes for ascending ``indices``. Do not write to them."""
    with _translate_read_errors(header.path):
        if isinstance(header.data, Path):
            yield from _iter_file_volumes(header, indices)
        else:
            series = np.asarray(header.data).reshape(*header.grid.shape, header.n_volumes)
            yield from (series[..., index] for index in indices)


def _iter_file_volumes(header: Header, indices: Iterable[int]) -> Iterator[np.ndarray]:
    """Read the volumes with one in memory at a time."""
    name, is_gzip = str(header.data), header.data.suffix.lower() in _GZIP_SUFFIXES
    with igzip.open(name) if is_gzip else ImageOpener(name) as stream:
        for index in indices:
            stream.seek(header.offset + index * header.volume_bytes)
            buffer = np.empty(header.volume_bytes, np.uint8)
            if stream.readinto(buffer.data) != header.volume_bytes:
                raise EOFError
            volume = buffer.view(header.scaling.dtype).reshape(header.grid.shape, order="F")
            yield volume * header.volume_slopes[index] if header.volume_slopes else volume
        # gzip verifies its checksum only at the end of the stream.
        while is_gzip and stream.read(2**20):
            pass


def zero_non_finite(volume: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(volume), volume, 0)
