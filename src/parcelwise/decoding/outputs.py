"""The columns that a classifier's scores add to a table of predictions."""

import numpy as np
from scipy.special import softmax


def compute_class_outputs(
    scores: np.ndarray, has_probabilities: bool = True
) -> dict[str, np.ndarray]:
    """Return the probabilities and decision values of (n_samples, n_classes) ``scores``.

    With two classes, a decision value is the difference between their scores.
    """
    outputs = {"probability": softmax(scores, axis=1).round(6)} if has_probabilities else {}
    decisions = scores - scores[:, ::-1] if scores.shape[1] == 2 else scores
    return outputs | {"decision": decisions.round(9)}
