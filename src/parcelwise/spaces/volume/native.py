"""Inferring from file names, headers and data whether subjects' maps are in a common space."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import find_nonzero
from parcelwise.spaces.air import find_air_voxels
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.map_files import MapFiles
from parcelwise.spaces.volume.nifti import load_image
from parcelwise.spaces.volume.reading import Header, zero_non_finite
from parcelwise.spaces.volume.space import VolumeSpace

# The BIDS and fMRIPrep labels of spaces that belong to one subject, and common synonyms.
_NATIVE_LABELS = re.compile(
    r"t[12]w?|anat|func|bold(ref)?|sbref|run|session|acpc|(fs)?native|individual|scanner|orig|subject",
    re.IGNORECASE,
)
_SPACE_ENTITY = re.compile(r"(?:^|_)space-([A-Za-z0-9]+)")
# NIfTI's transform codes: 1 is scanner coordinates, 2 is unspecified, and 3 or more is a template.
_SCANNER_CODE, _FIRST_TEMPLATE_CODE = 1, 3
_MAX_DISPLACEMENT_VOXELS = 0.4
# Two subjects' brains overlap by more than this once they are normalised, and rarely before.
_MIN_DICE = 0.9
_MAX_COMPARED_MAP_COUNT = 12
_FULL_VIEW_FRACTION = 0.9


def is_displaced(grid: Grid, other: Grid) -> bool:
    """Return whether a field of view is rotated or shifted, not cropped, flipped or rescaled."""
    if not (grid.is_oriented and other.is_oriented):
        return sorted(grid.shape) != sorted(other.shape)
    extents = np.abs(grid.compute_transform(other)[:3, :3]) * (np.array(grid.shape) - 1)
    if np.sort(extents, axis=0)[1].max() > _MAX_DISPLACEMENT_VOXELS:
        return True
    corner_indices = np.array(list(product(*((0, n - 1) for n in grid.shape)))).T
    corners = grid.transform_indices(corner_indices, other)
    shifts = np.array([corners.min(axis=1), corners.max(axis=1) - np.array(other.shape) + 1])
    displacement = np.maximum(shifts.min(axis=0), -shifts.max(axis=0)).max()
    return bool(displacement > _MAX_DISPLACEMENT_VOXELS)


@dataclass(frozen=True, eq=False)
class SpaceEvidence:
    """Evidence on the spaces of ``samples``, which has one row for each subject or unit."""

    samples: pd.DataFrame

    @cached_property
    def _space_labels(self) -> list[str]:
        """Each map's ``space`` cell, or else the BIDS entity in its file name, or else ''."""
        matches = (_SPACE_ENTITY.search(Path(path).name) for path in self.samples["source_file"])
        entities = [match[1] if match else "" for match in matches]
        cells = self.samples.get("space", entities)
        return [cell or entity for cell, entity in zip(cells, entities, strict=True)]

    @cached_property
    def _headers(self) -> list[Header]:
        return MapFiles.from_table(self.samples).read_headers()

    @cached_property
    def _transform_codes(self) -> np.ndarray:
        headers = (load_image(Path(path)).header for path in self.samples["source_file"])
        return np.array(
            [
                header["sform_code"] or header["qform_code"]
                if isinstance(header, nib.Nifti1Header)
                else 0
                for header in headers
            ]
        )

    @cached_property
    def _supports(self) -> list[VolumeSpace]:
        """For each of the first maps, the voxels that have data and are not air."""
        files, supports = MapFiles.from_table(self.samples), []
        for row, header in enumerate(self._headers[:_MAX_COMPARED_MAP_COUNT]):
            ((_, stored),) = files.iter_volumes(header, [row])
            volume = zero_non_finite(header.scaling.decode(stored))
            mask = VolumeSpace(find_nonzero(volume), header.grid)
            is_tissue = ~find_air_voxels(volume[mask.voxels][None], mask)
            supports.append(VolumeSpace(mask.to_volume(is_tissue), header.grid))
        return supports

    @property
    def _has_several_subjects(self) -> bool:
        return self.samples["subject"].nunique() > 1

    @property
    def _native_rows(self) -> list[int]:
        """The rows whose label names a native space; none if there is only one subject."""
        rows = [i for i, label in enumerate(self._space_labels) if _NATIVE_LABELS.fullmatch(label)]
        return rows if self._has_several_subjects else []

    @property
    def _is_labelled_template(self) -> bool:
        return all(self._space_labels) or bool(self._transform_codes.min() >= _FIRST_TEMPLATE_CODE)

    @property
    def _has_background(self) -> bool:
        return all(mask.voxels.mean() < _FULL_VIEW_FRACTION for mask in self._supports)

    def _has_matching_supports(self) -> bool:
        dice_scores = []
        for first, second in pairwise(self._supports):
            masks = first, second
            volumes = [np.count_nonzero(mask.voxels) * mask.grid.voxel_volume for mask in masks]
            overlap_count = np.count_nonzero(first.take_nearest(second.voxels, second.grid))
            dice_scores.append(2 * overlap_count * first.grid.voxel_volume / (sum(volumes) or 1))
        return bool(np.median(dice_scores) >= _MIN_DICE)

    def suggests_native_spaces(self) -> bool:
        """Return whether any evidence suggests different spaces. False positives are harmless."""
        if len(self.samples) < 2:
            return False
        if self._native_rows or self._is_labelled_template:
            return bool(self._native_rows)
        grids = [header.grid for header in self._headers]
        if any(is_displaced(grid, grids[0]) for grid in grids):
            return True
        if not self._has_several_subjects:
            return False
        sizes = {(round(grid.voxel_volume, 2), *sorted(grid.shape)) for grid in grids}
        if len(sizes) > len({size[0] for size in sizes}) and not self._has_background:
            # Data fill fields of view of different sizes, so one grid would crop some.
            return True
        is_scanner_space = bool((self._transform_codes == _SCANNER_CODE).all())
        return is_scanner_space or not self._has_matching_supports()

    def require_one_kind_of_space(self) -> None:
        """Reject a table that lists both native-space and template-space maps."""
        labels = self._space_labels
        rows = {bool(_NATIVE_LABELS.fullmatch(label)): i for i, label in enumerate(labels) if label}
        if len(rows) > 1:
            native, template = (
                f"{self.samples['source_row'].iloc[row]} is in space {labels[row]}"
                for row in (rows[True], rows[False])
            )
            raise InputError(f"{native}, but {template}. List the maps of one space only.")

    def require_common_space(self, remedy: str) -> None:
        """Raise InputError, with ``remedy`` in its message, if the spaces clearly differ."""
        if evidence := self._describe_native_spaces():
            raise InputError(
                f"The maps are in each subject's native space: {evidence}. {remedy} If they are "
                "in one space, name it in a `space` column of the table, such as MNI152."
            )

    def _describe_native_spaces(self) -> str | None:
        names = list(self.samples["source_row"] + ": " + self.samples["path"])
        if rows := self._native_rows:
            return f"{names[rows[0]]} is in space {self._space_labels[rows[0]]}"
        grids = [header.grid for header in self._headers]
        grid_counts = Counter(grids)
        ((reference, _),) = grid_counts.most_common(1)
        # Several subjects on one grid suggest a site or a template; native grids are unique.
        rows = [
            row
            for row, grid in enumerate(grids)
            if grid_counts[grid] == 1 and grid.is_oriented and is_displaced(grid, reference)
        ]
        if len(rows) < len(grids) / 2 or self._is_labelled_template:
            return None
        if self._has_background and self._has_matching_supports():
            return None
        return (
            f"the field of view of {names[rows[0]]} is shifted or rotated relative to that of "
            f"{names[grids.index(reference)]}, as it is for {len(rows)} of {len(grids)} subjects"
        )
