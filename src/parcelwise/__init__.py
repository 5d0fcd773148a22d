"""Decode brain images using the brain's spatial structure."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Exports load on first access, so `import parcelwise` imports neither torch nor scikit-learn.
_EXPORT_MODULES = {
    "InputError": "core.errors",
    "load_maps": "spaces.factory",
    "ward_tree": "parcellation.ward",
    "WardTree": "parcellation.ward",
    "predict": "decoding.prediction",
    "score_predictions": "stats.new_predictions",
    "run_study": "pipeline.study_runner",
    "SearchLight": "decoding.local.searchlight",
    "FixedGroupingLayer": "models.networks.layer",
    "FGLClassifier": "models.linear.fgl",
    "FGLRegressor": "models.linear.fgl",
    "LinearClassifier": "models.linear.linear",
    "LinearRegressor": "models.linear.linear",
    "SVMClassifier": "models.linear.svm",
    "SVMRegressor": "models.linear.svm",
    "VBKClassifier": "models.vbk.classifier",
    "VBKRegressor": "models.vbk.regressor",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'parcelwise' has no attribute {name!r}")
    return getattr(import_module(f"parcelwise.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
