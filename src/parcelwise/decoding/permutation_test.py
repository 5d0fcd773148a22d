"""The permutation test: the full evaluation, including tuning, repeated on permuted outcomes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from tqdm import tqdm

from parcelwise.datasets.samples import get_outcome_column
from parcelwise.decoding.fitting import SplitFit
from parcelwise.decoding.null_outcomes import draw_null_outcomes


def predict_permutations(
    fits: Iterable[SplitFit], n_permutations: int, fixed_prior: bool = False
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Refit and predict under each permutation, and return the arguments of `score_permutations`.

    With ``fixed_prior``, the model learns no prior from the outcomes, which is much faster. Its
    score then differs from the study's, so the true outcomes precede the permuted ones.
    """
    test_tables, predicted, outcomes = [], [], np.empty(0)
    for fit in fits:
        samples = fit.dataset.samples
        if not outcomes.size:
            outcomes = draw_null_outcomes(fit.preprocessor, fit.design, n_permutations)
            outcomes = np.vstack([fit.y, outcomes]) if fixed_prior else outcomes
        rows = samples[[get_outcome_column(samples)]].iloc[fit.split.test]
        test_tables.append(rows.assign(split=fit.fold, unit=fit.split.unit))
        predicted.append(_predict_split(fit, outcomes[:, fit.split.train], fixed_prior))
    return pd.concat(test_tables), outcomes, np.hstack(predicted)


def _predict_split(fit: SplitFit, outcomes: np.ndarray, fixed_prior: bool) -> np.ndarray:
    X_train, X_test = fit.read_training_features(), fit.read_test_features()
    # A permutation can make a small training set's outcome constant; predict that constant.
    predicted = np.repeat(outcomes[:, :1], len(X_test), axis=1)
    is_varying = np.ptp(outcomes, axis=1) > 0
    estimator = fit.create_estimator()
    if fixed_prior or getattr(estimator, "permutes_whole_fit", False):
        predicted[is_varying] = estimator.predict_permuted(
            X_train, outcomes[is_varying], X_test, **fit.fit_arguments
        )
    else:
        for row in tqdm(np.flatnonzero(is_varying), "Permuting", delay=5):
            predicted[row] = fit.train(X_train, outcomes[row]).predict(X_test)
    return predicted
