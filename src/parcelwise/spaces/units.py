"""The feature spaces of a study: one common space, or one native space for each unit."""

__lazy_modules__ = ["parcelwise.spaces.surface.derivation"]

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.core.names import make_file_stems, sort_naturally
from parcelwise.core.tsv import read_tsv, write_tsv
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import load_space
from parcelwise.spaces.surface.derivation import compute_surface_space
from parcelwise.spaces.surface.mesh import MeshLike
from parcelwise.spaces.surface.reading import describe_source, is_surface_source
from parcelwise.spaces.volume.derivation import compute_study_mask
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.map_files import MapFiles
from parcelwise.spaces.volume.native import SpaceEvidence, is_displaced
from parcelwise.spaces.volume.space import load_mask, save_image

COMMON_SPACE = ""
_DIRECTORY_NAME, _INDEX_NAME = "masks", "masks.tsv"
_NATIVE_MARKER = b"largest of masks/ "


@dataclass(frozen=True, eq=False)
class UnitSpaces:
    """A map's matrix row starts with the features of its unit's space, and is padded with 0.

    Attributes
    ----------
    masks : each unit's space or mask file; in a common space, one under ``COMMON_SPACE``
    column : the column of the samples table that names the units, or None in a common space
    """

    masks: Mapping[str, FeatureSpace | Path]
    column: str | None = None

    @classmethod
    def from_space(cls, space: FeatureSpace) -> UnitSpaces:
        return cls({COMMON_SPACE: space})

    @property
    def is_native(self) -> bool:
        return self.column is not None

    @property
    def stems(self) -> dict[str, str]:
        """Each unit's name in paths. It is empty for a common space."""
        return dict(zip(self.masks, make_file_stems(list(self.masks)), strict=True))

    @cached_property
    def grids(self) -> dict[str, Grid]:
        """The grid of each native space. Only volumes have native spaces."""
        return {unit: load_mask(mask).grid for unit, mask in self.masks.items()}

    def load_space(self, unit: str) -> FeatureSpace:
        return load_space(self.masks[unit])

    def count_features(self) -> dict[str, int]:
        return {unit: self.load_space(unit).n_features for unit in self.masks}

    def get_units(self, samples: pd.DataFrame) -> np.ndarray:
        """Return the key in ``masks`` of each sample."""
        if self.column is None:
            return np.full(len(samples), COMMON_SPACE)
        return samples[self.column].to_numpy()

    def iter_spaces(self, samples: pd.DataFrame) -> Iterator[tuple[np.ndarray, FeatureSpace]]:
        """Yield each unit's row indices in ``samples``, and its space."""
        units = self.get_units(samples)
        return ((np.flatnonzero(units == unit), self.load_space(unit)) for unit in self.masks)

    def save(self, path: PathLike) -> None:
        """Write the file that `formats.get_space_file_name` names, and the masks beside it."""
        if Path(path).suffix != ".npz":
            self._save_volumes(path)
            return
        space = self.load_space(COMMON_SPACE)
        space.save_map(np.ones(space.n_features), Path(path).with_name(f"mask{space.map_suffix}"))
        with open_atomic_output(path) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **space.to_arrays())

    def _save_volumes(self, path: PathLike) -> None:
        """Write the largest mask to ``path``, and any native masks to ``masks/`` beside it."""
        directory = Path(path).with_name(_DIRECTORY_NAME)
        if (directory / _INDEX_NAME).is_file():
            _remove_masks(directory)
        feature_counts = self.count_features()
        largest_img = load_mask(self.masks[max(feature_counts, key=feature_counts.__getitem__)]).img
        if self.is_native:
            names = [f"{stem}.nii.gz" for stem in self.stems.values()]
            index = pd.DataFrame({"column": self.column, "unit": list(self.masks), "path": names})
            write_tsv(index, directory / _INDEX_NAME)
            # With the digest, the file at `path` changes whenever any unit's mask does.
            digest = sha256((directory / _INDEX_NAME).read_bytes())
            for unit, name in zip(self.masks, names, strict=True):
                load_mask(self.masks[unit]).save(directory / name)
                digest.update((directory / name).read_bytes())
            largest_img.header["descrip"] = _NATIVE_MARKER + digest.hexdigest()[:32].encode()
        save_image(largest_img, path)

    @classmethod
    def load(cls, path: PathLike) -> UnitSpaces:
        """Read what :meth:`save` wrote, or any single NIfTI mask."""
        if Path(path).suffix == ".npz":
            return cls.from_space(load_space(path))
        header: Any = nib.load(path).header
        if not header["descrip"].item().startswith(_NATIVE_MARKER):
            return cls.from_space(load_mask(path))
        directory = Path(path).with_name(_DIRECTORY_NAME)
        if not (directory / _INDEX_NAME).is_file():
            raise InputError(f"{directory} is missing. Delete {path} too, and run again.")
        index = read_tsv(directory / _INDEX_NAME, all_text=True)
        paths = [directory / name for name in index["path"]]
        return cls(dict(zip(index["unit"], paths, strict=True)), index["column"].iloc[0])


