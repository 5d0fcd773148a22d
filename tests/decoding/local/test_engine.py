import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold, LeaveOneGroupOut, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, SVR, LinearSVC

from parcelwise.core.matrix import take_rows
from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.local import engine, memory, systems, tiles
from parcelwise.decoding.local.engine import LocalDecoder
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Split
from parcelwise.spaces.factory import create_line_space
from parcelwise.stats.inference import ScoreAggregator

SAMPLE_COUNT, FEATURE_COUNT = 36, 90
GROUPS = np.arange(SAMPLE_COUNT) // 3
SIZES = [1, 2, 5, 9, 17, 40, 45, 60, 90]


def create_membership(sizes, feature_count=FEATURE_COUNT):
    rng = np.random.default_rng(0)
    return sparse.csr_array([rng.permutation(feature_count) < size for size in sizes])


def create_data(class_count, outcome_count=1):
    """Return correlated features with a large mean, and outcomes whose first row they predict."""
    rng = np.random.default_rng(1)
    y = rng.normal(size=SAMPLE_COUNT)
    if class_count:
        y = rng.permutation(np.arange(SAMPLE_COUNT) % (class_count + 1) % class_count)
    X = rng.normal(size=(SAMPLE_COUNT, FEATURE_COUNT)) + rng.normal(size=(SAMPLE_COUNT, 1))
    X = 500 + 3 * X + y[:, None] * rng.normal(size=FEATURE_COUNT)
    outcomes = np.array([y, *(rng.permutation(y) for _ in range(outcome_count - 1))])
    return X.astype(np.float32), outcomes


def create_decoder(X, y, cv, estimator, groups=GROUPS, **options):
    is_grouped = isinstance(cv, LeaveOneGroupOut)
    splits = [Split(*rows) for rows in cv.split(X, y, groups if is_grouped else None)]
    classes = None if y.dtype.kind == "f" else range(y.max() + 1)
    views = [take_rows(X, np.arange(len(X)))] * len(splits)
    return LocalDecoder(views, splits, y, classes, groups, estimator, **options), splits


def score_study(y, splits, predictions):
    tests = np.concatenate([split.test for split in splits])
    column = "target" if y.dtype.kind == "f" else "label"
    indices = np.repeat(range(len(splits)), [len(split.test) for split in splits])
    aggregator = ScoreAggregator(pd.DataFrame({column: y[tests], "split": indices}))
    return aggregator.score_study(y[tests], np.concatenate(predictions))


def score_by_refitting(estimator, X, y, splits):
    X = X.astype(np.float64)
    fits = (clone(estimator).fit(X[s.train], y[s.train]).predict(X[s.test]) for s in splits)
    return score_study(y, splits, list(fits))


@pytest.mark.parametrize(
    ("estimator", "class_count", "cv"),
    [
        (RidgeClassifier(30), 3, KFold(3)),
        (RidgeClassifier(0.1), 2, ShuffleSplit(3, test_size=10, train_size=17, random_state=0)),
        (Ridge(30), 0, KFold(3)),
        (Ridge(3), 0, LeaveOneGroupOut()),
        (LinearDiscriminantAnalysis("lsqr", "auto"), 3, KFold(3)),
        (LinearDiscriminantAnalysis("eigen", 0.3, [0.2, 0.8]), 2, KFold(3)),
        (GaussianNB(), 3, LeaveOneGroupOut()),
        (GaussianNB(priors=[0.2, 0.8], var_smoothing=0.1), 2, KFold(3)),
        (LinearSVC(dual=True), 3, KFold(2)),
        (KNeighborsClassifier(3), 3, KFold(3)),
    ],
    ids=str,
)
def test_scores_equal_those_of_refitting_with_scikit_learn(estimator, class_count, cv):
    X, outcomes = create_data(class_count, 2)
    decoder, splits = create_decoder(X, outcomes[0], cv, estimator, thread_count=1)
    if isinstance(estimator, LinearSVC):
        # liblinear converges only on centred features, and with a strict tolerance.
        X -= 500
        estimator = LinearSVC(dual=False, tol=1e-12)
    membership = create_membership(SIZES)
    expected = [
        [score_by_refitting(estimator, X[:, members], y, splits) for y in outcomes]
        for members in membership.toarray()
    ]
    np.testing.assert_allclose(decoder.compute_scores(membership, outcomes), expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("estimator", "class_count"),
    [(SVC(kernel="linear", C=0.1, class_weight="balanced"), 3), (SVR(kernel="linear"), 0)],
)
def test_a_shared_linear_kernel_gives_the_scores_of_the_features(estimator, class_count):
    X, outcomes = create_data(class_count, 2)
    X -= 500
    cv = ShuffleSplit(3, test_size=10, train_size=17, random_state=0)
    decoder, splits = create_decoder(X, outcomes[0], cv, estimator, thread_count=1)
    membership = create_membership(SIZES)
    expected = [
        [score_by_refitting(estimator, X[:, members], y, splits) for y in outcomes]
        for members in membership.toarray()
    ]
    np.testing.assert_allclose(decoder.compute_scores(membership, outcomes), expected, atol=1e-9)
    assert not get_config()["skip_parameter_validation"]


