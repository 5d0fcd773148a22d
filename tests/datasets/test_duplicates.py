import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from parcelwise.core.errors import InputError
from parcelwise.datasets import duplicates
from parcelwise.datasets.duplicates import find_near_copies
from parcelwise.datasets.quality_checks import check_maps

SHAPE = (14, 14, 10)


def make_noise(count, sigma=0, seed=0):
    noise = np.random.default_rng(seed).standard_normal((count, *SHAPE))
    maps = ndimage.gaussian_filter(noise, (0, sigma, sigma, sigma)).reshape(count, -1)
    return (maps / maps.std()).astype(np.float32)


def make_bold(count, seed=0):
    """Autocorrelated volumes on one anatomy, two of which have the same large motion artefact."""
    X = make_noise(count, seed=seed)
    for row in range(1, count):
        X[row] += 0.95 * X[row - 1]
    X[10:12] += 30 * make_noise(1, seed=seed + 1)
    return X + 1000 + 300 * make_noise(1, 1, seed + 2)


def make_lesions(count, sigma=0, seed=0):
    rng = np.random.default_rng(seed)
    centres, radii = rng.uniform(2, 10, (count, 1, 3)), rng.uniform(1.5, 5, (count, 1))
    distances = np.linalg.norm(np.argwhere(np.ones(SHAPE)) - centres, axis=-1)
    maps = np.exp(-((distances / radii) ** 2)) if sigma else distances < radii
    return maps.astype(np.float32)


def make_low_rank(count, rank, noise, seed=0):
    loadings = np.random.default_rng(seed).standard_normal((count, rank), np.float32)
    return loadings @ make_noise(rank, seed=seed + 1) + noise * make_noise(count, seed=seed + 2)


def shift_map(values):
    return ndimage.shift(values.reshape(SHAPE), 0.15, order=1, mode="nearest").ravel()


ALTERATIONS = {
    "two decimals": lambda values: values.round(2),
    "integers": np.rint,
    "rescaled": lambda values: 37 * values + 5,
    "int16": lambda values: (values / np.abs(values).max() * 32767).astype(np.int16),
    "resampled": shift_map,
}


@pytest.mark.parametrize("sigma", [0, 1])
@pytest.mark.parametrize("name", ALTERATIONS)
@pytest.mark.parametrize("maps_per_subject", [1, 20])
def test_an_altered_copy_is_detected(name, sigma, maps_per_subject):
    X = make_noise(40, sigma) + make_noise(1, 2, seed=1)
    X[17] = ALTERATIONS[name](X[3])
    assert find_near_copies(X, np.arange(40) // maps_per_subject) == [(17, 3)]


def test_a_copy_is_detected_under_a_mask_that_is_mostly_background():
    X = make_noise(40)
    X[:, 600:] = 0
    X[17] = X[3].round()
    assert find_near_copies(X, np.arange(40)) == [(17, 3)]


def test_a_resampled_copy_is_detected_among_maps_with_subject_effects():
    X = make_noise(40, 1) + 4 * make_noise(10, 1, seed=1).repeat(4, axis=0)
    X[17] = shift_map(X[3])
    assert find_near_copies(X, np.arange(40) // 4) == [(17, 3)]


def test_copies_are_detected_when_every_map_has_two():
    X = make_noise(10)
    pairs = find_near_copies(np.vstack([X, X.round(2), 2 * X]), np.arange(30))
    assert {(row, row % 10) for row in range(10, 30)} <= set(pairs)
    assert all(row % 10 == earlier % 10 for row, earlier in pairs)


def test_a_copy_among_raw_bold_volumes_or_thresholded_maps_is_detected():
    bold, thresholded = make_bold(60), make_noise(60)
    thresholded[np.abs(thresholded) < 2] = 0
    for X in (bold, thresholded):
        X[50] = X[30].round(1)
        assert find_near_copies(X, np.zeros(60)) == [(50, 30)]


def test_copies_are_detected_by_hashing_in_a_large_study(monkeypatch):
    monkeypatch.setattr(duplicates, "_BUCKET_SIZE", 32)
    X = make_noise(600)
    X[-20:] = X[:20].round(1)
    assert find_near_copies(X, np.arange(600)) == [(580 + row, row) for row in range(20)]


DISTINCT_MAPS = {
    "raw BOLD": lambda seed: (make_bold(100, seed), np.zeros(100)),
    "subject anatomy": lambda seed: (
        make_noise(20, seed=seed) + 100 * make_noise(10, seed=seed + 1).repeat(2, axis=0),
        np.arange(20) // 2,
    ),
    "low-noise classes": lambda seed: (
        make_noise(8, seed=seed) + 10 * make_noise(4, seed=seed + 1).repeat(2, axis=0),
        np.arange(8) % 2,
    ),
    "smooth": lambda seed: (make_noise(100, 6, seed), np.arange(100)),
    "rank 1": lambda seed: (make_low_rank(100, 1, 0, seed), np.arange(100)),
    "rank 2": lambda seed: (make_low_rank(100, 2, 0, seed), np.arange(100)),
    "rank 3 with noise": lambda seed: (make_low_rank(100, 3, 0.01, seed), np.arange(100)),
    "few maps of rank 3": lambda seed: (make_low_rank(12, 3, 0.01, seed), np.arange(12)),
    "small region": lambda seed: (make_noise(100, 2, seed)[:, :20], np.arange(100)),
    "lesions": lambda seed: (make_lesions(60, 0, seed), np.arange(60)),
    "smoothed lesions": lambda seed: (make_lesions(60, 1, seed), np.arange(60)),
}


@pytest.mark.parametrize("name", DISTINCT_MAPS)
def test_similar_maps_are_not_reported_as_copies(name):
    for seed in range(5):
        assert find_near_copies(*DISTINCT_MAPS[name](seed)) == []


def test_the_error_names_both_rows():
    X = make_noise(12)
    X[7] = X[2].round(1)
    X[:, :5] = np.nan
    names = [str(row) for row in range(12)]
    samples = pd.DataFrame({"source_row": names, "path": "a.nii", "subject": names, "label": "a"})
    with pytest.raises(InputError, match=r"7: a.nii is a rounded.* copy of 2: a.nii"):
        check_maps(X, samples, False)


def test_reliable_rescans_of_a_subject_are_not_copies():
    rng = np.random.default_rng(0)
    subjects = np.r_[np.arange(60), np.arange(15)]
    X = rng.normal(size=(60, 2000))[subjects] + 0.1 * rng.normal(size=(75, 2000))
    assert find_near_copies(X.astype(np.float32), subjects) == []
    assert len(find_near_copies(X.astype(np.float32), np.arange(75))) > 0
