import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.voronoi import simulate_voronoi


def simulate_study(n_samples=3000, size=32, **settings):
    X = np.empty((n_samples, size * size), np.float32)
    return X, *simulate_voronoi(X, n_samples, size, **{"n_sites": 128, **settings})


def test_labels_depend_on_group_sums_with_published_confidence():
    X, table, mask_img, groups = simulate_study()
    sums = X @ np.eye(32)[groups]
    model = LogisticRegression(max_iter=500).fit(sums[:2500], table.label[:2500])
    assert model.score(sums[2500:], table.label[2500:]) > 0.9
    assert (table.label_probability > 0.5).mean() == pytest.approx(0.92, abs=0.04)
    assert X.std() == pytest.approx(1, abs=0.01)
    assert mask_img.shape == (32, 32, 1)
    assert table.subject.is_unique
    assert table.label.nunique() == 8
    assert set(groups) == set(range(32))


def test_simulation_is_deterministic_for_a_seed():
    first, repeated, other = (simulate_study(20, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first[0], repeated[0])
    assert first[1].equals(repeated[1])
    assert not np.array_equal(first[3], other[3])


def test_more_groups_than_sites_raise_input_error():
    with pytest.raises(InputError, match="n_sites"):
        simulate_study(10, n_sites=8)
