"""Writing images in memory to files, so that a table can list them."""

import os
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from parcelwise.core.errors import InputError


def save_image(image: Any, stem: Path) -> dict[str, str]:
    """Return the ``path`` and any ``path_right`` of an image, which may be a file already."""
    if isinstance(image, str | os.PathLike):
        return {"path": os.fspath(image)}
    stem.parent.mkdir(parents=True, exist_ok=True)
    if parts := getattr(getattr(image, "data", None), "parts", None):
        paths = [f"{stem}_hemi-{side[0].upper()}.func.gii" for side in sorted(parts)]
        for path, side in zip(paths, sorted(parts), strict=True):
            maps = np.atleast_2d(parts[side].T).astype(np.float32)
            nib.GiftiImage(darrays=list(map(nib.gifti.GiftiDataArray, maps))).to_filename(path)
        return dict(zip(("path", "path_right"), paths, strict=False))
    if isinstance(image, nib.Cifti2Image):
        image.to_filename(path := f"{stem}.dscalar.nii")
    elif isinstance(image, nib.spatialimages.SpatialImage):
        # The header's type could be an integer, which would quantise the values.
        nib.Nifti1Image.from_image(image).to_filename(path := f"{stem}.nii", dtype=np.float32)
    else:
        raise InputError(f"Expected an image or a file name, but got {type(image).__name__}.")
    return {"path": path}
