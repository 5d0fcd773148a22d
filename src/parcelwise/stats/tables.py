"""Comparison of models over several studies, as in the papers' tables."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from parcelwise.stats.inference import Estimate, adjust_holm, estimate_model_scores
from parcelwise.stats.published import add_published_scores
from parcelwise.stats.scores import get_paper_metric


def _compute_rank_sum_p(first: Estimate, second: Estimate) -> float:
    if first.method == "groups":
        return np.nan
    samples = first.replicates, second.replicates
    return mannwhitneyu(*samples, alternative="greater", method="exact").pvalue


def build_model_table(
    studies: Iterable[tuple[str, pd.DataFrame, pd.DataFrame]],
    models: Sequence[str],
    reference: str | None,
    published: dict[str, dict[str, float]],
) -> pd.DataFrame:
    """Return a row for each study and model, given each study's name, predictions and fits.

    Against the ``reference`` model, ``p_rank_sum`` is the FGL paper's exact one-sided Wilcoxon
    rank-sum test, which assumes independent splits. ``p_paired`` is the two-sided test corrected
    for their overlap, and by Holm's method within the study.
    """
    tables = []
    for study, predictions, fits in studies:
        metric = get_paper_metric(predictions)
        selected = predictions[predictions["model"].isin(models)]
        estimates = estimate_model_scores(selected, fits, metric)
        names = [name for name in models if name in estimates]
        table = pd.DataFrame({"study": study, "model": names, "metric": metric})
        table["score"] = [estimates[name].value for name in names]
        table["sd"] = [estimates[name].sd for name in names]
        if reference in estimates and len(estimates) > 1:
            is_other = table["model"] != reference
            pairs = [(estimates[reference], estimates[name]) for name in names if name != reference]
            table.loc[is_other, "p_rank_sum"] = [_compute_rank_sum_p(*pair) for pair in pairs]
            p_values = np.array([(first - second).p_value for first, second in pairs])
            table.loc[is_other, "p_paired"] = adjust_holm(p_values)
        tables.append(add_published_scores(table, "score", table["model"].map(published[study])))
    order = pd.Index(models).get_indexer
    return pd.concat(tables).sort_values("model", key=order, kind="stable", ignore_index=True)
