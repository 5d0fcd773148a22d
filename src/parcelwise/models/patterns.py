"""The activation patterns of a linear model."""

import numpy as np

from parcelwise.core.matrix import Matrix
from parcelwise.models.linear.voxels import open_voxels


def compute_haufe_patterns(X: Matrix, coef: np.ndarray) -> np.ndarray:
    """Return the activation patterns cov(s)⁺ cov(s, X) of the scores s = X coefᵀ.

    Equation 6 of Haufe et al. 2014, NeuroImage 87:96, for scores of unit variance: a pattern has
    the units of ``X``, however much the model shrinks its scores. Shapes are those of ``coef``.
    """
    coef = coef.astype(np.float64)
    with open_voxels(X) as voxels:
        # Centred class scores sum to zero. Along principal axes, that holds in float32 too.
        axes = np.linalg.eigh(coef @ coef.T)[1]
        scores = voxels.compute_scores(axes.T @ coef) @ axes.T
        solver = np.linalg.pinv(scores, rcond=1e-5)
        # The factor makes each pattern of two classes cov(X, s) / sd(s), as that of a target is.
        solver *= scores.std() * len(coef) / max(len(coef) - 1, 1)
        return voxels.combine_samples(solver) * voxels.std