@pytest.mark.parametrize(
    ("estimator", "class_count"), [("ridge", 0), ("ridge", 2), ("ridge", 3), (RidgeClassifier(), 4)]
)
def test_scores_do_not_depend_on_the_algorithm(estimator, class_count, monkeypatch):
    X, outcomes = create_data(class_count, 250)
    decoder, _ = create_decoder(X, outcomes[0], KFold(5), estimator, thread_count=2)
    membership, rows = create_membership(SIZES * 3), [0, 1, 249]
    expected = decoder.compute_scores(membership, outcomes[rows])
    for max_lane_order in (100, 0):
        monkeypatch.setattr(systems, "_MAX_LANE_ORDER", max_lane_order)
        together = decoder.compute_scores(membership, outcomes)[:, rows]
        np.testing.assert_allclose(together, expected, 1e-4, 1e-5)
    np.testing.assert_allclose(
        decoder.compute_scores(membership, outcomes[rows]), expected, 1e-4, 1e-5
    )


def test_large_locations_get_fewer_threads(monkeypatch):
    X, outcomes = create_data(3)
    decoder, _ = create_decoder(X, outcomes[0], KFold(3), "ridge", thread_count=4)
    monkeypatch.setattr(memory, "MAX_SOLVER_BYTES", 2 * memory.estimate_solver_bytes(24, 24))
    monkeypatch.setattr(engine, "ThreadPoolExecutor", executor := Mock(wraps=ThreadPoolExecutor))
    for sizes, expected in [([2, 5], 4), ([2, 90], 2)]:
        decoder.compute_scores(create_membership(sizes), outcomes)
        executor.assert_called_with(expected)


@pytest.mark.parametrize("outcome_count", [2, 40])
def test_a_location_beyond_the_memory_limit_is_read_in_blocks(monkeypatch, outcome_count):
    X, outcomes = create_data(3, outcome_count)
    decoder, _ = create_decoder(X, outcomes[0], KFold(3), "ridge")
    expected = decoder.compute_scores(create_membership(SIZES), outcomes)
    monkeypatch.setattr(tiles, "BLOCK_BYTES", 1000)
    np.testing.assert_allclose(decoder.compute_scores(create_membership(SIZES), outcomes), expected)


@pytest.mark.parametrize("class_count", [0, 3])
def test_the_default_follows_its_formula_in_any_unit(class_count):
    X, outcomes = create_data(class_count)
    (y,), membership, expected = outcomes, create_membership(SIZES), []
    decoder, splits = create_decoder(X, y, KFold(3), "ridge")
    for members in membership.toarray():
        predictions = []
        for split in splits:
            centred = X[:, members] - X[split.train][:, members].mean(axis=0, dtype=float)
            train, test, y_train = centred[split.train], centred[split.test], y[split.train]
            alpha = np.square(train).sum() * (1 / train.shape[0] + 1 / train.shape[1])
            if not class_count:
                predictions.append(Ridge(alpha).fit(train, y_train).predict(test))
                continue
            G = train.T @ train + alpha * np.eye(members.sum())
            weights = np.linalg.solve(G, train.T)
            residualizer = np.eye(len(train)) - train @ weights
            probes = decoder._solver.probes[split.train]
            probes = probes - probes.mean(axis=0)
            rho = np.vdot(probes, residualizer @ probes) / np.vdot(probes, probes)
            A = np.eye(class_count)[y_train]
            A = A / A.sum(axis=0) - 1 / len(A)
            held_out = (A * (A - residualizer @ A / rho)).sum(axis=0)
            predictions.append((test @ weights @ A - held_out / 2).argmax(axis=1))
        expected.append([score_study(y, splits, predictions)])
    for unit in (1, 2.0**-40, 2.0**40):
        decoder, _ = create_decoder(X * np.float32(unit), y, KFold(3), "ridge")
        np.testing.assert_allclose(decoder.compute_scores(membership, outcomes), expected, 0, 1e-5)


@pytest.mark.parametrize(
    "estimator", ["gnb", "lda", LinearDiscriminantAnalysis("lsqr", 1.0, [0.3, 0.7])]
)
def test_scores_do_not_depend_on_the_unit(estimator):
    X, outcomes = create_data(2)
    decoders = (
        create_decoder(X * unit, outcomes[0], KFold(3), estimator)[0] for unit in (1, 2**-20)
    )
    np.testing.assert_array_equal(
        *(d.compute_scores(create_membership(SIZES), outcomes) for d in decoders)
    )


