"""The posterior, the free energy and the sampler, against dense formulas and quadrature."""

from itertools import islice, product
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import helmert
from scipy.special import log_softmax, logsumexp

from parcelwise.models.vbk.gibbs import draw_samples
from parcelwise.models.vbk.likelihoods import GaussianNoise, SoftmaxBound
from parcelwise.models.vbk.mixture import Mixture
from parcelwise.models.vbk.priors import Gamma, Priors
from parcelwise.models.vbk.variational import complete_state, maximise_free_energy, update_factors
from parcelwise.models.vbk.weights import make_solver

ALPHA, TAU, DELTA = Gamma(0.7, 0.2), Gamma(2.0, 0.5), 1.5


def make_problem(n, m, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, m))
    y = 2 * X[:, 0] + 0.5 * rng.standard_normal(n)
    return X - X.mean(axis=0), y - y.mean()


def make_mixture(labels, n_classes=2, n_outputs=1):
    return Mixture.initialize(Priors(ALPHA, DELTA), n_outputs, np.asarray(labels), n_classes, 1.0)


def to_scipy_gamma(gamma):
    return stats.gamma(gamma.shape, scale=1 / gamma.rate)


def fit_state(X, y, max_iter=100):
    initial = make_mixture(np.arange(X.shape[1]) == 0)
    return maximise_free_energy(
        make_solver(X.T), GaussianNoise.initialize(y, TAU), [initial], max_iter, 1e-8
    )[0]


def compute_exact_posterior(X, y):
    """Sum over every z and a grid of (α₁, α₂, τ): log evidence, E[w], P(larger class), E[log τ]."""
    m = X.shape[1]
    X, y = helmert(len(y)) @ X, helmert(len(y)) @ y
    # Unequal grids, so that the two classes never tie.
    axes = np.linspace(-12, 5, 32), np.linspace(-11.7, 5.3, 32) - 0.026, np.linspace(-3, 4, 16)
    logs = np.array(list(product(*axes)))
    log_prior = np.log([axis[1] - axis[0] for axis in axes]).sum() + logs.sum(axis=1)
    for column, prior in zip(logs.T, [ALPHA, ALPHA, TAU], strict=True):
        log_prior += to_scipy_gamma(prior).logpdf(np.exp(column))
    log_joints, quantities = [], []
    for z in map(np.array, product([0, 1], repeat=m)):
        variances = np.exp(-logs[:, z])
        covariance = (X * variances[:, None]) @ X.T + np.exp(-logs[:, 2, None, None]) * np.eye(
            len(y)
        )
        dual = np.linalg.solve(covariance, y)
        log_density = -(np.linalg.slogdet(2 * np.pi * covariance)[1] + dual @ y) / 2
        log_z = stats.betabinom.logpmf(z.sum(), m, DELTA, DELTA) - np.log(comb(m, z.sum()))
        log_joints.append(log_prior + log_density + log_z)
        larger = variances > variances.min(axis=1, keepdims=True)
        quantities.append(np.column_stack([variances * (dual @ X), larger, logs[:, 2]]))
    log_evidence = logsumexp(log_joints)
    means = np.exp(np.concatenate(log_joints) - log_evidence) @ np.concatenate(quantities)
    return log_evidence, means[:m], means[m:-1], means[-1]


