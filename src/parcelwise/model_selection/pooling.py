"""When the predictions of all splits are pooled before they are scored."""

import numpy as np

# With fewer test samples, a single split's explained variance is too unstable to average.
_MIN_SAMPLES_FOR_VARIANCE = 5


def is_too_small_to_score(targets: np.ndarray) -> bool:
    """Whether a test set's own explained variance is undefined or unstable."""
    return bool(len(targets) < _MIN_SAMPLES_FOR_VARIANCE or np.ptp(targets) == 0)
