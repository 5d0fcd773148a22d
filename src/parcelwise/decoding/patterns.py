"""The maps of one fit: weights, Haufe patterns and class memberships."""

import numpy as np

from parcelwise.decoding.fitting import SplitFit
from parcelwise.models.patterns import compute_haufe_patterns


def compute_fit_maps(fit: SplitFit) -> dict[str, np.ndarray]:
    """Return (n_maps, n_voxels) arrays over the split's full space, NaN for an untrained class."""
    coef, _ = fit.get_affine_map()
    view = fit.features.X_train
    trained_outputs = fit.estimator.classes_ if fit.classes else np.zeros(1, int)
    feature_count = fit.dataset.select_rows(fit.split.train)[1].n_features

    def expand_to_space(values: np.ndarray, rows: np.ndarray, row_count: int) -> np.ndarray:
        expanded = np.full((row_count, feature_count), np.nan, np.float32)
        for row, row_values in zip(rows, values.astype(np.float32), strict=True):
            expanded[row] = 0
            expanded[row][view.columns] = row_values
        return expanded

    output_count = len(fit.classes or trained_outputs)
    maps = {"weights": coef, "pattern": compute_haufe_patterns(view, coef)}
    maps = {kind: expand_to_space(maps[kind], trained_outputs, output_count) for kind in maps}
    if hasattr(fit.estimator, "membership_"):
        # The last mixture component has the largest weights, for any number of components.
        membership = fit.estimator.membership_[:, -1]
        if fit.mean_operator is not None:
            membership = membership @ (fit.mean_operator > 0)
        maps["membership"] = expand_to_space(membership[None], np.zeros(1, int), 1)
    return maps