@given(st.integers(2, 9), st.integers(1, 14), st.integers(0, 99))
def test_primal_and_dual_forms_equal_dense_posterior(n, m, seed):
    X, y = make_problem(n, m, seed)
    rng = np.random.default_rng(seed)
    precisions, tau, X_new = rng.lognormal(0, 2, m), rng.lognormal(), rng.standard_normal((m, 3))
    covariance = np.linalg.inv(tau * X.T @ X + np.diag(precisions))
    mean = tau * covariance @ X.T @ y
    posterior = make_solver(X.T)(precisions, tau)
    for actual, expected in [
        (posterior.compute_mean(y[:, None])[:, 0], mean),
        (posterior.compute_residuals(y[:, None])[:, 0], y - X @ mean),
        (posterior.compute_determination(), 1 - precisions * covariance.diagonal()),
        (posterior.compute_leverages(), tau * np.diag(X @ covariance @ X.T) + 1 / n),
        (posterior.compute_score_variance(X_new), np.diag(X_new.T @ covariance @ X_new)),
        (posterior.log_det, -np.linalg.slogdet(covariance * precisions)[1]),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("tau", [1.0, 1e8])
def test_single_precision_is_used_only_where_it_is_accurate(tau):
    X, y = make_problem(30, 2000)
    precisions = np.r_[1.0, np.full(1999, 2000 * tau)]
    single, double = (make_solver(X.T.astype(t))(precisions, tau) for t in ["f4", "f8"])
    assert single.log_det == pytest.approx(double.log_det, abs=1e-3)
    np.testing.assert_allclose(
        single.compute_mean(y[:, None]), double.compute_mean(y[:, None]), atol=1e-4
    )


@given(st.integers(3, 12), st.integers(2, 20), st.integers(1, 4), st.integers(0, 99))
def test_conjugate_updates_never_decrease_free_energy(n, m, n_classes, seed):
    X, y = make_problem(n, m, seed)
    labels = np.random.default_rng(seed).integers(n_classes, size=m)
    levels = [make_mixture(part, n_classes) for part in np.array_split(labels, 2)]
    solve = make_solver(X.T)
    states = [complete_state(solve, GaussianNoise.initialize(y, TAU), levels)]
    for _ in range(15):
        states.append(complete_state(solve, *update_factors(states[-1])))
    assert np.diff([state.free_energy for state in states]).min() > -1e-9


def test_the_free_energy_equals_its_definition_by_monte_carlo():
    X, y = make_problem(6, 8)
    state, rng, size = fit_state(X, y, max_iter=11), np.random.default_rng(0), 40_000
    (mixture,), noise = state.mixtures, state.likelihood.noise
    covariance = np.linalg.inv(noise.mean * X.T @ X + np.diag(mixture.feature_precisions))
    q_w = stats.multivariate_normal(state.weights[:, 0], covariance)
    q_alpha, q_tau = to_scipy_gamma(mixture.alpha), to_scipy_gamma(noise)
    q_pi, q_z = stats.beta(*(DELTA + mixture.sizes[::-1])), stats.bernoulli(mixture.membership[1])
    w, tau, pi = (q.rvs(size, random_state=rng) for q in [q_w, q_tau, q_pi])
    alpha, z = q_alpha.rvs((size, 2), random_state=rng), q_z.rvs((size, 8), random_state=rng)
    ratios = (
        stats.norm.logpdf((y - w @ X.T) @ helmert(6).T, scale=tau[:, None] ** -0.5).sum(axis=1)
        + stats.norm.logpdf(w, scale=np.take_along_axis(alpha, z, 1) ** -0.5).sum(axis=1)
        - q_w.logpdf(w)
        + (stats.bernoulli.logpmf(z, pi[:, None]) - q_z.logpmf(z)).sum(axis=1)
        + (to_scipy_gamma(ALPHA).logpdf(alpha) - q_alpha.logpdf(alpha)).sum(axis=1)
        + (to_scipy_gamma(TAU).logpdf(tau) - q_tau.logpdf(tau))
        + (stats.beta.logpdf(pi, DELTA, DELTA) - q_pi.logpdf(pi))
    )
    assert state.free_energy == pytest.approx(ratios.mean(), abs=4 * stats.sem(ratios))


def test_predicted_reassignment_gain_matches_free_energy_change():
    X, y = make_problem(10, 30)
    solve = make_solver(X.T)
    state = complete_state(
        solve, GaussianNoise.initialize(y, TAU), [make_mixture(np.arange(30) >= 20)]
    )
    ((mixture, *moments),) = state.iter_moments()
    best_classes, gains = mixture.find_best_classes(*moments)
    reassigned = complete_state(
        solve, state.likelihood, [mixture.reassign_features(np.arange(30) == 25, best_classes)]
    )
    assert best_classes[25] == 0
    # The prediction holds q(π) and q(α) fixed.
    assert reassigned.free_energy - state.free_energy == pytest.approx(gains[25], abs=0.1)


@pytest.mark.parametrize("shape", [(8, 3), (4, 4)])
def test_free_energy_and_sampler_agree_with_quadrature(shape):
    X, y = make_problem(*shape)
    log_evidence, weights, larger, log_tau = compute_exact_posterior(X, y)
    assert log_evidence - 4 < fit_state(X, y).free_energy < log_evidence

    misassigned = [make_mixture(np.arange(shape[1]) != 0)]
    chain = draw_samples(
        X.T, GaussianNoise.initialize(y, TAU), misassigned, np.random.default_rng(0)
    )
    draws = list(islice(chain, 100, 3100))
    means = np.mean([draw.posterior.compute_mean(y[:, None])[:, 0] for draw in draws], axis=0)
    np.testing.assert_allclose(means, weights, atol=0.05)
    np.testing.assert_allclose(np.mean([draw.ranks for draw in draws], axis=0), larger, atol=0.05)
    assert np.mean([np.log(draw.tau) for draw in draws]) == pytest.approx(log_tau, abs=0.1)


def test_the_classifiers_free_energy_is_below_its_evidence():
    X, y = make_problem(12, 2)
    codes = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    initial = [make_mixture([0, 0], n_classes=1, n_outputs=2)]
    state, _ = maximise_free_energy(
        make_solver(X.T), SoftmaxBound.initialize(codes), initial, 100, 1e-8
    )

    # Weights from their prior; the flat prior of the offsets by importance sampling.
    rng, size, proposal = np.random.default_rng(0), 200_000, stats.norm(scale=2)
    weights = rng.standard_normal((size, 2, 2)) / np.sqrt(
        to_scipy_gamma(ALPHA).rvs((size, 1, 1), rng)
    )
    offsets = proposal.rvs((size, 1, 2), rng)
    log_likelihoods = log_softmax((X @ weights + offsets) @ helmert(3), axis=2)[
        :, np.arange(12), codes
    ]
    log_evidence = logsumexp(
        log_likelihoods.sum(axis=1) - proposal.logpdf(offsets).sum(axis=(1, 2))
    ) - np.log(size)
    assert log_evidence - 3 < state.free_energy < log_evidence
