import nibabel as nib
import numpy as np
import pytest
from scipy.signal import lfilter

import parcelwise as pw

MASK_IMG = nib.Nifti1Image(np.ones((3, 3, 3), np.uint8), np.eye(4))


def draw_series(length, seed):
    noise = np.random.default_rng(seed).normal(size=(3, 3, 3, length))
    return nib.Nifti1Image(lfilter([1], [1, -0.6], noise), np.eye(4))


def test_blocks_of_autocorrelated_volumes_give_the_nominal_error_rate():
    y, runs = np.tile(np.arange(4).repeat(9) % 2, 10), np.arange(10).repeat(36)
    model = pw.SearchLight(MASK_IMG, radius=1, n_permutations=19, verbose=0)
    p_values = [model.fit(draw_series(360, seed), y, runs).p_fwe_.min() for seed in range(40)]
    assert np.sum(np.array(p_values) <= 0.05) <= 6


def test_few_groups_and_any_scorer_work_and_ambiguous_outcomes_warn():
    imgs, groups = draw_series(36, 0), np.arange(3).repeat(12)
    model = pw.SearchLight(MASK_IMG, radius=1, verbose=0)
    with pytest.warns(UserWarning, match="decoded as a target"):
        model.fit(imgs, np.arange(36.0) % 3, groups)
    scores = model.set_params(scoring="roc_auc").fit(imgs, np.arange(36) % 2).scores_
    assert 0.3 < scores.mean() < 0.7


def test_p_values_do_not_depend_on_the_units_of_the_score():
    imgs = draw_series(60, 0)
    y = imgs.get_fdata()[1, 1, 1]
    options = {"scoring": "neg_mean_squared_error", "n_permutations": 19, "verbose": 0}
    model = pw.SearchLight(MASK_IMG, radius=1, **options)
    expected = model.fit(imgs, y).p_fwe_
    assert expected[1, 1, 1] == 1 / 20
    np.testing.assert_array_equal(model.fit(imgs, 1e-4 * y).p_fwe_, expected)
