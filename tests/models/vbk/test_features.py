import numpy as np
import pytest

from parcelwise.models.vbk import features


@pytest.mark.parametrize("block_bytes", [1, 5000, 2**26])
def test_features_are_scaled_voxels_and_parcel_means_for_any_block_size(block_bytes, monkeypatch):
    monkeypatch.setattr(features, "BLOCK_BYTES", block_bytes)
    X, labels = np.random.default_rng(0).normal(3, 2, (4, 30)), np.arange(30) // 10
    constant = [0, 7, 8, 9, 29]
    X[:, constant] = 5
    varying, varying_labels = np.delete(X, constant, axis=1), np.delete(labels, constant)
    voxels = ((varying - varying.mean(axis=0)) / varying.std(axis=0)).T
    means = [voxels[varying_labels == parcel].mean(axis=0) for parcel in range(3)]
    actual = features.FeatureMap(X, [labels], standardize=True).transform(X)
    assert actual == pytest.approx(np.vstack([voxels, means]))
