"""The mask of a study, from a mask file or from its maps."""

from collections import Counter
from threading import Lock

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.map_files import MapFiles
from parcelwise.spaces.volume.orientation import choose_common_grid, infer_orientation
from parcelwise.spaces.volume.reading import Header
from parcelwise.spaces.volume.space import VolumeSpace, load_mask

# Lesions are drawn on 1 mm scans, but neighbouring voxels are lesioned in nearly the same patients.
_SPARSE_VOXEL_SIZE = 2.01
# More than a whole brain at 2 mm.
_MAX_SPARSE_VOXEL_COUNT = 300_000
_MAX_SPARSE_COVERAGE = 0.25


def compute_study_mask(
    files: MapFiles, mask_path: PathLike | None, grid: str, threshold: float | None = None
) -> VolumeSpace:
    """Return the space of the study's matrix.

    Without ``mask_path``, it has the voxels in which any map has data. Each split then selects
    among them using only its training maps.

    Parameters
    ----------
    grid : "mask", "maps" or "coarser"
        Whether to use the grid of the mask, that of the maps, or the coarser of the two. Without
        a mask, "coarser" subsamples sparse maps of high resolution, such as lesions, to 2 mm.
    threshold : float, optional
        For a mask that is not binary, the value above which a voxel is inside.
    """
    if mask_path is None:
        return compute_union_mask(files, subsample_sparse=grid == "coarser")
    mask = load_mask(mask_path, threshold)
    if grid == "mask" and mask.grid.is_oriented:
        return mask
    grid_counts = Counter(header.grid for header in files.read_headers())
    common_grid = choose_common_grid(grid_counts)
    mask = VolumeSpace(mask.voxels, infer_orientation(mask.grid, [common_grid, *grid_counts]))
    if grid == "mask":
        return mask
    if grid == "coarser" and common_grid.voxel_volume <= mask.grid.voxel_volume * 1.01:
        return mask
    if not (mask := mask.resample_to_grid(common_grid)).n_features:
        raise InputError(
            f"The mask {mask_path} is empty on the grid of the maps. "
            "Check that it is in the same space as they are."
        )
    return mask


def compute_union_mask(files: MapFiles, subsample_sparse: bool = False) -> VolumeSpace:
    """Return the voxels in which any map has data, on the most frequent grid."""
    grid_counts: Counter[Grid] = Counter()
    packed_supports: dict[Grid, np.ndarray] = {}
    support_sizes: list[float] = []
    lock = Lock()

    def accumulate_support(header: Header, rows: list[int]) -> None:
        for _, stored in files.iter_volumes(header, rows):
            values = header.scaling.decode(stored.ravel("F"))
            has_data = (values != 0) & np.isfinite(values)
            bits = np.packbits(has_data)
            support_sizes.append(np.count_nonzero(has_data) * header.grid.voxel_volume)
            with lock:
                grid_counts[header.grid] += 1
                packed_supports[header.grid] = bits | packed_supports.get(header.grid, 0)

    files.visit_files(accumulate_support, "Deriving the mask")
    common_grid = choose_common_grid(grid_counts)
    voxels = np.zeros(common_grid.shape, bool)
    for grid, bits in packed_supports.items():
        volume = np.unpackbits(bits, count=int(np.prod(grid.shape))).reshape(grid.shape, order="F")
        if grid != common_grid:
            volume = VolumeSpace(volume, grid).resample_to_grid(common_grid).voxels
        voxels |= volume > 0
    if not voxels.any():
        raise InputError("The mask is empty: every map is 0 or NaN everywhere. Export them again.")
    voxel_count = np.count_nonzero(voxels)
    coverage = np.median(support_sizes) / (voxel_count * common_grid.voxel_volume)
    is_oversampled = voxel_count > _MAX_SPARSE_VOXEL_COUNT and coverage < _MAX_SPARSE_COVERAGE
    # A map without an orientation can be read only on its own grid.
    if subsample_sparse and is_oversampled and all(grid.is_oriented for grid in grid_counts):
        return _subsample_mask(voxels, common_grid)
    return VolumeSpace(voxels, common_grid)


def _subsample_mask(voxels: np.ndarray, grid: Grid) -> VolumeSpace:
    """Take every n-th voxel, so that no map needs interpolation."""
    steps = np.maximum(_SPARSE_VOXEL_SIZE // grid.voxel_sizes, 1).astype(int)
    voxels = np.ascontiguousarray(voxels[:: steps[0], :: steps[1], :: steps[2]])
    return VolumeSpace(voxels, Grid.from_affine(voxels.shape, grid.affine * [*steps, 1]))
