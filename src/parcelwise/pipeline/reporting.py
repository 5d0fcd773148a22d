"""Converting the config to the report's settings."""

from dataclasses import fields
from typing import Any

from pydantic import BaseModel

from parcelwise.pipeline.config import Config, Tree
from parcelwise.pipeline.glm_config import Glm
from parcelwise.pipeline.model_entries import StudyModel
from parcelwise.pipeline.stages import get_published_curves
from parcelwise.pipeline.study_config import Study
from parcelwise.report.settings import (
    ModelSettings,
    StudySettings,
    TableSettings,
    TransferSettings,
    TreeSettings,
)


def build_page_settings(
    config: Config,
) -> tuple[dict[str, StudySettings], dict[str, TableSettings]]:
    """Return the `studies` and `tables` arguments of :func:`write_page`."""
    return (
        {name: build_study_settings(study, config.trees) for name, study in config.studies.items()},
        {name: TableSettings(**table.model_dump()) for name, table in config.tables.items()},
    )


def build_study_settings(study: Study, trees: dict[str, Tree]) -> StudySettings:
    converted: dict[str, Any] = {
        "simulation": study.simulation and study.simulation.name,
        "dataset": study.dataset and study.dataset.name,
        "collection_id": study.neurovault and study.neurovault.id,
        "glm": (study.glm or Glm.model_validate({})).model_dump(),
        "has_mask": study.mask is not None,
        "tree": _build_tree_settings(study.tree, trees) if study.uses_parcels else None,
        "models": {name: _build_model_settings(model) for name, model in study.models.items()},
        "published": get_published_curves(study),
        "transfer": study.transfer and TransferSettings(**study.transfer.model_dump()),
    }
    copied = {
        field.name: _dump_section(getattr(study, field.name, None))
        for field in fields(StudySettings)
    }
    return StudySettings(**copied | converted)


def _dump_section(value: Any) -> Any:
    return value.model_dump() if isinstance(value, BaseModel) else value


def _build_tree_settings(name: str, trees: dict[str, Tree]) -> TreeSettings:
    if name not in trees:
        return TreeSettings(name, source=name)
    tree = trees[name]
    dataset = tree.dataset.name if tree.dataset else None
    return TreeSettings(name, tree.source, dataset, tree.n_components)


def _build_model_settings(model: StudyModel) -> ModelSettings:
    defaults = model.spec.parameters.items()
    overrides = dict(item for item in model.parameters.items() if item not in defaults)
    if model.kmeans:
        overrides["kmeans"] = model.kmeans.model_dump()
    is_input_scaled = model.spec.is_external and model.standardize
    return ModelSettings(model.spec, overrides, model.sweep, is_input_scaled)
