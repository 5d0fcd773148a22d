"""Parcel labels at several levels, and their label files."""

__lazy_modules__ = ["scipy.spatial"]

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.core.names import sort_naturally
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.formats import list_hemisphere_files
from parcelwise.spaces.surface.layout import CORTEX_STRUCTURES

_MIN_LABELLED_FRACTION = 0.5


class Parcellation(list[np.ndarray]):
    """For each level, finest first, (n_features,) zero-based parcel indices."""

    @classmethod
    def load(cls, paths: Iterable[PathLike], space: FeatureSpace) -> Self:
        """Read one label file for each level.

        An unlabelled feature gets the nearest label in its structure. If the structure has no
        labels or no mesh, its unlabelled features form one more parcel.
        """
        return cls(_load_level(path, space) for path in paths)

    def save(self, directory: PathLike, space: FeatureSpace) -> None:
        """Write one label file for each level, in which 0 is the background."""
        for level, labels in enumerate(sorted(self, key=lambda labels: -labels.max()), 1):
            parcel_count = labels.max() + 1
            path = Path(directory, f"level{level}_{parcel_count}{space.label_suffix}")
            dtype = np.int16 if parcel_count < 2**15 else np.int32
            space.save_map((labels + 1).astype(dtype), path, is_labels=True)

    def build_mean_operator(self, level: int = 0) -> sparse.csr_array:
        """Return the (n_parcels, n_features) matrix that averages each parcel of ``level``."""
        labels = self[level]
        return sparse.csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(labels)))))


def list_label_files(directory: PathLike) -> list[Path]:
    """Return a file of `Parcellation.save` for each level, finest first."""
    names = sort_naturally(path.name for path in Path(directory).glob("level[0-9]*_*"))
    first_files = (list_hemisphere_files(Path(directory, name))[0] for name in names)
    return list(dict.fromkeys(first_files))


def _load_level(path: PathLike, space: FeatureSpace) -> np.ndarray:
    labels = space.load_labels(path)
    is_labelled = labels != 0
    if is_labelled.mean() < _MIN_LABELLED_FRACTION:
        raise InputError(
            f"{path} labels only {is_labelled.mean():.0%} of the mask. Check that it is in the "
            "space of the maps, or also set it as the study's `mask`, with `mask_threshold: 0`."
        )
    structures = space.structures
    for structure in np.unique(structures[~is_labelled]):
        is_in_structure = structures == structure
        sources, targets = is_in_structure & is_labelled, is_in_structure & ~is_labelled
        if not sources.any() and structure in CORTEX_STRUCTURES:
            raise InputError(
                f"{path} has no labels in {structure}. Save the two hemispheres' files side by "
                "side, with names that differ only in lh. and rh., or hemi-L and hemi-R."
            )
        if sources.any() and space.has_geometry:
            points = space.coordinates
            labels[targets] = labels[sources][KDTree(points[sources]).query(points[targets])[1]]
        else:
            labels[targets] = labels.max() + 1
    return np.unique(labels, return_inverse=True)[1]
