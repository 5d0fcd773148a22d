"""The resting-state components from which a shared tree is built, for any source of scans."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.datasets.sources.hcp import reduce_hcp
from parcelwise.datasets.sources.open_data import fetch_rest
from parcelwise.parcellation.resting_state import reduce_scans
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import (
    SpaceLike,
    derive_space,
    load_space,
    to_path_list,
)
from parcelwise.spaces.surface.mesh import AUTOMATIC_MESH, MeshLike


def load_tree_space(
    mask: PathLike | None, threshold: float | None, mesh: MeshLike | None, scans: list[str] | None
) -> FeatureSpace:
    """Return the space of a tree's mask or, without one, that of its first scan."""
    mesh = mesh or AUTOMATIC_MESH
    if mask is None:
        return derive_space(to_path_list(scans)[:1], mesh)
    return load_space(mask, threshold, mesh)


def write_components(
    tree: dict[str, Any], mask: SpaceLike, cache: str, components: PathLike, summary: PathLike
) -> None:
    """Reduce a tree's scans to ``components``, and write the scan counts to ``summary``.

    A checkpoint is written to the directory of ``components``, so that an interrupted call resumes.
    """
    checkpoint = Path(components).with_name("checkpoint.npz")
    options = {key: tree[key] for key in ("step", "fwhm", "n_components")}
    options["checkpoint"] = checkpoint
    if "hcp" in tree:
        temp_directory = checkpoint.with_name("scratch")
        values, counts = reduce_hcp(mask, temp_directory, **tree["hcp"], **options)
    else:
        scans = tree.get("scans") or fetch_rest(cache=Path(cache), **tree["dataset"])
        values = reduce_scans(list(map(Path, scans)), mask, **options)
        counts = {"n_scans": len(to_path_list(scans))}
    with open_atomic_output(components) as temp_path:
        np.save(temp_path, values)
    with open_atomic_output(summary) as temp_path:
        temp_path.write_text(json.dumps(counts, indent=2))
    checkpoint.unlink(missing_ok=True)
