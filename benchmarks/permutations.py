"""The permutation test of `linear` against refitting for each permutation."""

import numpy as np
from inputs import create_brain_mask, iter_smooth_maps
from sklearn.model_selection import GroupShuffleSplit, permutation_test_score
from timing import Row, measure_time

from parcelwise.models.linear.linear import LinearClassifier

PERMUTATION_COUNT = 1000
TIMED_PERMUTATION_COUNT = 2


def draw_permutations(y, subjects):
    """Return the true labels, then those that `permutation_test_score` draws from seed 0."""
    rng = np.random.RandomState(0)
    Y = np.tile(y, (1 + PERMUTATION_COUNT, 1))
    for row in Y[1:]:
        for subject in np.unique(subjects):
            row[subjects == subject] = rng.permutation(y[subjects == subject])
    return Y


def iter_rows():
    maps = np.stack(list(iter_smooth_maps(create_brain_mask(212_445), 240)))
    y, subjects = np.arange(236) % 4, np.arange(236) // 4
    X = maps[4:] + 0.05 * maps[y]
    splits = list(GroupShuffleSplit(10, test_size=0.3, random_state=0).split(X, y, subjects))
    model = LinearClassifier()

    def score_by_refitting():
        score, null_scores, _ = permutation_test_score(
            model,
            X,
            y,
            groups=subjects,
            cv=splits,
            n_permutations=TIMED_PERMUTATION_COUNT,
            random_state=0,
            params={"groups": subjects},
        )
        return [score, *null_scores]

    def score_batched():
        Y = draw_permutations(y, subjects)
        is_correct = [
            model.predict_permuted(X[train], Y[:, train], X[test], subjects[train]) == Y[:, test]
            for train, test in splits
        ]
        return np.mean([split_is_correct.mean(axis=1) for split_is_correct in is_correct], axis=0)

    baseline_seconds, expected = measure_time(score_by_refitting)
    our_seconds, scores = measure_time(score_batched)
    np.testing.assert_allclose(scores[: 1 + TIMED_PERMUTATION_COUNT], expected, atol=1e-12)
    yield Row(
        "1,000 permutations of `linear`: 10 splits of 236 × 212,445",
        f"`permutation_test_score` ({1 + TIMED_PERMUTATION_COUNT} labellings timed, scaled up)",
        baseline_seconds * (1 + PERMUTATION_COUNT) / (1 + TIMED_PERMUTATION_COUNT),
        our_seconds,
        100,
        "identical accuracies",
    )
