"""The numerics, against dense formulas and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.utils.class_weight import compute_sample_weight

from parcelwise.core.matrix import floor_unreliable_stds
from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.calibration import calibrate_scores, compute_midpoint_offsets, fit_scale
from parcelwise.models.linear.devices import Backend
from parcelwise.models.linear.logistic import solve_logistic
from parcelwise.models.linear.priors import Component, Features, Prior
from parcelwise.models.linear.solvers import PENALTIES, ExactSolver, SubspaceSolver
from parcelwise.models.linear.tasks import Classification
from parcelwise.models.linear.voxels import Voxels
from parcelwise.parcellation.bands import ScaleBands

seeds = st.integers(0, 10**6)


def draw_random_prior(rng, n_samples, n_voxels):
    """Return standardised maps, a prior over unnested parcels, and its dense covariance."""
    X = rng.normal(size=(n_samples, n_voxels)) + rng.normal(size=(n_samples, 1))
    levels = ScaleBands([rng.integers(k, size=n_voxels) for k in (5, 2)], n_voxels)
    features, gains = Features(Voxels(X, Backend()), levels), rng.uniform(0.1, 3, len(levels.names))
    variances = rng.uniform(0, 2, n_voxels)
    # With a few samples, a voxel's standard deviation can be small enough to be floored.
    Z = scale(X, with_std=False) / floor_unreliable_stds(X, X.mean(axis=0), X.std(axis=0))
    component = Component(sparse.eye_array(n_voxels, format="csc"), Z, variances)
    prior = Prior(features, gains, [component])
    co_membership = [labels[:, None] == labels for labels in [np.arange(n_voxels), *levels.labels]]
    means = [matrix / matrix.sum(axis=1) for matrix in co_membership] + [0]
    bands = sum(gain * (means[b] - means[b + 1]) for b, gain in enumerate(prior.gains))
    return Z, prior, bands + np.diag(variances) * prior.gains[0] / gains[0]


@given(seeds, st.integers(4, 30), st.integers(1, 60))
def test_prior_matches_its_dense_covariance(seed, n_samples, n_voxels):
    rng = np.random.default_rng(seed)
    Z, prior, covariance = draw_random_prior(rng, n_samples, n_voxels)
    kernel, duals = Z @ covariance @ Z.T, rng.normal(size=(2, n_samples))
    products = prior.multiply_kernel(duals, duals @ Z @ Z.T)
    assert products == pytest.approx(duals @ kernel, abs=1e-3)
    assert prior.kernel == pytest.approx(kernel, abs=1e-4)
    X_test = rng.normal(size=(3, n_voxels))
    Z_test = prior.features.voxels.standardize_columns(X_test, slice(None))
    assert prior.compute_test_kernel(X_test) == pytest.approx(Z @ covariance @ Z_test.T, abs=1e-3)
    assert prior.multiply_covariance(duals @ Z) == pytest.approx(duals @ Z @ covariance, abs=1e-4)
    assert np.trace(kernel) == pytest.approx(n_samples, rel=1e-4)
    assert np.linalg.eigvalsh(covariance).min() > 0


@pytest.mark.parametrize("solver, tolerance", [(ExactSolver, 1e-3), (SubspaceSolver, 0.05)])
@pytest.mark.parametrize("shape", [(300, 600), (300, 20), (10, 50)])
@pytest.mark.parametrize("n_confounds", [0, 2])
def test_solvers_find_the_posterior_mean(solver, tolerance, shape, n_confounds, request):
    if solver is SubspaceSolver:
        request.getfixturevalue("force_streaming")
    rng = np.random.default_rng(0)
    Z, prior, covariance = draw_random_prior(rng, *shape)
    targets, penalty_index, solver = rng.normal(size=(3, len(Z))) + 5, np.array(5), solver(prior)
    confounds = rng.normal(size=(len(Z), n_confounds))
    design = np.column_stack([np.ones(len(Z)), confounds])
    for train in (np.arange(len(Z)) % 4 > 0, np.ones(len(Z), bool)):
        centred = Z - design @ np.linalg.lstsq(design[train], Z[train])[0]
        precision = centred[train].T @ centred[train] + PENALTIES[5] * np.linalg.inv(covariance)
        expected = np.linalg.solve(precision, centred[train].T @ targets[:, train].T).T
        path = solver.solve(
            targets, InnerSplit.from_mask(train, confounds), lambda _: penalty_index
        )
        duals, fitted = path.get_solution(penalty_index)
        weights = prior.multiply_covariance(duals @ Z)
        for actual, reference in [(weights, expected), (fitted, expected @ centred.T)]:
            assert np.linalg.norm(actual - reference) < tolerance * np.linalg.norm(reference)
        predicted = path.predict_all_penalties(np.flatnonzero(train))[:, 5]
        assert predicted == pytest.approx(fitted[:, train], abs=1e-4)


def test_scores_are_those_of_penalised_discriminant_analysis():
    rng = np.random.default_rng(0)
    Z, prior, covariance = draw_random_prior(rng, 40, 70)
    y, penalty_index = rng.choice(3, 40, p=[0.6, 0.3, 0.1]), np.array(6)
    refit_split = InnerSplit.from_mask(np.ones(40, bool))
    task = Classification(y, np.arange(3), "balanced", n_features=0)
    fitted = (
        ExactSolver(prior).solve(task.targets, refit_split, None).get_solution(penalty_index)[1]
    )
    mixing, _ = task.compute_readout(task.targets @ fitted.T, refit_split)

    means = np.array([Z[y == c].mean(axis=0) for c in range(3)])
    within_scatter = (Z - means[y]).T @ (Z - means[y]) + PENALTIES[6] * np.linalg.inv(covariance)
    weights = np.linalg.solve(within_scatter, means.T).T
    expected = weights @ Z.T
    actual = mixing @ fitted
    assert actual / actual.std() == pytest.approx(expected / expected.std(), abs=1e-3)


@given(seeds, st.integers(2, 5), st.floats(0.3, 8), st.sampled_from([1, 0.1]))
def test_the_scale_minimises_the_class_weighted_log_loss(
    seed, n_classes, separation, minority_ratio
):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(n_classes), [int(50 * minority_ratio)] + [50] * (n_classes - 1))
    indicators, priors = np.eye(n_classes)[:, y], np.full((n_classes, 1), 1 / n_classes)
    scores = separation * indicators + rng.normal(size=indicators.shape)
    weights = compute_sample_weight("balanced", y)
    effective_size = weights.sum() ** 2 / np.sum(weights**2)
    smoothed = (effective_size * indicators + priors) / (effective_size + 1)

    def compute_loss(scale):
        return -np.sum(weights * smoothed * log_softmax(scale * scores, axis=0))

    expected = minimize_scalar(compute_loss, bounds=(0, 100)).fun
    assert compute_loss(fit_scale(scores, indicators, priors).item()) < expected + 0.02


@pytest.mark.parametrize("sizes", [(4000, 400), (3000, 300, 900)])
def test_offsets_put_each_boundary_midway_between_the_class_means(sizes):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(len(sizes)), sizes)
    indicators, means = np.eye(len(sizes))[:, y], rng.normal(size=(len(sizes), 5))
    means -= means[y].mean(axis=0)
    scores = means @ (means[y] + 0.1 * rng.normal(size=(len(y), 5))).T
    offsets = compute_midpoint_offsets(scores, indicators, indicators.mean(axis=1, keepdims=True))
    expected = -0.5 * np.sum(means**2, axis=1)
    assert np.diff(offsets[:, 0]) == pytest.approx(np.diff(expected), abs=0.03)


def test_the_boundary_moves_towards_the_class_with_less_variance():
    y, priors = np.arange(4000) % 2, np.full((2, 1), 0.5)
    values = 2 * y - 1 + np.where(y, 2, 0.5) * np.random.default_rng(0).normal(size=4000)
    scores, indicators = np.array([-values, values]), np.eye(2)[:, y]
    midpoints = compute_midpoint_offsets(scores, indicators, priors)
    scale, offsets, _ = calibrate_scores(scores, midpoints, indicators, priors)
    logistic = LogisticRegression().fit(values[:, None], y)
    expected = -logistic.intercept_.item() / logistic.coef_.item()
    assert expected < -0.15
    assert -np.diff(offsets[:, 0]).item() / (2 * scale.item()) == pytest.approx(expected, abs=0.03)


def test_logistic_weights_match_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6))
    y = (X[:, :3] + rng.normal(size=(200, 3))).argmax(axis=1)
    actual = solve_logistic(X.T, np.eye(3)[:, y], 2.0, np.zeros((3, 6)), Backend())
    expected = LogisticRegression(alpha=2, fit_intercept=False, tol=1e-8).fit(X, y).coef_
    assert actual == pytest.approx(expected, abs=0.01)


def test_a_second_prior_reuses_the_subspace_of_the_first(force_streaming):
    rng = np.random.default_rng(0)
    Z, prior, _ = draw_random_prior(rng, 300, 600)
    split = InnerSplit.from_mask(np.ones(len(Z), bool))
    arguments = rng.normal(size=(3, len(Z))), split, lambda _: np.array(5)
    SubspaceSolver(prior).solve(*arguments)
    first_size = len(prior.features.subspace.basis)
    second_prior = Prior(prior.features)
    _, fitted = SubspaceSolver(second_prior).solve(*arguments).get_solution(np.array(5))
    _, expected = ExactSolver(second_prior).solve(*arguments).get_solution(np.array(5))
    assert np.linalg.norm(fitted - expected) < 0.05 * np.linalg.norm(expected)
    assert len(prior.features.subspace.basis) < 1.5 * first_size
