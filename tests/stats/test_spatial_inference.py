import tracemalloc

import numpy as np
import pytest
from helpers import MASK
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from parcelwise.stats.spatial.clusters import build_cluster_table, compute_cluster_masses
from parcelwise.stats.spatial.corrections import Correction
from parcelwise.stats.spatial.null import NullDistribution, get_map_path
from parcelwise.stats.spatial.tfce import compute_tfce

ADJACENCY, COUNT = MASK.adjacency, MASK.n_features


def save_in_parts(scores, directory, **options):
    """Accumulate shuffled blocks of locations in three jobs, and merge their files."""
    paths = [directory / f"{index}.npz" for index in range(3)]
    order = np.random.default_rng(0).permutation(scores.shape[1])
    for path, part in zip(paths, np.array_split(order, 3), strict=True):
        null = NullDistribution.create(len(scores), map_path=get_map_path(path), **options)
        for block in np.array_split(part, 4):
            null.add_block(block, scores[:, block])
        null.save(path)
    return NullDistribution.load(paths)


def sum_over_clusters(values, is_member):
    labels, _ = ndimage.label(MASK.to_volume(is_member))
    labels = labels[MASK.voxels]
    return np.bincount(labels, values)[labels] * is_member


def test_the_maximum_statistic_counts_ties_despite_rounding(tmp_path):
    rng = np.random.default_rng(0)
    correct = rng.binomial(20, 0.5, (100, COUNT))
    correct[0, :3] = 20
    scores = correct / 20 * (1 + 1e-7 * rng.standard_normal(correct.shape))
    scores[:, 5] = np.nan
    maps = Correction("fdr").compute_maps(save_in_parts(scores, tmp_path), COUNT)
    assert all(np.isnan(values[5]) for values in maps.values())
    maps, correct = {k: np.delete(v, 5) for k, v in maps.items()}, np.delete(correct, 5, axis=1)
    np.testing.assert_allclose(maps["p_fwe"], (correct.max(1)[:, None] >= correct[0]).mean(0))
    np.testing.assert_allclose(maps["p_value"], (correct >= correct[0]).mean(0))
    np.testing.assert_allclose(maps["p_fdr"], stats.false_discovery_control(maps["p_value"]))
    assert maps["p_fwe"].min() == pytest.approx(0.01)


@given(st.integers(0, 1000))
def test_tfce_and_cluster_mass_equal_their_definitions(seed):
    heights = np.random.default_rng(seed).integers(-4, 6, COUNT).astype(np.float32)
    expected = sum(
        np.sqrt(sum_over_clusters(np.ones(COUNT), heights >= level))
        * (level**3 - (level - 1) ** 3)
        / 3
        for level in range(1, 6)
    )
    np.testing.assert_allclose(compute_tfce(heights, ADJACENCY), expected, atol=1e-9)
    masses = compute_cluster_masses(heights, ADJACENCY, 2)
    np.testing.assert_allclose(masses, sum_over_clusters(heights, heights > 2))


@pytest.mark.parametrize("method", ["cluster_mass", "tfce"])
@pytest.mark.parametrize("sign", [1, -1])
def test_cluster_corrections_find_a_weak_extended_effect(tmp_path, method, sign):
    scores = np.random.default_rng(0).standard_normal((100, COUNT))
    is_planted = MASK.indices[0] < 4
    scores[0] = np.where(is_planted, 2.8 * sign, scores[0].clip(-1, 1))
    null = save_in_parts(scores, tmp_path, is_two_sided=sign < 0)
    assert Correction().compute_maps(null, COUNT)["p_fwe"].min() > 0.05
    p_values = Correction(method, 0.05, 0.01).compute_maps(null, COUNT, ADJACENCY)["p_fwe"]
    assert (p_values[is_planted] == 0.01).all()
    assert (p_values[~is_planted] > 0.05).mean() > 0.9


def test_a_widespread_effect_does_not_raise_the_cluster_forming_threshold(tmp_path):
    scores = np.random.default_rng(0).standard_normal((50, COUNT))
    scores[0] += 20
    threshold = save_in_parts(scores, tmp_path).compute_map_quantile(0.99)
    assert threshold == pytest.approx(stats.norm.ppf(0.99), abs=0.1)


def test_memory_does_not_grow_with_locations_times_permutations(tmp_path):
    block = np.random.default_rng(0).random((1000, 100))
    null = NullDistribution.create(1000, map_path=tmp_path / "maps")
    tracemalloc.start()
    for start in range(0, 10_000, 100):
        null.add_block(np.arange(start, start + 100), block)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5 * block.nbytes


def test_the_cluster_table_has_peaks_sizes_and_names():
    x, y, z = MASK.indices
    scores = np.where((x < 3) & (y < 3), 0.6, 0) - np.where((x == 3) & (y == 1), 0.7, 0)
    scores[(x == 2) & (y == 2) & (z == 4)] = 0.9
    names = np.where(x == 2, "east", np.where(y == 1, "south", ""))
    p_values = np.where(scores != 0, 0.1 * (1 - abs(scores)), 1)
    table = build_cluster_table(MASK, scores, p_values, 0.05, names, is_signed=True)
    assert table["n_features"].tolist() == [24, 6]
    assert table.loc[0, [*"xyz", "score", "peak_region"]].tolist() == [9, -9, 0, 0.9, "east"]
    assert table["regions"].tolist() == ["east (50%), south (25%)", "south (100%)"]
    np.testing.assert_allclose(table["p"], [0.01, 0.03])
    empty = build_cluster_table(MASK, scores, p_values, 0.001, names)
    assert (len(empty), list(empty)) == (0, list(table))
