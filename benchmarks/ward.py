"""The speed of `ward_tree` in a volume and on a surface, compared with scikit-learn."""

from dataclasses import replace

import numpy as np
from inputs import create_brain_mask, iter_smooth_maps
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy.spatial import ConvexHull
from sklearn.cluster import ward_tree
from sklearn.feature_extraction.image import grid_to_graph
from timing import Row, measure_time

import parcelwise as pw
from parcelwise.spaces.factory import load_space


def compare_trees(description, X, graph, get_mask, target):
    baseline_seconds, (expected_children, *_) = measure_time(
        lambda: ward_tree(X.T, connectivity=graph)
    )
    seconds, tree = measure_time(lambda: pw.ward_tree(X, get_mask()), repeats=3)
    np.testing.assert_array_equal(tree.children, expected_children)
    baseline = "`sklearn.cluster.ward_tree`"
    return Row(description, baseline, baseline_seconds, seconds, target, "identical merges")


def compare_volume():
    mask_img = create_brain_mask(235_000)
    is_inside = np.asarray(mask_img.dataobj) > 0
    X = np.stack(list(iter_smooth_maps(mask_img, 100)))
    graph = grid_to_graph(*is_inside.shape, mask=is_inside)
    return compare_trees("Ward tree: 235,000 voxels, 100 features", X, graph, lambda: mask_img, 15)


def compare_surface(vertex_count=32_492):
    """Cluster one sphere of the size of an HCP hemisphere: scikit-learn would join two."""
    index = np.arange(vertex_count)
    height, angle = 1 - (2 * index + 1) / vertex_count, index * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    points = 90 * np.column_stack([height, ring * np.cos(angle), ring * np.sin(angle)])
    mesh = InMemoryMesh(points, ConvexHull(points).simplices)
    space = load_space(SurfaceImage({"left": mesh}, {"left": np.ones(vertex_count)}))
    X = np.random.default_rng(0).standard_normal((100, vertex_count), np.float32)
    space.smooth(X, 6)
    description = f"Ward tree on a surface: {vertex_count:,} vertices, 100 features"
    # A copy of the space has no cached adjacency.
    return compare_trees(description, X, space.adjacency, lambda: replace(space), 20)


def iter_rows():
    yield compare_volume()
    yield compare_surface()
