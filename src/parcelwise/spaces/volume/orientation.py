"""Images whose header does not determine their orientation.

nibabel returns an affine for every image, and resampling by a default one can mirror the brain.
Such images are therefore matched voxel for voxel, or rejected.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.spaces.volume.grid import TOLERANCE, Grid, Orientation

_PROBLEMS = {
    Orientation.MISSING: "has no orientation (qform and sform codes 0, or Analyze without .mat)",
    Orientation.AMBIGUOUS: (
        "has an ambiguous left-right orientation (qform and sform of opposite handedness, or "
        "Analyze with an origin but without .mat)"
    ),
}
_REMEDY = (
    "Save it as NIfTI with the correct affine, for example with "
    "`nibabel.Nifti1Image(data, affine).to_filename(...)`."
)
_MIN_FLIPPED_DICE = 0.9


def read_grid(img: SpatialImage, name: str) -> Grid:
    """Return the grid of an image, which error messages call ``name``."""
    return Grid.from_affine(img.shape, get_affine(img), _detect_orientation(img), name)


def get_affine(img: SpatialImage) -> np.ndarray:
    """Return ``img.affine``, or nibabel's default for an image that was created without one."""
    return img.header.get_best_affine() if img.affine is None else img.affine


def _detect_orientation(img: SpatialImage) -> Orientation:
    if isinstance(img, nib.Nifti1Pair):
        header = img.header
        if not header["qform_code"] and not header["sform_code"]:
            return Orientation.MISSING
        if header["qform_code"] and header["sform_code"]:
            # pixdim[0] is the sign of the qform's determinant.
            is_consistent = (header["pixdim"][0] < 0) == (np.linalg.det(header.get_sform()) < 0)
            return Orientation.KNOWN if is_consistent else Orientation.AMBIGUOUS
    elif isinstance(img, nib.AnalyzeImage) and img.get_filename():
        mat_path = Path(str(img.file_map["mat"].filename)) if "mat" in img.file_map else None
        if not (mat_path and mat_path.is_file() and mat_path.stat().st_size):
            has_origin = "origin" in img.header and img.header["origin"][:3].any()
            return Orientation.AMBIGUOUS if has_origin else Orientation.MISSING
    return Orientation.MISSING if img.affine is None else Orientation.KNOWN


def create_image(volume: np.ndarray, grid: Grid) -> nib.Nifti1Image:
    """Return an image whose header encodes the `Orientation` of ``grid``."""
    if grid.orientation == Orientation.MISSING:
        header = nib.Nifti1Header()
        header.set_data_dtype(volume.dtype)
        header.set_data_shape(volume.shape)
        header.set_zooms([*grid.voxel_sizes, 1][: volume.ndim])
        return nib.Nifti1Image(volume, header.get_best_affine(), header)
    img = nib.Nifti1Image(volume, grid.affine)
    if grid.orientation == Orientation.AMBIGUOUS:
        flip = nib.orientations.inv_ornt_aff([[0, -1], [1, 1], [2, 1]], grid.shape)
        img.header.set_qform(grid.affine @ flip, "aligned")
    return img


def align_grid(source: Grid, target: Grid) -> Grid:
    """Return the grid by which to resample a volume on ``source`` to ``target``."""
    if source.is_oriented and target.is_oriented:
        return source
    if not _has_same_dimensions(source, target):
        reason = f"{_format_dimensions(source)} differs from {_format_dimensions(target)}"
    elif _has_conflicting_affine(source, target):
        reason = "their affines differ"
    else:
        return target
    raise InputError(_format_mismatch(source, target, reason))


def check_alignment(grids: Iterable[Grid], target: Grid) -> None:
    """Reject voxel-for-voxel matches with ``target`` if the grids show two possible layouts."""
    grids = [target, *grids]
    if all(grid.is_oriented for grid in grids):
        return
    matching = [grid for grid in grids if _has_same_dimensions(grid, target)]
    unoriented = [grid for grid in matching if not grid.is_oriented]
    positioned = dict.fromkeys(grid for grid in matching if grid.orientation != Orientation.MISSING)
    if not unoriented or not positioned:
        return
    first, *others = positioned
    for other in others:
        if _has_conflicting_affine(first, other):
            problems = (f"{grid.name} {_PROBLEMS[grid.orientation]}." for grid in unoriented)
            raise_input_errors(
                f"{first.name} and {other.name} have the same shape but different affines, "
                f"so the voxel order of these images is unknown. {_REMEDY}",
                list(dict.fromkeys(problems)),
            )


def check_support(volume: np.ndarray, source: Grid, mask_voxels: np.ndarray, target: Grid) -> None:
    """Reject a voxel-for-voxel match if the volume's non-zero voxels are a flipped mask."""
    support = np.isfinite(volume) & (volume != 0)
    mask_voxels = np.asfortranarray(mask_voxels)
    total_count = np.count_nonzero(support) + np.count_nonzero(mask_voxels)
    mismatch_limit = min(
        np.count_nonzero(support != mask_voxels) / 2, (1 - _MIN_FLIPPED_DICE) * total_count
    )
    for axes in (axes for count in (1, 2, 3) for axes in combinations(range(3), count)):
        if np.count_nonzero(np.flip(support, axes) != mask_voxels) < mismatch_limit:
            reason = f"the non-zero voxels match the mask only when flipped along axes {axes}"
            raise InputError(_format_mismatch(source, target, reason))


def choose_common_grid(grid_counts: Counter[Grid]) -> Grid:
    """Return the most frequent grid, with the orientation of any grid that it matches."""
    # Ties are broken by the grids themselves, since threads insert them in any order.
    ranked = sorted(
        grid_counts,
        key=lambda g: (grid_counts[g], g.voxel_volume, g.transform, g.shape, g.orientation),
        reverse=True,
    )
    return infer_orientation(ranked[0], ranked)


def infer_orientation(grid: Grid, candidates: Iterable[Grid]) -> Grid:
    """Return ``grid`` if it is oriented, else the first oriented candidate that it matches."""
    if grid.is_oriented:
        return grid
    matching = [other for other in candidates if _has_same_dimensions(grid, other)]
    check_alignment(matching, grid)
    # AMBIGUOUS still has a position, so it is preferred to MISSING.
    return min([grid, *matching], key=lambda other: other.orientation)


def _has_same_dimensions(first: Grid, second: Grid) -> bool:
    if first.shape != second.shape:
        return False
    return first == second or np.allclose(first.voxel_sizes, second.voxel_sizes, TOLERANCE)


def _has_conflicting_affine(first: Grid, second: Grid) -> bool:
    if Orientation.MISSING in (first.orientation, second.orientation):
        return False
    return not np.allclose(first.compute_transform(second), np.eye(4), 0, TOLERANCE)


def _format_dimensions(grid: Grid) -> str:
    return f"shape {grid.shape} at {' × '.join(f'{size:.4g}' for size in grid.voxel_sizes)} mm"


def _format_mismatch(source: Grid, target: Grid, reason: str) -> str:
    unoriented = target if source.is_oriented else source
    return (
        f"{source.name} cannot be matched voxel for voxel to {target.name}: {reason}. It cannot "
        f"be resampled, because {unoriented.name} {_PROBLEMS[unoriented.orientation]}. {_REMEDY}"
    )
