"""The entries of a study's `models` list, and the named models that they expand to."""

__lazy_modules__ = ["parcelwise.models.external"]

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from inspect import signature
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.models.construction import ESTIMATOR_TYPES, STUDY_PARAMETERS, import_estimator_class
from parcelwise.models.external import is_estimator_setting, probe_estimator
from parcelwise.models.registry import MODELS, ModelSpec, define_external_model
from parcelwise.pipeline.schema import Count, FileStem, Section, Settings, UniqueList, add_remedy
from parcelwise.report.settings import SweepPoint


class KMeans(Section):
    n_clusters: Count = Field(description="Number of clusters.")
    features: Literal["profiles", "values"] = Field(
        "profiles",
        description="Cluster the voxels' `values`, or their class-mean `profiles` and coordinates.",
    )


class ModelEntry(Section):
    model: str = Field(
        description="Name of a model, such as `fgl`, or the import path of a scikit-learn "
        "estimator, such as `sklearn.ensemble.RandomForestClassifier`."
    )
    name: FileStem | None = Field(
        None, description="Name in the results, so that one model can run with several settings."
    )
    settings: dict[str, Any] = Field(
        {}, description="Hyperparameters of the estimator, such as `{epochs: 5}`."
    )
    sweep: Annotated[
        dict[str, Annotated[UniqueList[Any], Field(min_length=1)]],
        Field(max_length=1),
        add_remedy("Sweep one setting in each entry."),
    ] = Field(
        {},
        description="One hyperparameter and its values, for an ablation: "
        "`{widths: [[1], [2], [4]]}`.",
    )
    standardize: bool | None = Field(
        None,
        description="For an import path, whether each voxel is z-scored on the training set; by "
        "default it is.",
    )
    kmeans: KMeans | None = Field(
        None, description="Use k-means clusters of the training maps instead of the parcellation."
    )

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str) -> str:
        if model not in MODELS and not re.fullmatch(r"\w+(\.\w+)+", model):
            raise InputError(f"unknown model '{model}'. {format_suggestion(model, [*MODELS])}")
        return model


@dataclass(frozen=True)
class StudyModel:
    """A model of a study. ``parameters`` are those of ``spec`` updated by the entry's settings."""

    name: str
    spec: ModelSpec
    parameters: dict[str, Any]
    kmeans: KMeans | None
    sweep: SweepPoint | None
    parcel_means: bool
    standardize: bool = True

    @property
    def accepts_parcels(self) -> bool:
        parcels = self.spec.parcels
        return bool(self.parameters.get(parcels)) if isinstance(parcels, str) else parcels

    @property
    def uses_tree(self) -> bool:
        """Whether fitting reads the study's parcellation."""
        return self.parcel_means or (self.accepts_parcels and not self.kmeans)

    @property
    def is_spatial(self) -> bool:
        return self.spec.spatial or self.accepts_parcels

    @property
    def is_affine(self) -> bool:
        if self.spec.is_external:
            return self.spec.has_weights
        return not self.parameters.get("activation") and self.parameters.get("reduction") != "max"

    @property
    def fit_settings(self) -> Settings:
        """The arguments of :class:`FitSettings`, in built-in types."""
        return {
            "classifier": self.spec.classifier,
            "regressor": self.spec.regressor,
            "settings": self.parameters,
            "tree": self.uses_tree,
            "kmeans": self.kmeans and self.kmeans.model_dump(),
            "parcel_means": self.parcel_means,
            "is_external": self.spec.is_external,
            "standardize": self.standardize,
        }

    def check_parameters(self, outcome: str | None) -> None:
        """Reject parameters that the estimator does not accept. Slow, as it imports the class."""
        if self.parameters == self.spec.parameters or self.spec.is_external:
            return
        # While the study's outcome is unknown, one class that accepts them is sufficient.
        roles = [ESTIMATOR_TYPES[outcome]] if outcome else ESTIMATOR_TYPES.values()
        paths = filter(None, (getattr(self.spec, role) for role in roles))
        errors = [self._find_parameter_error(import_estimator_class(path)) for path in paths]
        if all(errors):
            raise InputError(f"model '{self.name}': {errors[-1]}")

    def _find_parameter_error(self, estimator_class: Any) -> str | None:
        valid_keys = [
            key for key in signature(estimator_class).parameters if key not in STUDY_PARAMETERS
        ]
        for key in self.parameters:
            if key not in valid_keys:
                suggestion = format_suggestion(key, valid_keys) if valid_keys else "It has none."
                return f"unknown setting '{key}'. {suggestion}"
        try:
            if hasattr(estimator_class, "check_settings"):
                estimator_class(**self.parameters).check_settings()
        except InputError as error:
            return str(error)
        return None


def build_models(entries: Iterable[ModelEntry], parcel_means: bool) -> dict[str, StudyModel]:
    """Return the models by name: one for each entry, or for each value of its sweep."""
    models: dict[str, StudyModel] = {}
    for entry in entries:
        if entry.standardize is not None and entry.model in MODELS:
            raise InputError(f"'{entry.model}' takes no `standardize` outside its `settings`.")
        for name, settings, sweep in _iter_variants(entry):
            if name.casefold() in map(str.casefold, models):
                raise InputError(f"two models are called '{name}'. Set a unique `name` for each.")
            settings = parse_exponents(settings)
            spec = MODELS.get(entry.model) or define_external_model(
                entry.model, *probe_estimator(entry.model, settings)
            )
            options = entry.kmeans, sweep, parcel_means, entry.standardize is not False
            models[name] = StudyModel(name, spec, spec.parameters | settings, *options)
            if entry.kmeans and not models[name].accepts_parcels:
                raise InputError(f"'{entry.model}' uses no parcels. Remove its `kmeans`.")
    return models


def _iter_variants(entry: ModelEntry) -> Iterator[tuple[str, Settings, SweepPoint | None]]:
    name = entry.name or entry.model.rpartition(".")[2]
    if not entry.sweep:
        yield name, entry.settings, None
    for setting, values in entry.sweep.items():
        for value in values:
            text = "-".join(map(str, value)) if isinstance(value, list) else str(value)
            variant_name = name + "_" + re.sub(r"[^\w.-]", "_", text)
            yield variant_name, entry.settings | {setting: value}, SweepPoint(name, setting, text)


def parse_exponents(value: Any) -> Any:
    """YAML 1.1 parses 1e-3 as a string, because it has no decimal point."""
    if isinstance(value, dict):
        return {key: parse_exponents(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(parse_exponents, value))
    is_number = isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE][+-]?\d+", value)
    return float(value) if is_number else value


def list_estimator_modules(fit_settings: Settings) -> list[str]:
    """Return the modules that define a model's classes."""
    paths = [path for role in ESTIMATOR_TYPES.values() if (path := fit_settings[role])]
    if fit_settings["is_external"]:
        return list(iter_class_modules(paths[0], fit_settings["settings"]))
    # Planning does not import the library's own estimators.
    return [path.rpartition(".")[0] for path in paths]


def iter_class_modules(import_path: str, settings: Settings) -> Iterator[str]:
    """Yield the modules that define a class and each ``{model, settings}`` in ``settings``."""
    # The import path may name a package that only re-exports the class.
    yield import_estimator_class(import_path).__module__
    pending = list(settings.values())
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif is_estimator_setting(value):
            yield from iter_class_modules(value["model"], value.get("settings", {}))
