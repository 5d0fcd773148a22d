"""Filling the background of a volume before spline interpolation."""

import numpy as np

# As in nilearn. A cubic spline assigns little weight to voxels further from the edge.
_LAYER_COUNT = 2


def extrapolate_background(volume: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return a finite float32 copy of ``volume`` that is continuous at the edge of ``is_valid``.

    Each layer of background voxels gets the mean of its valid face neighbours. The remaining
    background gets the mean of the last layer, so no step to 0 causes ringing in the valid voxels.
    """
    # A margin of one voxel lets neighbours be addressed by flat offsets.
    shape, interior = tuple(n + 2 for n in volume.shape), (slice(1, -1),) * 3
    padded = np.zeros(shape, np.float32, "F")
    padded_valid, padded_pending = np.zeros(shape, bool, "F"), np.zeros(shape, bool, "F")
    np.copyto(padded[interior], volume, where=is_valid)
    padded_valid[interior], padded_pending[interior] = is_valid, ~is_valid
    values, valid, pending = padded.ravel("F"), padded_valid.ravel("F"), padded_pending.ravel("F")
    strides = (1, shape[0], shape[0] * shape[1])

    fill_value = 0.0
    for _ in range(_LAYER_COUNT):
        neighbor_counts = np.zeros(len(valid), np.uint8)
        for stride in strides:
            neighbor_counts[stride:] += valid[:-stride].view(np.uint8)
            neighbor_counts[:-stride] += valid[stride:].view(np.uint8)
        layer = np.flatnonzero(pending & (neighbor_counts > 0))
        if not len(layer):
            break
        sums = sum(values.take(layer - stride) + values.take(layer + stride) for stride in strides)
        values[layer] = means = sums / neighbor_counts.take(layer)
        valid[layer], pending[layer] = True, False
        fill_value = means.mean()
    np.copyto(values, fill_value, where=pending)
    return np.asfortranarray(padded[interior])
