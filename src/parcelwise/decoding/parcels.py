"""The parcellation of a study: one for all splits, or a tree per split."""

from collections.abc import Callable, Sequence
from pathlib import Path

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Split
from parcelwise.parcellation.levels import resolve_levels
from parcelwise.parcellation.parcellation import Parcellation, list_label_files
from parcelwise.parcellation.parcels import build_tree_from_maps
from parcelwise.parcellation.ward import WardTree
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.units import UnitSpaces

# Maps a split's index within its fold, and its feature space, to its parcellation.
ParcelSource = Callable[[int, FeatureSpace], Parcellation]


def get_tree_path(directory: PathLike, position: int = 0) -> Path:
    return Path(directory) / f"tree-{position}.npz"


def build_trees(
    preprocessor: Preprocessor, splits: Sequence[Split], seed: int, directory: PathLike
) -> None:
    """Save a Ward tree of each split's training maps."""
    for index, split in enumerate(splits):
        features = preprocessor.fit(split.train)
        tree = build_tree_from_maps(features.X_train, features.space, seed)
        tree.save(get_tree_path(directory, index))


def cut_tree(path: PathLike, levels: Sequence[int] | None) -> tuple[Parcellation, FeatureSpace]:
    """Return the levels of a saved tree, and the space that they label."""
    tree = WardTree.load(path)
    return tree.cuts(resolve_levels(levels, tree.n_voxels)), tree.space


def save_study_parcellation(
    spaces: UnitSpaces,
    trees: PathLike | None,
    label_paths: Sequence[PathLike],
    levels: Sequence[int] | None,
    directory: PathLike,
) -> None:
    """Cut the ``trees`` or else resample the label images; each native space has a subdirectory."""
    for index, (unit, stem) in enumerate(spaces.stems.items()):
        if trees:
            parcels, space = cut_tree(get_tree_path(trees, index), levels)
        else:
            space = spaces.load_space(unit)
            parcels = Parcellation.load(label_paths, space)
        parcels.save(Path(directory, stem), space)


def check_shared_tree(spaces: UnitSpaces, is_shared: bool) -> None:
    """Reject a shared tree or atlas for units whose spaces differ."""
    if is_shared and spaces.is_native:
        raise InputError(
            f"Each {spaces.column}'s maps are in a different native space, so one `tree` cannot "
            "match them all. Remove `tree` to build one per space. If the maps are in a common "
            "space, name it in a `space` column of the table, such as MNI152."
        )


def create_parcel_source(
    trees: PathLike | None, parcellation: PathLike | None, levels: Sequence[int] | None
) -> ParcelSource | None:
    """Return a loader for a fold's ``trees`` or a directory of label images, or else None."""
    if trees:
        return lambda index, _: cut_tree(get_tree_path(trees, index), levels)[0]
    if parcellation:
        return lambda _, space: Parcellation.load(list_label_files(parcellation), space)
    return None
