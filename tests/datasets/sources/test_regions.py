import numpy as np
import pytest

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.regions import simulate_regions


def test_output_shapes_and_region_sizes():
    table, X, mask_img, regions = simulate_regions(n_trials=2, seed=1000)
    assert (X.shape, X.dtype, mask_img.shape) == ((500, 400), np.float32, (20, 20, 1))
    assert table.groupby(["subject", "set"]).size().tolist() == [50, 200, 50, 200]
    assert np.bincount(regions).tolist() == [392, 4, 4]


def test_trial_depends_only_on_seed_and_index():
    two_trials, three_trials, other_seed = (
        simulate_regions(n, 5, 5, seed)[1] for n, seed in [(2, 7), (3, 7), (2, 8)]
    )
    assert np.array_equal(two_trials, three_trials[:20])
    assert not np.isclose(two_trials, other_seed).all(axis=1).any()


def test_moments_follow_the_papers_equation():
    table, X, _, regions = simulate_regions(1, 8000, 1, seed=1000)
    np.testing.assert_allclose(X.mean(axis=0), np.where(regions > 0, 1 / 4, 1 / 2), atol=0.02)
    covariances = (table.target - table.target.mean()).to_numpy() @ X / len(X)
    np.testing.assert_allclose(covariances, np.where(regions > 0, 1 / 24, 0), atol=0.007)
    # White noise under a Gaussian kernel of std s retains 1 / (4 π s²) of its variance.
    assert X[:, 210].var() == pytest.approx(1 / 12 + 1 / (16 * np.pi), rel=0.05)


def test_oversized_regions_raise_input_error():
    with pytest.raises(InputError, match="do not fit"):
        simulate_regions(width=11)