def _remove_masks(directory: Path) -> None:
    """Delete the masks of an earlier run, but no file that a user added."""
    for name in [*read_tsv(directory / _INDEX_NAME)["path"], _INDEX_NAME]:
        (directory / name).unlink(missing_ok=True)
    if not any(directory.iterdir()):
        directory.rmdir()


def build_spaces(
    samples: pd.DataFrame,
    within: str | None,
    mask_path: PathLike | None,
    grid: str,
    threshold: float | None = None,
    mesh: MeshLike | None = None,
) -> UnitSpaces:
    """Return one space for the study, or one per ``within`` unit if their volume spaces differ."""
    # A second cohort must not influence the mask.
    is_training = (
        samples["source_table"] != "test_table" if "source_table" in samples else slice(None)
    )
    training_files = MapFiles.from_table(samples[is_training])
    if is_surface_source(training_files.paths[0]):
        space = compute_surface_space(training_files, mask_path, threshold, mesh)
        return UnitSpaces.from_space(space)
    for key, is_invalid in (("mesh", mesh), ("mask", is_surface_source(mask_path))):
        if is_invalid:
            raise InputError(
                f"`{key}` is for surface maps, but {describe_source(training_files.paths[0])} is "
                "a volume. Remove it from the study."
            )
    SpaceEvidence(samples).require_one_kind_of_space()
    subject_evidence = SpaceEvidence(samples.drop_duplicates("subject"))
    if within is None or samples.groupby(within)["subject"].nunique().max() > 1:
        subject_evidence.require_common_space(
            "Normalise them to a template, or fit one model per subject with `within: subject`."
        )
    elif mask_path is not None:
        subject_evidence.require_common_space(
            "One `mask` cannot apply to all subjects. Remove it to derive a mask for each subject; "
            "to decode a region, set each subject's maps to 0 outside it."
        )
    elif SpaceEvidence(samples.drop_duplicates(within)).suggests_native_spaces():
        rows = samples.groupby(within).indices
        files = {
            unit: MapFiles.from_table(samples.iloc[rows[unit]]) for unit in sort_naturally(rows)
        }
        return UnitSpaces(
            {unit: compute_study_mask(files[unit], None, grid) for unit in files}, within
        )
    return UnitSpaces.from_space(compute_study_mask(training_files, mask_path, grid, threshold))


@dataclass(frozen=True)
class NativeSpace:
    """The unit in whose native space a model was trained, and the grids of the other units."""

    column: str
    unit: str
    other_grids: dict[str, str]

    @classmethod
    def from_unit(cls, spaces: UnitSpaces, unit: str) -> NativeSpace | None:
        if spaces.column is None:
            return None
        grids = spaces.grids.items()
        other_grids = {
            _hash_grid(grid): name for name, grid in grids if is_displaced(grid, spaces.grids[unit])
        }
        return cls(spaces.column, unit, other_grids)

    def check_samples(self, samples: pd.DataFrame) -> None:
        """Raise InputError for maps whose ``column`` value or grid identifies another unit."""
        cells = samples.get(self.column, [""] * len(samples))
        units = [
            self.other_grids.get(_hash_grid(header.grid), cell or self.unit)
            for header, cell in zip(MapFiles.from_table(samples).read_headers(), cells, strict=True)
        ]
        names = samples["source_row"] + ": " + samples["path"]
        raise_input_errors(
            f"This model is in the native space of {self.column} '{self.unit}', so it cannot "
            f"predict the maps of another {self.column}. Use the model of that {self.column}.",
            [
                f"{name} belongs to '{unit}'."
                for name, unit in zip(names, units, strict=True)
                if unit != self.unit
            ],
        )


def _hash_grid(grid: Grid) -> str:
    # In float32, as a mask's file stores it. Adding 0 converts -0.0 to 0.0.
    values = np.array([*grid.shape, *grid.transform], "<f4") + 0
    return sha256(values.tobytes()).hexdigest()[:16]
