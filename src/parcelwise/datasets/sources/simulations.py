"""A simulation written as a study: its table, mask, matrix and ground truth."""

from typing import Any

import numpy as np

from parcelwise.core.files import PathLike
from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.preparation import create_matrix
from parcelwise.datasets.sources.regions import simulate_regions
from parcelwise.datasets.sources.voronoi import simulate_voronoi
from parcelwise.spaces.volume.space import load_mask

_VORONOI_DEFAULTS = {"n_samples": 50_000, "size": 128}


def write_simulation(
    settings: dict[str, Any],
    seed: int,
    samples: PathLike,
    mask: PathLike,
    matrix: PathLike,
    truth: PathLike,
) -> None:
    """Simulate "voronoi" or "regions". ``truth`` receives the ground-truth label image."""
    options = {key: value for key, value in settings.items() if key != "name"}
    if settings["name"] == "voronoi":
        options = _VORONOI_DEFAULTS | options
        with create_matrix(matrix, (options["n_samples"], options["size"] ** 2)) as X:
            table, mask_img, groups = simulate_voronoi(X, seed=seed, **options)
        labels = groups + 1
    else:
        table, values, mask_img, labels = simulate_regions(seed=seed, **options)
        with create_matrix(matrix, values.shape) as X:
            X[:] = values
    space = load_mask(mask_img)
    space.save(mask)
    space.save_map(labels.astype(np.int16), truth)
    table.insert(0, "path", [f"synthetic-{row}" for row in range(len(table))])
    write_tsv(table, samples)
