"""The variational relevance vector machine (Bishop and Tipping, 2000), with a linear kernel."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.vbk.features import Target
from parcelwise.models.vbk.priors import VAGUE_PRIOR
from parcelwise.models.vbk.weights import make_solver

_N_STEPS = 200
_N_TUNED_STEPS = 40


def fit_rvm(
    X: np.ndarray, target: Target, splits: list[InnerSplit] | None
) -> tuple[np.ndarray, float]:
    """Return the weights and intercept; ``splits`` tune the step count."""
    n_steps = _N_STEPS
    if splits is not None:
        errors = np.zeros(_N_TUNED_STEPS)
        for split in splits:
            X_train, X_test = map(np.asarray, split.select_rows(X))
            y = split.residualize(target.values)
            solutions = _iter_solutions(X_train, y[split.train], target.regressor_count)
            steps = islice(solutions, _N_TUNED_STEPS)
            errors += [np.sum((y[split.test] - X_test @ weights - b) ** 2) for weights, b in steps]
        n_steps = int(errors.argmin()) + 1
    return next(
        islice(_iter_solutions(X, target.values, target.regressor_count), n_steps - 1, None)
    )


def _iter_solutions(
    X: np.ndarray, y: np.ndarray, regressor_count: int
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the fit at each step, from equal precisions towards a few relevant samples.

    The updates are MacKay's, which reach the variational fixed points in fewer steps.
    """
    x_mean, targets = X.mean(axis=0), (y - y.mean())[:, None]
    X = X - x_mean
    kernel = X @ X.T
    kernel_scale = np.sqrt(np.mean(kernel**2)) or 1.0
    solve = make_solver(kernel / kernel_scale)
    precisions, tau = np.full(len(y), 2.0 * len(y)), 2.0
    shape, rate = VAGUE_PRIOR.shape, VAGUE_PRIOR.rate
    while True:
        posterior = solve(precisions, tau)
        dual = posterior.compute_mean(targets)[:, 0]
        weights = dual @ X / kernel_scale
        yield weights, y.mean() - x_mean @ weights
        determination = posterior.compute_determination()
        precisions = (np.maximum(determination, 0) + 2 * shape) / (dual**2 + 2 * rate / len(y))
        degrees_of_freedom = max(len(y) - regressor_count - determination.sum(), 0)
        residuals = posterior.compute_residuals(targets)
        tau = VAGUE_PRIOR.compute_posterior(degrees_of_freedom, np.sum(residuals**2)).mean
