"""The names of the closed-form estimators. Planning imports this module, but not the solvers."""

from parcelwise.core.errors import InputError, format_suggestion

ESTIMATOR_NAMES = ("ridge", "lda", "gnb")
REGRESSOR_NAMES = ("ridge",)


def check_estimator_name(name: str, is_classifier: bool) -> None:
    if name not in ESTIMATOR_NAMES:
        suggestion = format_suggestion(name, ESTIMATOR_NAMES)
        raise InputError(f"`estimator` is '{name}', which is not a known name. {suggestion}")
    if name not in REGRESSOR_NAMES and not is_classifier:
        raise InputError(f"`estimator` '{name}' decodes classes only. Use 'ridge' for a target.")
