"""The geometry and the background on which volumes are shown, in figures and in the viewer."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product

import nibabel as nib
import numpy as np

from parcelwise.report.colours import BACKGROUND_LEVEL
from parcelwise.report.nilearn_files import find_nilearn_file
from parcelwise.report.results import StudyResults
from parcelwise.spaces.volume.space import VolumeSpace

_TEMPLATE_NAME = "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
# The corners of the template's brain, in millimetres.
_BRAIN_BOUNDS = (-73, 73), (-107, 74), (-72, 83)
# Masks of normalised data extend a little beyond the template's brain.
_MIN_FRACTION_IN_BRAIN = 0.75
# An animal's template fits within the human brain, but has a narrower field of view.
_MIN_FIELD_OF_VIEW_MM = 120
_PIXEL_COUNT = 140
_MEAN_MAP_SAMPLE_COUNT = 20


@cache
def _load_template() -> tuple[np.ndarray, np.ndarray]:
    """Return the 1 mm RAS brain-extracted template, and the position of its first voxel."""
    image = nib.Nifti1Image.from_filename(find_nilearn_file(_TEMPLATE_NAME))
    return image.dataobj.get_unscaled(), image.affine[:3, 3]  # type: ignore[attr-defined]


def fits_template(space: VolumeSpace) -> bool:
    """Return whether the grid and the voxels of ``space`` are consistent with MNI space."""
    grid = space.grid
    extents = np.abs(grid.affine[:3, :3]) * grid.shape
    is_oblique = np.count_nonzero(extents > 0.5) > 3
    if not grid.is_oriented or is_oblique or extents[0].max() < _MIN_FIELD_OF_VIEW_MM:
        return False
    template, origin = _load_template()
    indices = np.rint(space.coordinates - origin).astype(int)
    flat_indices = np.ravel_multi_index(tuple(indices.T), template.shape, "clip", "F")
    return bool((template.ravel("F")[flat_indices] > 0).mean() >= _MIN_FRACTION_IN_BRAIN)


@dataclass(frozen=True, eq=False)
class VolumeDisplay:
    """A space in RAS axes, cropped to its used voxels or to the template's brain.

    Attributes
    ----------
    is_used : (n_features,) whether each voxel was analysed
    on_template : whether the background is the MNI152 template
    mean_map : (n_features,) intensities for the background otherwise; without them it is the mask
    is_anatomical : false for a simulation, which has no left and right
    """

    space: VolumeSpace
    is_used: np.ndarray
    on_template: bool = False
    mean_map: np.ndarray | None = None
    is_anatomical: bool = True

    @property
    def has_sides(self) -> bool:
        return self.is_anatomical and self.space.grid.is_oriented

    @cached_property
    def _geometry(self) -> tuple[np.ndarray, np.ndarray]:
        grid = self.space.grid
        orientation = nib.orientations.io_orientation(grid.affine)
        to_stored = nib.orientations.inv_ornt_aff(orientation, grid.shape)
        affine = grid.affine @ to_stored
        voxels = nib.affines.apply_affine(np.linalg.inv(to_stored), self.space.indices.T)
        voxels = np.rint(voxels[self.is_used]).astype(int)
        points = voxels
        if self.on_template:
            corners = nib.affines.apply_affine(np.linalg.inv(affine), list(product(*_BRAIN_BOUNDS)))
            points = np.vstack([voxels, np.rint(corners).astype(int)])
        low = points.min(axis=0)
        feature_indices = np.full(points.max(axis=0) - low + 1, -1, np.int32)
        feature_indices[*(voxels - low).T] = np.flatnonzero(self.is_used)
        return feature_indices, affine @ nib.affines.from_matvec(np.eye(3), low)

    @property
    def feature_indices(self) -> np.ndarray:
        """The index in the space of each displayed voxel, or -1 if it is not used."""
        return self._geometry[0]

    @property
    def affine(self) -> np.ndarray:
        return self._geometry[1]

    @cached_property
    def pixel_positions(self) -> list[np.ndarray]:
        """For each axis, the voxel coordinates of the centres of isotropic pixels."""
        sizes, shape = nib.affines.voxel_sizes(self.affine), np.array(self.feature_indices.shape)
        step = sizes.min() / max(1, round(_PIXEL_COUNT * sizes.min() / (sizes * shape).max()))
        counts = np.rint(sizes * shape / step)
        return [
            (np.arange(count) + 0.5) * length / count - 0.5
            for count, length in zip(counts, shape, strict=True)
        ]

    @cached_property
    def pixel_voxels(self) -> list[np.ndarray]:
        """For each axis, the index of the voxel that contains each pixel."""
        return [np.floor(positions + 0.5).astype(int) for positions in self.pixel_positions]

    def to_volume(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        return np.append(values, np.array(fill_value, values.dtype))[self.feature_indices]

    @cached_property
    def underlay(self) -> np.ndarray:
        """The background's 8-bit grey level at each pixel; white outside the brain."""
        if not self.on_template:
            levels = np.full(self.space.n_features, BACKGROUND_LEVEL)
            if self.mean_map is not None:
                limit = np.quantile(self.mean_map[self.is_used], 0.99)
                levels = 0.3 + 0.65 * np.clip(self.mean_map / limit, 0, 1)
            return self.to_volume((255 * levels).astype(np.uint8), 255)[np.ix_(*self.pixel_voxels)]
        template, origin = _load_template()
        is_used = self.feature_indices >= 0
        for axis, positions in enumerate(self.pixel_positions):
            millimetres = self.affine[axis, axis] * positions + self.affine[axis, 3]
            indices = np.rint(millimetres - origin[axis]).astype(int)
            template = template.take(indices, axis, mode="clip")
            is_used = is_used.take(self.pixel_voxels[axis], axis)
        levels = np.interp(np.arange(256), [0, 1, 70, 235], [255, 235, 95, 240])
        # The brain outside the mask is paler, so that no data do not read as no effect.
        table = np.array([255 - 0.3 * (255 - levels), levels], np.uint8)
        return table.ravel()[template + is_used * np.uint16(256)]

    @property
    def description(self) -> str:
        """The sentences of a caption on the background and the orientation."""
        if not self.is_anatomical:
            return ""
        background = "the mask" if self.mean_map is None else "the mean image"
        if self.on_template:
            background = "the MNI152 template, paler outside the analysed voxels"
        sides = "Left is left." if self.space.grid.is_oriented else "The orientation is unknown."
        return f"The background is {background}. {sides}"


