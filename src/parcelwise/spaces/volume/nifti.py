"""Single-file NIfTI headers whose ``vox_offset`` points into the header.

The standard defines such an offset as the end of the header. nibabel reads from byte 0 if the
offset is 0, and rejects the file otherwise.
"""

import zlib
from pathlib import Path

import nibabel as nib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import FileBasedImage
from nibabel.filename_parser import splitext_addext
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage

MAX_HEADER_BYTES = nib.Nifti2Header.single_vox_offset
_COMPRESSED_PREFIX_BYTES, _GZIP_WINDOW_BITS = 2048, 31


def parse_header(prefix: bytes) -> nib.Nifti1Header:
    """Return the header in the first `MAX_HEADER_BYTES` of a file, with a valid ``vox_offset``."""
    for header_class in (nib.Nifti1Header, nib.Nifti2Header):
        if header_class.may_contain_header(prefix):
            header = header_class(prefix[: header_class.sizeof_hdr], check=False)
            if header["vox_offset"] < header.single_vox_offset:
                if any(prefix[header.sizeof_hdr :][:1]):
                    raise HeaderDataError("`vox_offset` leaves no space for the extensions")
                header.set_data_offset(header.single_vox_offset)
            return header
    raise HeaderDataError("Not a NIfTI header")


def read_nifti1_bytes(path: Path) -> bytes:
    """Return the header of a ``.nii.gz`` file in NIfTI-1 format, and otherwise no bytes."""
    if not path.name.endswith(".nii.gz"):
        return b""
    with path.open("rb", buffering=0) as file:
        prefix = file.read(_COMPRESSED_PREFIX_BYTES)
    try:
        block = zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(
            prefix, nib.Nifti1Header.single_vox_offset
        )
    except zlib.error:
        return b""
    return block if block[-8:-4] == b"n+1\0" else b""


def load_image(path: Path) -> FileBasedImage:
    """Return ``nibabel.load(path)``, also if ``vox_offset`` is too low for nibabel."""
    try:
        return nib.load(path)
    except HeaderDataError:
        if not _is_single_file(path):
            raise
    with ImageOpener(str(path)) as stream:
        header = parse_header(stream.read(MAX_HEADER_BYTES))
    if header["vox_offset"] > header.single_vox_offset:
        raise HeaderDataError("The header is invalid for a reason other than `vox_offset`")
    header.check_fix()
    image_class = nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image
    file_map = image_class.filespec_to_file_map(path)
    proxy = ArrayProxy(str(path), header)
    return image_class(proxy, header.get_best_affine(), header, file_map=file_map)


def get_data_offset(img: SpatialImage) -> int:
    """Return the byte offset of the first voxel of an image whose ``dataobj`` is a proxy."""
    proxy = img.dataobj
    assert isinstance(proxy, ArrayProxy)
    # A Nifti1Image can wrap the proxy of an .img file, in which offset 0 is correct.
    is_stream = not isinstance(proxy.file_like, str | Path)
    if isinstance(img, nib.Nifti1Image) and (is_stream or _is_single_file(proxy.file_like)):
        return proxy.offset or img.header.single_vox_offset
    return proxy.offset


def _is_single_file(path: str | Path) -> bool:
    return splitext_addext(path)[1].lower() == ".nii"
