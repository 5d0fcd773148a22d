"""VBK against ARDRegression on the paper's simulation, and one whole-brain iteration."""

import numpy as np
from sklearn.linear_model import ARDRegression
from timing import Row, measure_time

from parcelwise.datasets.sources.regions import simulate_regions
from parcelwise.models.vbk.regressor import VBKRegressor

N_TRIALS, N_SAMPLES, N_VOXELS = 5, 200, 212_445


def check_against_direct_solve(model, X, y):
    """Report the relative error of ``coef_`` against a float64 solve with the fitted precisions."""
    posterior = model._components[0].posterior
    centred = X - X.mean(axis=0, dtype=np.float64)
    weighted = centred * (posterior._tau / posterior._precisions / centred.var(axis=0).mean())
    expected = np.linalg.solve(weighted @ centred.T + np.eye(len(y)), y - y.mean()) @ weighted
    error = np.linalg.norm(model.coef_ - expected) / np.linalg.norm(expected)
    assert error < 1e-3, error
    assert np.all(np.diff(model.free_energy_path_) >= 0)
    return f"weights within {error:.0e} of a direct float64 solve"


def benchmark_simulation():
    """Both methods' iteration counts vary with the data, so average over several trials."""
    table, X, _, _ = simulate_regions(N_TRIALS, N_SAMPLES, n_test=200, seed=1000)
    X = X.astype(np.float64).reshape(N_TRIALS, -1, X.shape[1])
    y = table.target.to_numpy().reshape(N_TRIALS, -1)
    train = list(zip(X[:, :N_SAMPLES], y[:, :N_SAMPLES], strict=True))
    test = list(zip(X[:, N_SAMPLES:], y[:, N_SAMPLES:], strict=True))

    def benchmark_estimator(model):
        seconds, fits = measure_time(lambda: [model().fit(*trial) for trial in train], repeats=3)
        scores = [fit.score(*trial) for fit, trial in zip(fits, test, strict=True)]
        return seconds / N_TRIALS, np.mean(scores), fits[0]

    (baseline_seconds, ard_score, _), (vbk_seconds, vbk_score, vbk) = map(
        benchmark_estimator, [ARDRegression, VBKRegressor]
    )
    assert vbk_score > ard_score
    scores = f"held-out R² {vbk_score:.2f} against {ard_score:.2f}"
    agreement = f"{check_against_direct_solve(vbk, *train[0])}; {scores}"
    return Row(
        "VBK fit, 200 × 400", "`ARDRegression`", baseline_seconds, vbk_seconds, 10, agreement
    )


def benchmark_whole_brain():
    """Time the iterations after the first, with their rejected proposals."""
    rng = np.random.default_rng(1000)
    X, y = rng.standard_normal((N_SAMPLES, N_VOXELS), np.float32), rng.standard_normal(N_SAMPLES)
    X[:, :20] += 0.7 * y[:, None]
    baseline_seconds, _ = measure_time(lambda: X @ X.T, repeats=5, warm_up=1)
    first_seconds, _ = measure_time(lambda: VBKRegressor(max_iter=1).fit(X, y), repeats=3)
    total_seconds, vbk = measure_time(lambda: VBKRegressor().fit(X, y), repeats=3)
    fit = f"a full fit of {vbk.n_iter_} iterations takes {total_seconds:.1f} s"
    agreement = f"{check_against_direct_solve(vbk, X, y)}; {fit}"
    description = "VBK iteration, 200 × 212,445"
    return Row(
        description,
        "One `X @ X.T`",
        baseline_seconds,
        (total_seconds - first_seconds) / (vbk.n_iter_ - 1),
        0.25,
        agreement,
    )


def iter_rows():
    yield benchmark_simulation()
    yield benchmark_whole_brain()
