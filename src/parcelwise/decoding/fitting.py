"""Fitting one model to one split."""

__lazy_modules__ = ["parcelwise.models.external"]

import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.core.matrix import Matrix, MatrixView, iter_row_blocks, take_rows
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.decoding.confounds import build_design_matrix
from parcelwise.decoding.outputs import compute_class_outputs
from parcelwise.decoding.parcels import ParcelSource
from parcelwise.decoding.preprocessing import PreprocessedData, Preprocessor
from parcelwise.model_selection.splits import Design, Split
from parcelwise.models.construction import filter_supported_kwargs, import_estimator_class
from parcelwise.models.external import ExternalModel, create_external_estimator
from parcelwise.parcellation.kmeans import compute_kmeans_parcels
from parcelwise.parcellation.parcellation import Parcellation

_MAX_RESIDENT_BYTES = 2**29
_CITED_PACKAGES = ("parcelwise", "numpy", "scipy", "sklearn", "nibabel", "torch")
_DIAGNOSTIC_KEYS = ("free_energy", "n_classes", "n_parameters")


def _format_software_versions() -> str:
    versions = (f"{n} {sys.modules[n].__version__}" for n in _CITED_PACKAGES if n in sys.modules)
    return ", ".join(versions).replace("sklearn", "scikit-learn")


@dataclass(frozen=True)
class FitSettings:
    """The configuration of one model in a study.

    Attributes
    ----------
    classifier, regressor, settings : import paths of the estimators, and their arguments
    tree : whether the estimator receives the study's parcellation
    kmeans : arguments of a model-specific k-means parcellation, or None
    parcel_means : whether the features are parcel means instead of voxels
    is_external, standardize : whether it is a user's estimator, and then if voxels are z-scored
    """

    classifier: str | None
    regressor: str | None
    settings: dict[str, Any]
    tree: bool
    kmeans: dict[str, Any] | None
    parcel_means: bool
    is_external: bool = False
    standardize: bool = True


