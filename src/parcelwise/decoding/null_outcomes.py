"""A study's outcomes under the null hypothesis, for the tests that refit models."""

import numpy as np

from parcelwise.decoding.confounds import Confound, build_design_matrix
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.model_selection.splits import Design


def draw_null_outcomes(preprocessor: Preprocessor, design: Design, count: int) -> np.ndarray:
    """Return (count, n_samples) permuted outcomes, which are the same on every call."""
    samples = preprocessor.dataset.samples
    confounds = [
        Confound.fit(samples[name].astype(str), name in preprocessor.categorical)
        for name in preprocessor.confounds
    ]
    regressors = build_design_matrix(confounds, samples) if confounds else None
    is_series = preprocessor.standardize == "run"
    return permute_outcomes(samples, design, count, is_series, confounds=regressors)
