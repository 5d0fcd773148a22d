"""The methods compared in the VBK paper, implemented with scikit-learn's solvers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq
from sklearn import linear_model, svm
from sklearn.model_selection import GridSearchCV

from parcelwise.core.matrix import iter_column_blocks
from parcelwise.model_selection.inner_folds import InnerSplit, make_inner_splits
from parcelwise.models.affine import AffineRegressor
from parcelwise.models.images import accept_images
from parcelwise.models.vbk.features import FeatureMap, Target
from parcelwise.models.vbk.memory import require_memory
from parcelwise.models.vbk.rvm import fit_rvm
from parcelwise.models.vbk.weights import multiply_matrices

_N_FOLDS = 5

Solution = tuple[np.ndarray, float]


@dataclass(frozen=True, eq=False)
class _Problem:
    """Centred ``X``, divided by ``x_scale``. Tuning is off if ``folds`` is None."""

    X: np.ndarray
    y: Target
    x_scale: float
    folds: list[InnerSplit] | None


class _Baseline(AffineRegressor):
    """Fits on centred, dimensionless data and returns coefficients in the original units."""

    _model_name: str

    def __init__(self, tuned: bool = True) -> None:
        self.tuned = tuned

    @accept_images
    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        X, y = self._validate_training_data(X, y)
        require_memory(self._model_name, *X.shape)
        target, feature_map = Target(y, confounds), FeatureMap(X)
        folds = (
            make_inner_splits(X, target.values, groups, confounds, _N_FOLDS) if self.tuned else None
        )
        if folds and min(len(split.train) for split in folds) < 2:
            folds = None  # Too few samples for cross-validation.
        problem = _Problem(feature_map.transform(X).T, target, feature_map.rms_std, folds)
        weights, offset = self._solve_problem(problem)
        coef, intercept = feature_map.to_affine(target.std * weights[:, None])
        self.coef_, self.intercept_ = (
            coef[0],
            float(intercept[0] + target.std * offset + target.mean),
        )
        return self

    def _solve_problem(self, problem: _Problem) -> Solution:
        raise NotImplementedError


class _KernelBaseline(_Baseline):
    """A method that depends only on inner products, and so is fitted to U s, for X = U s Vᵀ."""

    def _solve_problem(self, problem: _Problem) -> Solution:
        X = problem.X
        if X.shape[1] <= len(X):
            return self._solve_projected(X, problem)
        blocks = (block.astype(np.float64) for _, block in iter_column_blocks(X, 2**24))
        eigenvalues, U = np.linalg.eigh(sum(block @ block.T for block in blocks))
        is_nonzero = eigenvalues > 1e-12 * eigenvalues[-1]
        U, s = U[:, is_nonzero], np.sqrt(eigenvalues[is_nonzero])
        weights, offset = self._solve_projected(U * s, problem)
        return multiply_matrices(X.T, U @ (weights / s)[:, None])[:, 0], offset

    def _solve_projected(self, X: np.ndarray, problem: _Problem) -> Solution:
        raise NotImplementedError


class Ridge(_KernelBaseline):
    """Ridge regression.

    Parameters
    ----------
    tuned : bool
        Cross-validate the penalty. Otherwise maximise the evidence: the paper's adaptive ridge.
    """

    _model_name = "ridge"

    def _solve_projected(self, X: np.ndarray, problem: _Problem) -> Solution:
        if problem.folds is None:
            return _fit_model(linear_model.BayesianRidge(), X, problem.y)
        penalties = problem.X.shape[1] * np.logspace(-5, 4, 28)
        return _search_grid(linear_model.Ridge(), {"alpha": penalties}, X, problem)


class SVR(_KernelBaseline):
    """Support vector regression with a linear kernel.

    Parameters
    ----------
    tuned : bool
        Cross-validate C and ε. Otherwise use the paper's C = 1, with ε = 0.1, in the data's units.
    """

    _model_name = "svr"

    def _solve_projected(self, X: np.ndarray, problem: _Problem) -> Solution:
        model = svm.SVR(kernel="linear")
        if problem.folds is None:
            model.set_params(C=problem.x_scale**2 / problem.y.std, epsilon=0.1 / problem.y.std)
            return _fit_model(model, X, problem.y)
        grid = {"C": np.logspace(-2, 2, 9) / problem.X.shape[1], "epsilon": [0.05, 0.2, 0.5]}
        return _search_grid(model, grid, X, problem)


class RVM(_KernelBaseline):
    """The relevance vector machine with a linear kernel: ARD over the training samples.

    Parameters
    ----------
    tuned : bool
        Cross-validate the step count, as a linear kernel has no hyperparameter. Otherwise use 200.
    """

    _model_name = "rvm"

    def _solve_projected(self, X: np.ndarray, problem: _Problem) -> Solution:
        return fit_rvm(X, problem.y, problem.folds)


class ARD(_Baseline):
    """Automatic relevance determination: a precision for every feature.

    Parameters
    ----------
    tuned : bool
        Cross-validate the shape of the precisions' prior, which controls the sparsity.
        Otherwise use the paper's vague priors.
    """

    _model_name = "ard"

    def _solve_problem(self, problem: _Problem) -> Solution:
        model = linear_model.ARDRegression()
        if problem.folds is None:
            return _fit_model(model, problem.X, problem.y)
        grid = {"lambda_1": [0.01, 0.05, 0.15, 0.4, 1.0]}
        return _search_grid(model, grid, problem.X, problem)


class ElasticNet(_Baseline):
    """The elastic net.

    Parameters
    ----------
    tuned : bool
        Cross-validate both penalties. Otherwise use the paper's λ = 0.1 and s = 0.5 as Zou and
        Hastie define them: on standardised features, half the L1 norm of the ridge solution.
    """

    _model_name = "enet"

    def _solve_problem(self, problem: _Problem) -> Solution:
        X, y = problem.X, problem.y
        if problem.folds is None:
            return _fit_zou_hastie(X, y.values, ridge=0.1, fraction=0.5), 0.0
        # The smallest penalties take most of the time, and only interpolate if m > n.
        X_folds, y_folds, cv = _get_cross_validation_data(X, problem)
        search = linear_model.ElasticNetCV(
            l1_ratio=[0.1, 0.5, 0.9, 1.0],
            alphas=40,
            eps=1e-2 if X.shape[1] > len(X) else 1e-4,
            cv=cv,
            max_iter=5000,
        ).fit(X_folds, y_folds)
        model = linear_model.ElasticNet(search.alpha_, l1_ratio=search.l1_ratio_, max_iter=5000)
        return _fit_model(model, X, y)


def _fit_model(model: Any, X: np.ndarray, y: Target) -> Solution:
    values = y.values
    # Only these estimate the noise. The others' losses and penalties are defined per sample.
    if isinstance(model, linear_model.BayesianRidge | linear_model.ARDRegression):
        X, values = y.project_samples(X.T).T, y.project_samples(values)
    model.fit(X, values)
    return np.ravel(model.coef_), np.asarray(model.intercept_).item()


def _search_grid(model: Any, grid: dict[str, Any], X: np.ndarray, problem: _Problem) -> Solution:
    X_folds, y_folds, cv = _get_cross_validation_data(X, problem)
    search = GridSearchCV(model, grid, cv=cv, scoring="neg_mean_squared_error", refit=False)
    model.set_params(**search.fit(X_folds, y_folds).best_params_)
    return _fit_model(model, X, problem.y)


def _get_cross_validation_data(
    X: np.ndarray, problem: _Problem
) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Return ``X``, ``y`` and ``cv`` for scikit-learn; confounds need a copy for each fold."""
    splits, y = problem.folds or [], problem.y.values
    if len(splits[0].design) == 1:
        return X, y, [(split.train, split.test) for split in splits]
    X_folds = np.vstack([split.residualize(X.T).T.astype(X.dtype) for split in splits])
    cv = [(split.train + k * len(X), split.test + k * len(X)) for k, split in enumerate(splits)]
    return X_folds, np.concatenate([split.residualize(y) for split in splits]), cv


def _fit_zou_hastie(X: np.ndarray, y: np.ndarray, ridge: float, fraction: float) -> np.ndarray:
    std = X.std(axis=0)
    X = np.asfortranarray(X / std)
    max_penalty = float(np.abs(y @ X).max() / len(y))
    if max_penalty == 0:
        return np.zeros(X.shape[1])
    max_l1_norm = fraction * np.abs(linear_model.Ridge(ridge * len(y)).fit(X, y).coef_).sum()
    model = linear_model.ElasticNet(fit_intercept=False, warm_start=True, max_iter=5000)

    def compute_excess_norm(lasso: float) -> float:
        model.set_params(alpha=lasso + ridge, l1_ratio=lasso / (lasso + ridge)).fit(X, y)
        return np.abs(model.coef_).sum() - max_l1_norm

    # Decreasing the L1 penalty warm-starts every fit and avoids the slow, dense solutions.
    lasso = max_penalty / 2
    while compute_excess_norm(lasso) < 0:
        lasso /= 2
    compute_excess_norm(brentq(compute_excess_norm, lasso / 2, 4 * lasso, rtol=1e-4))  # Refits.
    return (1 + ridge) * model.coef_ / std
