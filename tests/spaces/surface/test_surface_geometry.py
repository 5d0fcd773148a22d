import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from surface_helpers import (
    IS_CORTEX,
    RADIUS,
    VERTEX_COUNT,
    create_brain_models,
    create_sphere,
    simulate_maps,
    write_cifti,
    write_gifti,
    write_maps,
    write_mesh,
)

import parcelwise as pw
from parcelwise.datasets.sources.components import load_tree_space
from parcelwise.parcellation.resting_state import reduce_scans
from parcelwise.spaces.factory import MapFiles, derive_space


@pytest.fixture(scope="module")
def sphere(tmp_path_factory):
    """A fine left hemisphere, and the great-circle distances between its vertices."""
    directory = tmp_path_factory.mktemp("sphere")
    space = derive_space(
        write_gifti(directory / "a.gii", np.ones(2000)), write_mesh(directory, 2000)
    )
    directions = create_sphere(2000)[0] / RADIUS
    return space, RADIUS * np.arccos(np.clip(directions @ directions.T, -1, 1))


def load_smoothed(space, source, fwhm):
    X = np.empty((1, space.n_features), np.float32)
    space.load_samples(X, MapFiles([source]), missing_value=np.nan, fwhm=fwhm)
    return X[0]


def test_neighborhoods_are_geodesic_discs(sphere):
    space, distances = sphere
    is_neighbor = space.find_neighborhoods(30).toarray()
    # A Euclidean sphere would reach an arc of 34 mm, and paths along edges only one of 25 mm.
    assert distances[is_neighbor].max() < 30.1
    assert distances[~is_neighbor].min() > 28.4


@pytest.mark.parametrize("fwhm", [4, 12])
def test_smoothing_an_impulse_gives_a_geodesic_gaussian(sphere, fwhm):
    space, distances = sphere
    X = np.eye(1, 2000, 1000, np.float32)
    space.smooth(X, fwhm)
    expected = 0.5 ** ((2 * distances[1000] / fwhm) ** 2)
    assert np.abs(X[0] - expected / expected.sum()).sum() < 0.06


def test_smoothing_ignores_missing_values_and_the_mask(tmp_path):
    values = np.where(IS_CORTEX, np.repeat([3.0, 5], VERTEX_COUNT), 0)
    paths = write_maps(tmp_path, "a", values, "gifti")
    space = derive_space(paths, write_mesh(tmp_path))
    values[100] = np.nan
    smoothed = load_smoothed(space, write_maps(tmp_path, "b", values, "gifti")[0], 15)
    np.testing.assert_allclose(smoothed, values[IS_CORTEX], rtol=1e-5)
    path = write_maps(tmp_path, "c", simulate_maps(1), "gifti")[0]
    region = space.select_features(np.arange(50, 60))
    np.testing.assert_allclose(
        load_smoothed(region, path, 8), load_smoothed(space, path, 8)[50:60], rtol=1e-5
    )


def test_subcortex_has_euclidean_neighbors_and_is_smoothed_within_structures(tmp_path):
    axis = create_brain_models(has_subcortex=True)
    values = np.unique(axis.name, return_inverse=True)[1] + 1
    path = write_cifti(tmp_path / "a.dscalar.nii", values, axis)
    space, is_voxel = derive_space(path, write_mesh(tmp_path)), axis.volume_mask
    np.testing.assert_array_equal(space.coordinates[is_voxel], axis.voxel[is_voxel] * [-2, 2, 2])
    distances = cdist(space.coordinates[is_voxel], space.coordinates)
    neighborhoods = space.find_neighborhoods(4).toarray()
    np.testing.assert_array_equal(neighborhoods[is_voxel], (distances <= 4) & is_voxel)
    np.testing.assert_array_equal(space.adjacency.toarray()[is_voxel], (distances == 2) & is_voxel)
    assert neighborhoods.diagonal().all()
    np.testing.assert_allclose(load_smoothed(space, path, 6), values, rtol=1e-5)


def test_ward_merges_on_a_mesh_match_scikit_learn(sphere, tmp_path):
    X, faces = np.random.default_rng(0).normal(size=(5, 2000)), create_sphere(2000)[1]
    graph = np.zeros((2000, 2000), bool)
    graph[faces, np.roll(faces, 1, axis=1)] = True
    pw.ward_tree(X, sphere[0]).save(tmp_path / "tree.npz")
    tree = pw.WardTree.load(tmp_path / "tree.npz")
    np.testing.assert_array_equal(tree.children, cluster.ward_tree(X.T, connectivity=graph)[0])
    np.testing.assert_array_equal(tree.space.coordinates, sphere[0].coordinates)


@pytest.mark.parametrize("file_format", ["gifti", "cifti"])
def test_resting_state_tree_recovers_planted_networks(tmp_path, file_format):
    networks, rng = np.repeat(np.arange(4), VERTEX_COUNT // 2), np.random.default_rng(0)
    scans = [
        str(path)
        for seed in range(2)
        for values in [simulate_maps(20, seed) + 3 * rng.normal(size=(20, 4))[:, networks]]
        for path in write_maps(tmp_path, f"rest{seed}", values * IS_CORTEX, file_format)
    ]
    space = load_tree_space(None, None, write_mesh(tmp_path), scans)
    components = reduce_scans(scans, space, step=1, fwhm=2, n_components=100)
    assert len(components) <= 40
    np.testing.assert_array_equal(pw.ward_tree(components, space).cut(4), networks[IS_CORTEX])