def simulate_groups(group_counts, group_size, feature_count, location_count, distance=0):
    """Return groups of one class, with independent features in each location."""
    rng = np.random.default_rng(0)
    groups = np.arange(sum(group_counts)).repeat(group_size)
    y = np.repeat([0, 1], group_counts)[groups]
    shape = len(y), feature_count * location_count
    X = rng.normal(size=shape) + rng.normal(size=shape)[groups]
    X += y[:, None] * distance * np.sqrt(2 / feature_count)
    membership = sparse.csr_array(np.eye(location_count).repeat(feature_count, axis=1))
    return X.astype(np.float32), y, groups, membership


@pytest.mark.parametrize("estimator", ["ridge", "lda", "gnb"])
@pytest.mark.parametrize(("group_counts", "group_size"), [((6, 6), 1), ((5, 5), 3), ((4, 12), 1)])
def test_leaving_out_single_class_groups_of_noise_scores_at_chance(
    estimator, group_counts, group_size
):
    X, y, groups, membership = simulate_groups(group_counts, group_size, 200, 120)
    decoder, _ = create_decoder(X, y, LeaveOneGroupOut(), estimator, groups, thread_count=1)
    assert decoder.compute_scores(membership, y[None]).mean() == pytest.approx(0.5, abs=0.04)


def test_the_default_weighs_unbalanced_classes_equally():
    X, y, groups, membership = simulate_groups((12, 60), 1, 10, 60, distance=2)
    decoder, _ = create_decoder(X, y, LeaveOneGroupOut(), "ridge", groups)
    # The Bayes-optimal rule scores 0.84.
    assert decoder.compute_scores(membership, y[None]).mean() > 0.78


@pytest.mark.parametrize("estimator", ["ridge", "lda", "gnb", KNeighborsClassifier(1)])
def test_features_that_are_constant_in_training_do_not_reveal_the_test_classes(estimator):
    y = np.arange(SAMPLE_COUNT) % 2
    X = np.full((SAMPLE_COUNT, FEATURE_COUNT), 0.1, np.float32)
    X[:12] += y[:12, None] * 7.3
    splits = [Split(np.arange(12, 36), np.arange(12))] * 2
    views = [take_rows(X, np.arange(len(X)))] * 2
    decoder = LocalDecoder(views, splits, y, [0, 1], GROUPS, estimator, thread_count=1)
    assert (decoder.compute_scores(create_membership(SIZES), y[None]) == 0.5).all()


@pytest.mark.parametrize(
    ("estimator", "outcome_count"),
    [(RidgeClassifier(30), 1), (RidgeClassifier(30), 50), (GaussianNB(), 1)],
)
@pytest.mark.parametrize("options", [{}, {"confounds": ["age"]}, {"standardize": "image"}])
def test_a_study_is_preprocessed_for_each_split(estimator, outcome_count, options):
    X, outcomes = create_data(2, outcome_count)
    y, ages = outcomes[0], np.random.default_rng(2).normal(size=len(X))
    X += 5 * ages[:, None].astype(np.float32)
    # Features 0 to 4 are covered in one training set only, and feature 5 in none.
    X[:12, :5] = X[:, 5] = X[20, 6] = np.nan
    samples = pd.DataFrame({"subject": GROUPS.astype(str), "label": y.astype(str), "age": ages})
    dataset = Dataset.from_space(samples, X, create_line_space(FEATURE_COUNT))
    preprocessor, splits = Preprocessor(dataset, **options), [Split(*s) for s in KFold(3).split(X)]
    views = [preprocessor.fit(split.train).X for split in splits]
    assert len({len(view.columns) for view in views}) > 1
    ranges = [(5, 6), *[(0, 2)] * 8, (3, 12), (10, 20), (0, 70)]
    membership = sparse.csr_array([np.isin(range(FEATURE_COUNT), range(*r)) for r in ranges])
    decoder = LocalDecoder.from_study(preprocessor, splits, GROUPS, estimator)
    scores = decoder.compute_scores(membership, outcomes)[:, 0]
    assert np.isnan(scores[0]) and np.flatnonzero(~decoder.covered_features).tolist() == [5]
    for score, members in zip(scores[-4:], membership.toarray()[-4:], strict=True):
        predictions = []
        for view, split in zip(views, splits, strict=True):
            values = view[:][:, members[view.columns]].astype(float)
            model = clone(estimator) if values.size else DummyClassifier()
            model.fit(values[split.train], y[split.train])
            predictions.append(model.predict(values[split.test]))
        assert score == pytest.approx(score_study(y, splits, predictions))


def test_memory_does_not_grow_with_locations_times_permutations():
    X, outcomes = create_data(2, 2000)
    decoder, _ = create_decoder(X, outcomes[0], KFold(2), "ridge", thread_count=1)
    membership = create_membership([3] * 4000)
    decoder.compute_scores(membership[:10], outcomes)
    tracemalloc.start()
    row_count = sum(len(rows) for rows, _ in decoder.iter_scores(membership, outcomes))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert row_count == 4000 and peak_bytes < 8 * 4000 * 2000 / 3
