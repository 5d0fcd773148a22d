"""The sentences of the Methods on scores, intervals and tests."""

from collections.abc import Callable, Iterator

from parcelwise.report.formats import format_count, join_words
from parcelwise.report.results import StudyResults
from parcelwise.stats.inference import ScoreAggregator

_INTERVAL_NAMES = {
    "t": "the t interval",
    "wilson": "Wilson's interval",
    "t+wilson": "one bound from each",
}


def describe_statistics(results: StudyResults, cite: Callable[..., str]) -> Iterator[str]:
    is_pooled = _are_splits_pooled(results)
    yield _describe_score(results, is_pooled)
    yield from _describe_intervals(results, is_pooled, cite)
    yield from _describe_secondary_scores(results)
    if len(results.settings.main_models) > 1:
        yield (
            "Models were compared by two-sided paired t-tests with the variance estimate of the t "
            "interval, and Holm's correction."
        )
    yield from _describe_tests(results, cite)


def _are_splits_pooled(results: StudyResults) -> bool:
    if results.has_classes or results.split_count == 1:
        return False
    predictions = results.read_table("predictions")
    rows = predictions[predictions["model"] == predictions["model"][0]]
    return all(len(starts) == 1 for _, starts in ScoreAggregator(rows).units.values())


def _describe_score(results: StudyResults, is_pooled: bool) -> str:
    if results.has_classes:
        score = "balanced accuracy: each class's recall, averaged over "
        score += "the splits that tested it and then over " * (results.split_count > 1) + "classes"
    else:
        score = "explained variance, 1 − var(errors) / var(target)"
        if results.split_count > 1:
            score += (
                ", of all splits' pooled predictions" if is_pooled else ", averaged over splits"
            )
    within = results.settings.within
    return f"The score was {score}{f', and then over {within}s' * bool(within)}."


def _describe_intervals(
    results: StudyResults, is_pooled: bool, cite: Callable[..., str]
) -> Iterator[str]:
    summary, group = results.summary, results.group_name
    if summary["low"].isna().all():
        yield f"One test {group} gave no confidence interval."
        return
    # References are numbered in the order of the text.
    wilson = cite("wilson") if results.has_classes else ""
    match summary["interval_over"].iloc[0]:
        case "units":
            basis = f"over {results.settings.within}s"
        case "splits":
            basis = (
                "over splits, whose variance was multiplied by 1 / splits + test maps / training "
                f"maps to correct for their overlap{cite('overlap')}, and whose degrees of freedom "
                f"were one fewer than the splits or the tested {group}s, whichever were fewer"
            )
        case _:
            basis = f"from the jackknife over test {group}s (in at most 50 blocks)"
            basis += (
                ", whose variance was multiplied by 1 + blocks / (blocks − 1) to correct for the "
                "overlap between splits"
            ) * is_pooled
    if not results.has_classes:
        yield f"The 95% confidence interval was a t interval {basis}, limited to at most 1."
        return
    yield (
        "Each bound of the 95% confidence interval was the wider of two, within 0 to 100%: that of "
        f"Wilson's interval{wilson} for K² / Σ(1/n) trials, given K classes with n "
        f"distinct test maps each, and that of a t interval {basis}."
    )
    if results.settings.standardize == "subject":
        yield "Because of the centring, the trials were multiplied by 1 − subjects / test maps."
    outcomes = [
        f"{_INTERVAL_NAMES[str(method)]} for {join_words(rows['model'])}"
        for method, rows in summary.groupby("interval_method", sort=False)
    ]
    yield f"This gave {'; '.join(outcomes)}."


def _describe_secondary_scores(results: StudyResults) -> Iterator[str]:
    if "roc_auc" not in results.summary:
        return
    classes = "" if results.contrast else ", for each class against the others,"
    yield (
        f"The area under the ROC curve was computed{classes} in each split that tested two or more "
        "classes, and averaged; if most splits had under two test maps per class, they were "
        "pooled, for linear models as distances from the decision boundary."
    )
    trials = ["three quarters as many for the area"]
    if results.contrast:
        yield "Sensitivity was the recall of {}, and specificity that of {}.".format(
            *results.contrast
        )
        trials.append("the class's test maps for sensitivity and specificity")
    if "forced_choice" in results.summary:
        yield (
            "Forced-choice accuracy was the proportion of a subject's pairs of test maps of "
            "different classes that the model ranked correctly, averaged over subjects."
        )
        trials.append("the disjoint pairs for forced choice")
    counting = f", with trials counted as {join_words(trials)}"
    yield f"Such scores' intervals were computed as for balanced accuracy{counting}."


def _describe_tests(results: StudyResults, cite: Callable[..., str]) -> Iterator[str]:
    summary, within = results.summary, results.settings.within
    tested = summary[summary["n_permutations"] > 0]
    for test, rows in tested.groupby("test", sort=False):
        models = join_words(rows["model"])
        permutations = format_count(rows["n_permutations"].iloc[0], "permutation")
        if test != "held_out":
            fixed_prior = (
                ", with its spatial prior fixed at the form that does not depend on the outcomes; "
                "that model's score on the true outcomes was the test statistic"
            ) * (test == "refit_fixed_prior")
            yield (
                f"To test {models} against chance, the whole evaluation, tuning included, was "
                f"repeated on {permutations} of the outcomes{fixed_prior}."
            )
            continue
        yield (
            f"To test {models} against chance, each fitted model was held fixed, and its "
            f"predictions were scored against {permutations} of the test outcomes."
        )
        if (count := results.split_count) > 1:
            rank = (count + 1) // 2
            yield (
                f"The splits' p-values were combined as {count / rank:.3g} times the "
                f"{'lower ' * (count % 2 == 0)}median, which is valid under any dependence"
                f"{cite('median_p')}."
            )
    if len(tested):
        yield (
            "Outcomes were permuted within subjects and runs where they varied in them, and "
            "between them otherwise; p-values are one-sided, and count the observed outcomes as "
            "one permutation."
        )
    if within and len(tested):
        yield f"Each {within} was tested in the same way, and the group by their mean score."
    if "prevalence" in summary:
        yield (
            "The population prevalence of an effect was estimated from the number of "
            f"{within}s with p ≤ 0.05, as the posterior mode and 95% highest-density interval "
            f"under a uniform prior{cite('prevalence')}."
        )