@lru_cache(maxsize=8)
def load_display(results: StudyResults, space_key: str) -> VolumeDisplay | None:
    """Return the display of one of a study's spaces, or None if it is not a volume."""
    space = results.load_space(space_key)
    if not isinstance(space, VolumeSpace):
        return None
    is_used = results.find_used_features(space_key)
    if results.settings.simulation:
        return VolumeDisplay(space, is_used, is_anatomical=False)
    if _may_be_normalised(results) and fits_template(space.select_features(is_used)):
        return VolumeDisplay(space, is_used, on_template=True)
    rows = np.flatnonzero(results.spaces.get_units(results.samples) == space_key)
    matrix = np.load(results.directory / "matrix.npy", "r")
    maps = np.nan_to_num(matrix[rows[:_MEAN_MAP_SAMPLE_COUNT], : space.n_features])
    # Only intensity images show anatomy: contrasts have both signs, and lesion maps are mostly 0.
    is_intensity = (maps[:, is_used] > 0).mean() > 0.95
    return VolumeDisplay(space, is_used, mean_map=maps.mean(axis=0) if is_intensity else None)


def _may_be_normalised(results: StudyResults) -> bool:
    """One subject's scanner coordinates can overlap the template without being aligned to it."""
    samples = results.samples
    is_named = samples.get("space", samples["path"]).str.contains("mni", case=False).all()
    return not results.spaces.is_native and bool(is_named or samples["subject"].nunique() > 1)
