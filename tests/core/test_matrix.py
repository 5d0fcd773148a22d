import numpy as np
import pytest

from parcelwise.core.matrix import MatrixView, compute_affine_scores


@pytest.mark.parametrize("width", [1, 300, 9000])
@pytest.mark.parametrize("density", [0, 0.05, 0.9, 1])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_view_matches_fancy_indexing(width, density, is_shuffled):
    rng = np.random.default_rng(0)
    base, rows = rng.random((40, width + 5), np.float32), rng.integers(40, size=500)
    columns = 5 + np.flatnonzero(rng.random(width) < density)
    columns = rng.permutation(columns) if is_shuffled else columns
    view, expected = MatrixView(base, rows, columns), base[np.ix_(rows, columns)]
    assert np.array_equal(view[:], expected)
    coef = rng.normal(size=(2, len(columns)))
    assert compute_affine_scores(view, coef, np.ones(2)) == pytest.approx(expected @ coef.T + 1)
