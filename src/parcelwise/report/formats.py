"""The display formats of metrics, percentages, p-values and lists."""

import math
from collections.abc import Iterable

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "explained_variance": "Explained variance",
    "lowest_f1": "Lowest F1 over classes",
}
# The field reports these as plain numbers, and the other scores as percentages.
DECIMAL_METRICS = {"explained_variance", "r2", "correlation", "roc_auc"}
_MAX_EXTRA_DIGITS = 3


def format_percent(proportion: float, digits: int = 1) -> str:
    return f"{100 * proportion:z.{digits}f}" if math.isfinite(proportion) else "–"


def format_score(value: float, metric: str, extra_digits: int = 0) -> str:
    """Return a score with its unit, such as "72.6%" or "−0.045"."""
    if not math.isfinite(value):
        return "–"
    style = f"z.{3 + extra_digits}f" if metric in DECIMAL_METRICS else f"z.{1 + extra_digits}%"
    return format(value, style).replace("-", "−")


def format_interval(low: float, high: float, metric: str) -> str:
    """Return the bounds of a score, with enough digits to differ."""
    if not math.isfinite(low + high):
        return "–"
    for extra_digits in range(_MAX_EXTRA_DIGITS + 1):
        bounds = [format_score(bound, metric, extra_digits) for bound in (low, high)]
        if bounds[0] != bounds[1]:
            return " to ".join(bounds)
    return " to ".join([format_score(low, metric)] * 2)


def format_p_value(p: float) -> str:
    if not math.isfinite(p):
        return "–"
    return f"{p:.3f}" if p >= 0.00095 else f"{p:.1e}"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_words(words: Iterable[object]) -> str:
    *leading, last = map(str, words)
    return " and ".join(filter(None, [", ".join(leading), last]))
