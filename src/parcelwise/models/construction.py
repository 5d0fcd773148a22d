"""Importing a model's estimator, and selecting the arguments that it accepts."""

from inspect import signature
from pkgutil import resolve_name
from typing import Any

ESTIMATOR_TYPES = {"label": "classifier", "target": "regressor"}
# Constructor arguments that the study supplies, and that a model's `settings` must not set.
STUDY_PARAMETERS = ("mask_img", "parcels", "levels", "random_state", "checkpoint")


def import_estimator_class(import_path: str) -> Any:
    """Import ``package.module.Class``."""
    return resolve_name(":".join(import_path.rsplit(".", 1)))


def filter_supported_kwargs(function: Any, **arguments: Any) -> dict[str, Any]:
    """Return the arguments that ``function`` accepts."""
    parameters = signature(function).parameters
    return {name: value for name, value in arguments.items() if name in parameters}
