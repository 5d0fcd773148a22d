import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import take_rows
from parcelwise.model_selection.inner_folds import assign_inner_folds, make_inner_splits
from parcelwise.model_selection.stratification import assign_folds, assign_strata, order_groups

class_sizes = st.lists(st.integers(2, 30), min_size=2, max_size=4)
seeds = st.integers(0, 999)


@given(class_sizes, st.integers(2, 10), seeds)
def test_each_class_is_distributed_evenly_over_folds(sizes, fold_count, seed):
    y = np.repeat(range(len(sizes)), sizes)
    folds = assign_folds(np.arange(len(y)), y, fold_count, np.random.default_rng(seed))
    for rows in [np.ones(len(y), bool), *(y == label for label in range(len(sizes)))]:
        assert np.ptp(np.bincount(folds[rows], minlength=fold_count)) <= 1


@given(class_sizes, seeds)
def test_every_prefix_of_an_order_is_stratified(sizes, seed):
    y = np.repeat(range(len(sizes)), sizes)
    order = order_groups(np.arange(len(y)), y, np.random.default_rng(seed))
    assert sorted(order) == list(range(len(y)))
    for length in range(len(sizes), len(y) - len(sizes) + 1):
        counts = np.bincount(y[order[:length]], minlength=len(sizes))
        assert ((counts > 0) & (counts < sizes)).all()
        assert np.abs(counts - np.array(sizes) * length / len(y)).max() <= len(sizes)


def test_groups_with_a_rare_class_form_a_stratum():
    groups, y = np.repeat(range(10), 4), np.tile([0, 0, 1, 1], 10)
    y[[3, 7]] = 2
    strata = assign_strata(groups, y)
    assert list(strata[:2]) == [2, 2]
    assert len(set(strata[2:]) - {2}) == 1


def test_a_target_is_stratified_by_its_quantiles():
    y = np.random.default_rng(0).lognormal(size=40)
    for seed in range(10):
        test = order_groups(np.arange(40), y, np.random.default_rng(seed))[:10]
        assert sorted(np.argsort(np.argsort(y))[test] // 4) == list(range(10))


def test_groups_with_the_same_targets_in_any_order_have_one_stratum():
    y = np.random.default_rng(0).permuted(np.tile([0.1, 0.7, 1e-3, 2.3], (30, 1)), axis=1)
    assert len(set(assign_strata(np.repeat(range(30), 4), y.ravel()))) == 1


@given(st.lists(st.tuples(st.sampled_from("abcdefghijkl"), st.integers(0, 2)), min_size=2))
def test_inner_splits_separate_groups_and_test_each_sample_once(rows):
    groups, y = map(np.array, zip(*rows, strict=True))
    splits = make_inner_splits(np.eye(len(y)), y, groups, None, 8)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(y)))
    for split in splits:
        assert len(split.train) > 0
        assert len(set(groups)) == 1 or set(groups[split.train]).isdisjoint(groups[split.test])


def test_without_groups_runs_are_inferred_from_the_maps():
    rng = np.random.default_rng(0)
    runs, y = np.repeat(range(6), [30, 20, 26, 40, 22, 30]), np.arange(168) % 2
    X = rng.normal(size=(6, 500))[runs] + rng.normal(size=(168, 500))
    folds = assign_inner_folds(X, y, None, 8)
    assert all(np.ptp(folds[runs == run]) == 0 for run in range(6))
    independent = assign_inner_folds(rng.normal(size=(168, 500)), y, None, 8)
    assert np.ptp(np.bincount(independent)) <= 4


def test_inner_splits_refit_confound_slopes_as_in_scikit_learn():
    rng = np.random.default_rng(0)
    X, confounds = rng.normal(size=(30, 7)).astype("f4"), rng.normal(size=(30, 2)) * [1e-4, 1e4]
    for split in make_inner_splits(X, np.arange(30) % 2, np.arange(30) // 2, confounds, 3):
        regression = LinearRegression(tol=0).fit(
            confounds[split.train], X[split.train].astype(float)
        )
        expected = X - regression.predict(confounds)
        X_train, X_test = split.select_rows(take_rows(X, np.arange(30)))
        assert X_train == pytest.approx(expected[split.train], abs=1e-4)
        assert X_test == pytest.approx(expected[split.test], abs=1e-4)


def test_confounds_of_the_wrong_shape_are_rejected():
    with pytest.raises(InputError, match="each of the 4 samples"):
        make_inner_splits(np.eye(4), np.arange(4) % 2, None, np.ones(3), 2)