@dataclass(eq=False)
class SplitFit:
    """A model and one split of a study. ``position`` is the split's index within its fold."""

    preprocessor: Preprocessor
    design: Design
    settings: FitSettings
    fold: str
    split: Split
    position: int = 0
    source: ParcelSource | None = None
    checkpoint: Path | None = None
    seconds: float = 0

    def __post_init__(self) -> None:
        self.dataset = self.preprocessor.dataset
        self.y, self.classes = self.dataset.outcome
        self.groups = self.design.get_groups(self.dataset.samples)[self.split.train]
        self.features: PreprocessedData = self.preprocessor.fit(self.split.train)

    @cached_property
    def parcels(self) -> Parcellation | None:
        space, train, seed = self.features.space, self.split.train, self.design.seed
        if kmeans := self.settings.kmeans:
            X = self.features.X_train
            labels = compute_kmeans_parcels(X, self.y[train], space, seed=seed, **kmeans)
            return Parcellation([labels])
        return self.source(self.position, space) if self.source else None

    @cached_property
    def mean_operator(self) -> sparse.csr_array | None:
        """The (n_parcels, n_voxels) matrix of parcel means, if those are the features."""
        if not self.settings.parcel_means or self.parcels is None:
            return None
        return self.parcels.build_mean_operator()

    @property
    def _import_path(self) -> str:
        return str(self.settings.classifier if self.classes else self.settings.regressor)

    def read_training_features(self) -> Matrix:
        return self._read_features(self.features.X_train)

    def read_test_features(self) -> Matrix:
        return self._read_features(take_rows(self.features.X, self.split.test))

    def _read_features(self, view: MatrixView) -> Matrix:
        """Return an array, or a view if it is large or the estimator's class ``reads_views``."""
        if self.mean_operator is not None:
            return np.vstack([block @ self.mean_operator.T for _, block in iter_row_blocks(view)])
        reads_views = not self.settings.is_external and getattr(
            import_estimator_class(self._import_path), "reads_views", False
        )
        is_large = 4 * len(view) * view.shape[1] > _MAX_RESIDENT_BYTES
        return view if reads_views or is_large else view[:]

    def create_estimator(self) -> Any:
        context: dict[str, Any] = {"random_state": self.design.seed, "checkpoint": self.checkpoint}
        if self.mean_operator is None:
            context |= {"mask_img": self.features.space, "parcels": self.parcels}
        settings = dict(self.settings.settings)
        if isinstance(settings.get("class_weight"), dict):
            settings["class_weight"] = self._encode_class_weight(settings["class_weight"])
        if self.settings.is_external:
            estimator = create_external_estimator(self._import_path, settings, self.design.seed)
            return ExternalModel(estimator, self.settings.standardize)
        estimator_class = import_estimator_class(self._import_path)
        return estimator_class(**settings, **filter_supported_kwargs(estimator_class, **context))

    def _encode_class_weight(self, class_weight: dict[Any, float]) -> dict[int, float]:
        """Key the weights by class index, which is the estimators' encoding of ``y``."""
        classes, weights = self.classes or [], {str(name): w for name, w in class_weight.items()}
        if unknown := [name for name in weights if name not in classes]:
            raise InputError(
                f"`class_weight` names '{unknown[0]}', which is not a class. "
                f"{format_suggestion(unknown[0], classes)}"
            )
        return {index: weights.get(name, 1.0) for index, name in enumerate(classes)}

    @cached_property
    def fit_arguments(self) -> dict[str, np.ndarray]:
        """The training set's groups and confound regressors, for the inner folds."""
        confounds = build_design_matrix(
            self.features.confounds, self.dataset.samples.iloc[self.split.train]
        )
        return {"groups": self.groups, "confounds": confounds}

    def train(self, X: Matrix, y: np.ndarray) -> Any:
        """Return a new estimator fitted to the training samples ``X`` with outcomes ``y``."""
        estimator = self.create_estimator()
        start = time.perf_counter()
        estimator.fit(X, y, **filter_supported_kwargs(estimator.fit, **self.fit_arguments))
        self.seconds = time.perf_counter() - start
        return estimator

    @cached_property
    def estimator(self) -> Any:
        return self.train(self.read_training_features(), self.y[self.split.train])

    def predict_test(self) -> pd.DataFrame:
        """Return a row for each test sample, with the outputs for every class of the study."""
        test, samples = self.split.test, self.dataset.samples
        groups = samples.get(self.design.group, samples.index)
        table = samples.filter(["path", "volume", "subject"]).assign(group=groups).iloc[test]
        table.insert(0, "sample", test)
        table[get_outcome_column(samples)] = samples[get_outcome_column(samples)].iloc[test]
        estimator, X = self.estimator, self.read_test_features()
        if self.classes is None:
            if filter_supported_kwargs(estimator.predict, return_std=True):
                mean, std = estimator.predict(X, return_std=True)
                return table.assign(predicted=mean, predicted_sd=std)
            return table.assign(predicted=estimator.predict(X))
        predicted, outputs = self._predict_classes(X)
        table["predicted"] = np.array(self.classes)[predicted]
        for kind in dict.fromkeys(["probability", *outputs]):
            # A class that is absent from training has probability 0, and no decision value.
            columns = np.full((len(test), len(self.classes)), np.nan)
            if kind in outputs:
                columns[:] = 0 if kind == "probability" else np.nan
                columns[:, estimator.classes_] = outputs[kind]
            names = [f"{kind}_{name}" for name in self.classes]
            table = table.join(pd.DataFrame(columns, table.index, names))
        if self.is_affine:
            table["weight_norm"] = float(f"{np.linalg.norm(self.get_affine_map()[0]):.6g}")
        return table

    def _predict_classes(self, X: Matrix) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the class indices, and the (n_samples, n_trained_classes) outputs by kind."""
        estimator, outputs = self.estimator, {}
        if hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(X)
            scores = np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores
            if not self.settings.is_external:
                return estimator.classes_[scores.argmax(axis=1)], compute_class_outputs(scores)
            if scores.shape[1] == len(estimator.classes_):
                outputs = compute_class_outputs(scores, has_probabilities=False)
        if hasattr(estimator, "predict_proba"):
            outputs["probability"] = estimator.predict_proba(X).round(6)
        return estimator.predict(X), outputs

    @property
    def is_affine(self) -> bool:
        return hasattr(self.estimator, "coef_")

    def get_affine_map(self, centre: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return (n_outputs, n_voxels) weights and the intercepts, for the trained classes.

        ``centre`` subtracts the mean over classes, which affects no prediction.
        """
        coef = np.atleast_2d(self.estimator.coef_).astype(np.float64)
        intercept = np.atleast_1d(self.estimator.intercept_).astype(np.float64)
        if self.classes and centre:
            coef, intercept = coef - coef.mean(axis=0), intercept - intercept.mean()
        return coef if self.mean_operator is None else coef @ self.mean_operator, intercept

    def get_diagnostics(self) -> dict[str, Any]:
        """Return the fit's size and duration, and the estimator's diagnostic attributes."""
        attributes = {key: getattr(self.estimator, f"{key}_", None) for key in _DIAGNOSTIC_KEYS}
        levels = getattr(self.estimator, "level_shares_", {}) if self.settings.tree else {}
        return {
            "n_train": len(self.split.train),
            "n_voxels": self.features.space.n_features,
            "seconds": round(self.seconds, 3),
            "software": _format_software_versions(),
            **{name: value for name, value in attributes.items() if value is not None},
            **{f"share_{name}": value for name, value in levels.items() if len(levels) > 1},
        }
