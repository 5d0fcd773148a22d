from dataclasses import dataclass

import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from parcelwise.models.linear import devices, priors, voxels

SHAPE = (10, 10, 5)


@dataclass
class Study:
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    mask_img: nib.Nifti1Image


def _make_study(signal="smooth", strength=0.3, n_classes=3, n_subjects=20, seed=0):
    """One map per subject and class, with smooth noise, and about 600 test maps."""
    rng = np.random.default_rng(seed)

    def draw_random_fields(count, sigma):
        values = gaussian_filter(rng.normal(size=(count, *SHAPE)), (0, *[sigma] * 3), mode="wrap")
        return values.reshape(count, -1) / values.std()

    effects = draw_random_fields(n_classes, 1.5 if signal == "smooth" else 0)
    if signal == "sparse":
        effects *= rng.permutation(effects.shape[1]) < 8
    total_subject_count = n_subjects + 600 // n_classes
    y, groups = (
        np.tile(np.arange(n_classes), total_subject_count),
        np.repeat(np.arange(total_subject_count), n_classes),
    )
    X = (
        strength * effects[y] / effects.std()
        + 0.5 * draw_random_fields(total_subject_count, 1)[groups]
    )
    X = (X + draw_random_fields(len(y), 0) + draw_random_fields(len(y), 1.5)).astype(np.float32)
    is_train = groups < n_subjects
    mask_img = nib.Nifti1Image(np.ones(SHAPE, np.uint8), np.eye(4))
    return Study(X[is_train], y[is_train], groups[is_train], X[~is_train], y[~is_train], mask_img)


@pytest.fixture(scope="session")
def make_study():
    return _make_study


@pytest.fixture
def force_streaming(monkeypatch):
    """Use the streaming, iterative code path even for a small study."""
    monkeypatch.setattr(priors, "MAX_EXACT_SAMPLES", 0)
    monkeypatch.setattr(devices, "_MAX_RESIDENT_CPU_BYTES", 0)
    monkeypatch.setattr(devices, "_GPU_MEMORY_FRACTION", 0)
    monkeypatch.setattr(voxels, "_CPU_BLOCK_BYTES", 1)
    monkeypatch.setattr(voxels, "_GPU_BLOCK_BYTES", 1)
    monkeypatch.setattr(voxels, "_MIN_BLOCK_WIDTH", 128)
