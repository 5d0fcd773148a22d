import numpy as np
import pytest
from nibabel import Nifti1Image
from nilearn.regions import ReNA
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

from parcelwise.models.networks.feature_grouping import compute_rena_labels
from parcelwise.spaces.factory import create_line_space, load_space


def create_mask_img(mask):
    return Nifti1Image(mask.astype(np.int8), np.eye(4))


@pytest.mark.parametrize("round_count", [1, 2])
def test_complete_rounds_match_nilearn(round_count):
    mask_img = create_mask_img(np.ones((9, 8, 7)))
    X = np.random.default_rng(0).standard_normal((10, 9 * 8 * 7))
    expected = ReNA(mask_img, n_clusters=1, n_iter=round_count).fit(X).labels_
    labels = compute_rena_labels(X, load_space(mask_img).adjacency, expected.max() + 1)
    assert expected.max() > 0
    assert adjusted_rand_score(expected, labels) == 1


def test_the_last_round_keeps_the_shortest_edges():
    X = np.array([[0.0, 3, 10, 11, 20, 22]])
    assert list(compute_rena_labels(X, create_line_space(6).adjacency, 4)) == [0, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("requested", "expected"), [(200, 200), (40, 40), (1, 4)])
@pytest.mark.parametrize("scale", [1, 0], ids=["noise", "constant"])
def test_clusters_are_connected_in_a_mask_with_isolated_voxels(scale, requested, expected):
    mask = np.pad(np.ones((6, 6, 6), bool), 2)
    mask[0, 0, 0] = mask[0, 4, 4] = mask[4, 0, 4] = True
    X = scale * np.random.default_rng(0).standard_normal((20, mask.sum()), np.float32)
    volume = np.full(mask.shape, -1)
    volume[mask] = compute_rena_labels(X, load_space(create_mask_img(mask)).adjacency, requested)
    counts = [ndimage.label(volume == label)[1] for label in range(volume.max() + 1)]
    assert counts == [1] * expected
