"""The settings that the report describes. Attributes named like a config key hold its value."""

from dataclasses import dataclass
from typing import Any

from parcelwise.models.registry import ModelSpec


@dataclass(frozen=True)
class SweepPoint:
    """One ``value`` of the ``setting`` that the model entry ``name`` sweeps."""

    name: str
    setting: str
    value: str


@dataclass(frozen=True)
class ModelSettings:
    """``overrides`` are the parameters that differ from those of ``spec``.

    ``is_input_scaled`` is whether the workflow z-scores the features for an external estimator.
    """

    spec: ModelSpec
    overrides: dict[str, Any]
    sweep: SweepPoint | None
    is_input_scaled: bool


@dataclass(frozen=True)
class TreeSettings:
    """``source`` is "training", "true_groups", "labels", "scans", "hcp" or "dataset"."""

    name: str
    source: str
    dataset: str | None = None
    n_components: int | None = None


@dataclass(frozen=True)
class TransferSettings:
    column: str
    train: list[Any]
    test: list[Any]


@dataclass(frozen=True)
class StudySettings:
    """``tree`` is None if no model uses parcels. ``published`` is by model, then fraction."""

    simulation: str | None
    dataset: str | None
    collection_id: int | None
    target: str | None
    keep: dict[str, list[Any]]
    drop: dict[str, list[Any]]
    relabel: dict[str, Any]

    has_mask: bool
    mesh: str | dict[str, str | None] | None
    glm: dict[str, Any]
    smoothing_fwhm: float
    standardize: str
    confounds: list[str]
    tree: TreeSettings | None
    parcel_means: int | None

    models: dict[str, ModelSettings]
    main_models: list[str]
    map_models: list[str]
    refit_models: list[str]
    permutation_models: list[str]
    disagreement: list[str]
    published: dict[str, dict[float, float]]

    design: str
    group: str
    within: str | None
    test_size: float
    transfer: TransferSettings | None
    test_table: str | None
    train_fractions: list[float]
    permutations: int
    seed: int

    searchlight: dict[str, Any] | None
    regions: dict[str, Any] | None
    inference: dict[str, Any]


@dataclass(frozen=True)
class TableSettings:
    caption: str
    studies: list[str]
    models: list[str]
    reference: str | None
