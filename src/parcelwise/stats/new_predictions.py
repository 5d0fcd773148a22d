"""Scoring the predictions of a saved model or a weight map."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.model_selection.splits import Design
from parcelwise.stats.permutation_tests import run_held_out_tests
from parcelwise.stats.summary import summarise_scores

_PERMUTATION_COUNT, _ALPHA = 1000, 0.05
_DESIGN = Design("holdout", "subject", None, 0, None, 0, None)


def score_predictions(predictions: pd.DataFrame, positive_class: str | None = None) -> pd.Series:
    """Return the scores of `summary.tsv` for a table from `predict` with a `label` or `target`.

    Training maps, and rows without an outcome, are left out. A weight map has no threshold or
    scale, so it gets only the scores that need none. Outcomes are permuted as in a study, given the
    columns ``subject``, ``run``, ``path`` and ``volume``.
    """
    outcome = get_outcome_column(predictions)
    positive_class = positive_class or predictions.attrs.get("positive_class")
    if "in_training" in predictions:
        predictions = predictions[~predictions["in_training"]]
        if predictions.empty:
            raise InputError("The model was trained on these maps. See the study's summary.tsv.")
    if outcome not in predictions or predictions[outcome].replace("", None).nunique() < 2:
        raise InputError("Scores need a table whose `label` or `target` has two or more values.")
    table = predictions[predictions[outcome].notna() & (predictions[outcome] != "")]
    table = table.reset_index(drop=True)
    samples = _build_samples_table(table)
    subjects = table.get("subject", table.index).astype(str)
    table = table.assign(model="", split=0, sample=table.index, subject=subjects, group=subjects)
    is_weight_map = "decision" in table
    if outcome == "label":
        table = _add_class_columns(table, positive_class) if is_weight_map else table
        classes = [c.removeprefix("decision_") for c in table if c.startswith("decision_")]
        if unknown := sort_naturally(set(table["label"]) - set(classes)):
            raise InputError(
                f"The label '{unknown[0]}' is none of the model's classes: {', '.join(classes)}. "
                "Rename it, or remove its rows."
            )
        table = table.assign(
            **{n: table.get(n, np.nan) for n in (f"probability_{c}" for c in classes)}
        )
    elif is_weight_map:
        table["predicted"] = table["decision"]
    is_series = "run" in samples and predictions.attrs.get("is_series", False)
    permute = partial(permute_outcomes, samples, _DESIGN, _PERMUTATION_COUNT, is_series)
    tests = run_held_out_tests(table, samples, permute)
    fits = pd.DataFrame({"n_train": [np.inf]})
    row = summarise_scores(table, fits, tests, positive_class).iloc[0]
    row["n_maps"] = len(table)
    if row["min_p_value"] > _ALPHA:
        warnings.warn(
            f"The p-value cannot be below {row['min_p_value']:.2g}, since the outcomes have few "
            "permutations. The volumes of a 4-D file are permuted as a time series: if they are "
            "independent maps, add a `subject` column.",
            stacklevel=2,
        )
    if is_weight_map:
        pattern = "^(roc_auc|forced_choice|positive_class|correlation|n_maps)"
        return row.filter(regex=pattern + "|^p_value" * (outcome == "target")).rename(None)
    return row.drop(["model", "n_fits", "min_p_value"]).dropna().rename(None)


def _build_samples_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that `permute_outcomes` needs. Without ``subject``, there is one block."""
    keys = predictions.reindex(columns=["subject", "path"]).join(predictions.filter(["run"]))
    return predictions.assign(**keys.astype(str).fillna("").rename(columns={"path": "source_file"}))


def _add_class_columns(table: pd.DataFrame, positive_class: str | None) -> pd.DataFrame:
    classes = sort_naturally(table["label"])
    if len(classes) != 2:
        raise InputError(f"A weight map separates two classes, but the table has {len(classes)}.")
    negative, positive = classes[::-1] if positive_class == classes[0] else classes
    values = {f"decision_{negative}": -table["decision"], f"decision_{positive}": table["decision"]}
    return table.assign(predicted=np.where(table["decision"] > 0, positive, negative), **values)
