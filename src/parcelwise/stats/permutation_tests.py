"""The two permutation tests against chance: by refitting, and on held-out outcomes alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelwise.datasets.samples import encode_outcome
from parcelwise.stats.inference import ScoreAggregator, encode_predictions
from parcelwise.stats.scores import compute_split_scores, get_primary_metric, get_split_keys

WHOLE_STUDY = ""
_UNIT_PREFIX = "unit_"
# With fewer test samples in a split, the held-out test has little power.
MIN_HELD_OUT_SAMPLES = 40

# Maps row indices of the samples table to their (n_permutations, n_rows) encoded outcomes.
type OutcomePermuter = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ChanceTest:
    """One model's test. The dictionaries have a key for each unit, and ``WHOLE_STUDY``.

    Attributes
    ----------
    min_p_values : the smallest that the permutations allow
    is_powered : whether each unit's test is sensitive enough for its result to be counted
    """

    name: str
    permutation_count: int
    p_values: dict[str, float]
    min_p_values: dict[str, float]
    is_powered: bool


def compute_p_value(observed: float, null: np.ndarray) -> float:
    """Ties and NaN count as exceedances, which is conservative."""
    return float(1 + len(null) - np.sum(null < observed - 1e-12)) / (1 + len(null))


def score_permutations(
    tested: pd.DataFrame, outcomes: np.ndarray, predicted: np.ndarray, has_observed: bool = False
) -> pd.DataFrame:
    """Return each permutation's primary score, for the study and for each unit.

    Duplicate permutations have the same ``arrangement``.

    Parameters
    ----------
    tested : the outcome, ``split`` and ``unit`` of each test sample, indexed by sample
    outcomes : (n_permutations, n_samples) array
    predicted : (n_permutations, len(tested)) array
    has_observed : whether the first row has the true outcomes. It becomes permutation -1.
    """
    aggregator = ScoreAggregator(tested)
    units = aggregator.score_units(outcomes[:, tested.index], predicted)
    scores = [unit.mean(axis=-1) for unit in units]
    arrangements = pd.factorize(pd.Series([row.tobytes() for row in outcomes]))[0]
    columns = {
        "permutation": np.arange(len(outcomes)) - has_observed,
        aggregator.metric: np.mean(scores, axis=0),
    }
    names = [_UNIT_PREFIX + unit for unit in aggregator.units if unit]
    by_unit = dict(zip(names, scores, strict=False))
    return pd.DataFrame(columns | {"arrangement": arrangements} | by_unit)


def run_refit_test(predictions: pd.DataFrame, null: pd.DataFrame) -> ChanceTest:
    """Compare one model's observed score with its table from `score_permutations`."""
    aggregator = ScoreAggregator(predictions)
    columns = {WHOLE_STUDY: aggregator.metric}
    columns |= {unit: _UNIT_PREFIX + unit for unit in aggregator.units if unit}
    if (is_observed := null["permutation"] < 0).any():
        name, observed, null = "refit_fixed_prior", null[is_observed].iloc[0], null[~is_observed]
    else:
        scores = [unit.mean() for unit in aggregator.score_units(*encode_predictions(predictions))]
        name = "refit"
        observed = pd.Series(dict(zip(columns.values(), [np.mean(scores), *scores], strict=False)))
    p_values = {
        unit: compute_p_value(observed[c], null[c].to_numpy()) for unit, c in columns.items()
    }
    min_p_values = {
        unit: compute_p_value(max(observed[c], null[c].max()), null[c].to_numpy())
        for unit, c in columns.items()
    }
    return ChanceTest(name, len(null), p_values, min_p_values, True)


def combine_p_values(p_values: Iterable[float]) -> float:
    """Return about twice the median, which is valid under any dependence (Rüger 1978)."""
    ordered = sorted(p_values)
    rank = (len(ordered) + 1) // 2
    return min(1.0, len(ordered) / rank * ordered[rank - 1])


def run_held_out_tests(
    predictions: pd.DataFrame, samples: pd.DataFrame, permute: OutcomePermuter
) -> dict[str, ChanceTest]:
    """Test each model by permuting each split's test outcomes against its fixed predictions.

    That test is exact for one split, in which units have separate models and outcomes.
    """
    metric, (y, classes) = get_primary_metric(predictions), encode_outcome(samples)
    p_values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    min_p_values: dict[str, list[float]] = defaultdict(list)
    permutation_count, sizes = 0, predictions.groupby(get_split_keys(predictions)).size()
    for _, split in predictions.groupby("split"):
        tested = np.unique(split["sample"])
        outcomes = np.vstack([y[tested], permute(tested)])
        permutation_count = len(outcomes) - 1
        is_unchanged = outcomes == y[tested]
        sample_units = (
            split.groupby("sample").first().get("unit", np.full(len(tested), WHOLE_STUDY))
        )
        units = pd.Series(tested).groupby(np.asarray(sample_units, object)).indices
        for unit, indices in (units | {WHOLE_STUDY: slice(None)}).items():
            min_p_values[str(unit)].append(is_unchanged[:, indices].all(axis=1).mean())
        for model, rows in split.sort_values("sample").groupby("model"):
            predicted = rows["predicted"].to_numpy()
            predicted = pd.Index(classes).get_indexer(predicted) if classes else predicted
            scores = {
                unit: compute_split_scores(metric, outcomes[:, indices], predicted[indices])[:, 0]
                for unit, indices in units.items()
            }
            scores[WHOLE_STUDY] = np.nansum(list(scores.values()), axis=0)
            for unit, values in scores.items():
                p_values[str(model)][str(unit)].append(compute_p_value(values[0], values[1:]))
    return {
        model: ChanceTest(
            "held_out",
            permutation_count,
            {unit: combine_p_values(values) for unit, values in units.items()},
            {unit: combine_p_values(values) for unit, values in min_p_values.items()},
            bool(sizes.median() >= MIN_HELD_OUT_SAMPLES),
        )
        for model, units in p_values.items()
    }


def run_chance_tests(
    predictions: pd.DataFrame,
    nulls: pd.DataFrame,
    samples: pd.DataFrame,
    permute: OutcomePermuter | None,
) -> dict[str, ChanceTest]:
    """Return the refit test of each model in ``nulls``, and the held-out test of the others."""
    tests = {
        str(model): run_refit_test(predictions[predictions["model"] == model], null)
        for model, null in (nulls.groupby("model") if len(nulls) else [])
    }
    others = predictions[~predictions["model"].isin(tests)]
    return tests | (run_held_out_tests(others, samples, permute) if permute else {})
