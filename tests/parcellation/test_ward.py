import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score

import parcelwise as pw
from parcelwise.parcellation.levels import resolve_levels
from parcelwise.parcellation.parcels import compute_ward_parcels
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.volume.grid import Orientation


class RingSpace(FeatureSpace):
    """A cycle graph on a circle, whose features are numbered in random order."""

    n_features = 60
    ring_indices = np.random.default_rng(0).permutation(n_features)
    angles = 2 * np.pi * ring_indices / n_features
    coordinates = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(n_features)])
    adjacency = sparse.csr_array(
        np.isin(np.abs(ring_indices[:, None] - ring_indices), [1, n_features - 1])
    )
    # Clustering must not use the I/O methods.
    resolution = select_features = fill_holes = to_arrays = to_img = map_suffix = None
    load_samples = check_scans = load_scan = load_labels = save_map = load_map = None
    find_neighborhoods = None


def create_image(volume):
    return nib.Nifti1Image(volume.astype(np.int16), np.eye(4))


def build_random_tree(is_inside, seed=0):
    X = np.random.default_rng(seed).standard_normal((5, is_inside.sum()))
    return pw.ward_tree(X, create_image(is_inside))


def is_nested(fine, coarse):
    return len(set(zip(fine, coarse, strict=True))) == len(set(fine))


def is_connected(labels, is_inside):
    volume = np.full(is_inside.shape, -1)
    volume[is_inside] = labels
    return all(ndimage.label(volume == label)[1] == 1 for label in set(labels))


@pytest.mark.parametrize("shape", [(9, 8, 7), (30, 20, 1), (50, 1, 1)])
@pytest.mark.parametrize("map_count", [1, 40])
@pytest.mark.parametrize("constant_count", [0, 12], ids=["distinct", "ties"])
def test_merges_and_cuts_match_scikit_learn(shape, map_count, constant_count):
    X = np.random.default_rng(0).standard_normal((map_count, np.prod(shape)))
    X[:, :constant_count] = 0
    tree = pw.ward_tree(X, create_image(np.ones(shape)))
    reference = cluster.AgglomerativeClustering(
        17, connectivity=grid_to_graph(*shape), compute_full_tree=True
    ).fit(X.T)
    np.testing.assert_array_equal(tree.children, reference.children_)
    assert adjusted_rand_score(tree.cut(17), reference.labels_) == 1


def test_tree_and_parcels_on_a_non_grid_space_match_scikit_learn():
    space = RingSpace()
    X = np.random.default_rng(1).normal(3, np.linspace(1, 5, 60), (8, 60))
    expected_children, *_ = cluster.ward_tree(X.T, connectivity=space.adjacency)
    np.testing.assert_array_equal(pw.ward_tree(X, space).children, expected_children)
    standardized = (X - X.mean(axis=0)) / X.std(axis=0)
    for n_parcels, labels in zip([12, 4], compute_ward_parcels(X, space, [4, 12]), strict=True):
        reference = cluster.AgglomerativeClustering(n_parcels, connectivity=space.adjacency)
        assert adjusted_rand_score(labels, reference.fit_predict(standardized.T)) == 1


@given(seed=st.integers(0, 10**6), density=st.floats(0.1, 0.9), use_cuts=st.booleans())
def test_cuts_are_exact_nested_and_connected_where_possible(seed, density, use_cuts):
    rng = np.random.default_rng(seed)
    is_inside = rng.random((6, 6, 5)) < density
    tree = build_random_tree(is_inside, seed)
    assert tree.n_components == ndimage.label(is_inside)[1]
    levels = sorted(rng.integers(1, min(30, is_inside.sum()) + 1, 4), reverse=True)
    cuts = tree.cuts(levels) if use_cuts else [tree.cut(level) for level in levels]
    for level, labels in zip(levels, cuts, strict=True):
        assert sorted(set(labels)) == list(range(level))
        assert level < tree.n_components or is_connected(labels, is_inside)
    assert all(map(is_nested, cuts[:-1], cuts[1:], strict=True))


def test_small_components_merge_with_the_nearest_parcel_and_the_largest_is_subdivided():
    is_inside = np.zeros((20, 20, 8), bool)
    is_inside[:, :, :5] = True
    is_inside[::4, ::4, 6] = True
    volume = np.zeros(is_inside.shape, int)
    volume[is_inside] = build_random_tree(is_inside).cuts([200, 8])[1]
    np.testing.assert_array_equal(volume[::4, ::4, 6], volume[::4, ::4, 4])
    assert len(np.unique(volume[:, :, :5])) == 8


def test_too_many_parcels_raise_an_error_with_both_counts():
    with pytest.raises(pw.InputError, match="27 voxels into 28 parcels"):
        build_random_tree(np.ones((3, 3, 3), bool)).cut(28)


def test_default_levels_are_scaled_down_for_a_small_space():
    assert resolve_levels(None, 60_000) == [1024, 256, 32]
    assert resolve_levels(None, 512) == [128, 32, 4]


def test_saved_tree_has_the_same_cuts_and_corruption_is_detected(tmp_path):
    tree = build_random_tree(np.random.default_rng(0).random((8, 8, 8)) < 0.5)
    path = tmp_path / "tree.npz"
    tree.save(path)
    np.testing.assert_array_equal(pw.WardTree.load(path).cut(5), tree.cut(5))
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    with pytest.raises(pw.InputError, match="corrupt"):
        pw.WardTree.load(path)


def test_subsampling_and_projection_preserve_the_regions():
    rng = np.random.default_rng(0)
    regions = np.repeat(np.arange(5), [10, 30, 5, 25, 20])
    X = rng.standard_normal((2500, 5))[:, regions] + rng.standard_normal((2500, 90))
    assert adjusted_rand_score(compute_ward_parcels(X, None, [5])[0], regions) == 1


def test_tree_stores_its_orientation_and_format_1_uses_its_affine(tmp_path):
    path = tmp_path / "tree.npz"
    unoriented_mask = nib.Nifti1Image(np.ones((4, 5, 6), np.uint8), None)
    tree = pw.ward_tree(np.random.default_rng(0).standard_normal((1, 120)), unoriented_mask)
    tree.save(path)
    assert pw.WardTree.load(path).space.grid.orientation == Orientation.MISSING
    arrays = dict(np.load(path), format_version=1)
    del arrays["orientation"]
    np.savez(path, **arrays)
    migrated = pw.WardTree.load(path)
    assert migrated.space.grid.is_oriented
    np.testing.assert_array_equal(migrated.cut(5), tree.cut(5))
