import numpy as np
import pandas as pd
import pytest
from helpers import MASK, simulate_study

from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.samples import encode_outcome
from parcelwise.decoding.associations import iter_correlation_blocks
from parcelwise.decoding.preprocessing import Preprocessor


def compute_correlations(samples, X, **options):
    preprocessor = Preprocessor(Dataset.from_space(samples, X, MASK), **options)
    outcomes = encode_outcome(samples)[0][None]
    blocks = iter_correlation_blocks(preprocessor, [np.arange(len(X))], "subject", outcomes)
    ((_, correlations),) = blocks
    return correlations.reshape(-1, MASK.n_features)


@pytest.mark.parametrize("classes", ["ab", "abc", None])
def test_the_statistic_is_the_partial_correlation_given_subjects_and_confounds(classes):
    samples, X = simulate_study(classes=tuple(classes or "ab"))
    X += 100 + 5 * samples["subject"].astype(int).to_numpy()[:, None]
    if classes:
        Y = pd.get_dummies(samples["label"]).to_numpy(float)[:, int(classes == "ab") :]
    else:
        Y = 1e6 + X[:, :1].astype(float)
        samples = samples.drop(columns="label").assign(target=Y)
    nuisance = np.column_stack([pd.get_dummies(samples["subject"]), samples["age"]]).astype(float)
    residuals = [a - nuisance @ np.linalg.lstsq(nuisance, a)[0] for a in (Y, X.astype(float))]
    expected = np.corrcoef(*residuals, rowvar=False)[: Y.shape[1], Y.shape[1] :]
    actual = compute_correlations(samples, X, confounds=["age"])
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_feature_that_is_constant_within_subjects_is_not_tested():
    samples, X = simulate_study()
    X[:, 0], X[:, 1] = 0.1, 0.1 + 0.7 * samples["subject"].astype(int)
    assert np.isnan(compute_correlations(samples, X)).any(axis=0).nonzero()[0].tolist() == [0, 1]
