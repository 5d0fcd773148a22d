"""The typed config: its top level, shared trees and tables, and the references between them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.parcellation.levels import DEFAULT_LEVELS
from parcelwise.pipeline.config_file import check_config_file
from parcelwise.pipeline.schema import (
    Count,
    FileStem,
    NonEmptyList,
    ScalarOrMapping,
    Section,
    Settings,
    add_remedy,
    allow_shorthand,
    check_references,
    format_validation_error,
    prefix_errors,
)
from parcelwise.pipeline.source_config import (
    TEMPLATE_MASK,
    HcpSource,
    MaskDownload,
    MaskedSection,
    RestDataset,
    RestDatasetName,
    find_files,
)
from parcelwise.pipeline.study_config import TRAINING_TREE, TRUE_GROUPS, Study
from parcelwise.spaces.formats import is_surface_file

_StudyName = Annotated[
    str,
    Field(
        pattern=r"^(?!(?i:logs|tables|trees|masks)\Z)\w([\w .+-]{0,80}\w)?(?<!\.html)(?<!\.md)\Z"
    ),
    add_remedy(
        "A study's name becomes a directory name: use letters, digits, spaces and . + - _, and "
        "not logs, masks, tables or trees."
    ),
]


class Tree(MaskedSection):
    """A parcellation that studies share."""

    mask: ScalarOrMapping[str, MaskDownload] | None = Field(
        TEMPLATE_MASK,
        description="Mask of the voxels to cluster, which also defines the grid. "
        "Surface scans need none.",
    )
    hcp: HcpSource | None = Field(
        None,
        description="Source: HCP resting state. `{}` streams every subject's first run from S3.",
    )
    scans: NonEmptyList[str] | None = Field(
        None, description="Source: local resting-state scans, as paths or glob patterns."
    )
    dataset: (
        Annotated[RestDataset, allow_shorthand("name", RestDatasetName | RestDataset)] | None
    ) = Field(None, description="Source: nilearn's `development_fmri` or `adhd`.")
    labels: NonEmptyList[str] | None = Field(
        None, description="Source: local label images, one per level, nested or not."
    )
    step: Count = Field(30, description="Temporal subsampling: use every n-th volume.")
    fwhm: float = Field(2.0, ge=0, description="FWHM of the Gaussian smoothing, in millimetres.")
    n_components: Count = Field(200, description="Number of components that are clustered.")

    @property
    def source(self) -> str:
        return self.get_exclusive_key("hcp", "scans", "dataset", "labels")

    @model_validator(mode="after")
    def _resolve_paths(self, info: ValidationInfo) -> Self:
        directories = info.context or [Path.cwd()]
        if self.source in ("scans", "labels"):
            patterns = getattr(self, self.source)
            paths = [path for pattern in patterns for path in find_files(pattern, directories)]
            setattr(self, self.source, paths)
            if "mask" not in self.model_fields_set and is_surface_file(paths[0]):
                self.mask = None
        self._resolve_mask(directories)
        return self


class Table(Section):
    """A table of scores, with a row for each model and a column for each study."""

    caption: str = Field("", description="Caption of the table.")
    studies: list[str] = Field([], description="Studies to include; by default all.")
    models: list[str] = Field([], description="Models to include; by default all.")
    reference: str | None = Field(None, description="Model to test against each of the others.")


class Config(Section):
    """The settings of a run."""

    studies: Annotated[
        dict[_StudyName, Study], Field(min_length=1), add_remedy("List at least one study.")
    ] = Field(description="Studies to run, by name.")
    trees: dict[FileStem, Tree] = Field(
        {}, description="Parcellations that studies share, by name."
    )
    tables: dict[FileStem, Table] = Field(
        {},
        description="Tables of models by studies, written as TSV and LaTeX with a figure, by name.",
    )
    cache: str = Field("resources", description="Download directory, which runs may share.")
    memory_gb: float | None = Field(
        None,
        gt=0,
        description="Memory limit: a model with a higher estimate is rejected. By default the "
        "machine's physical memory.",
    )


def parse_config(values: Settings, files: Sequence[Path] = ()) -> Config:
    """Validate a config, and resolve its defaults, paths and references.

    Parameters
    ----------
    values : the merged contents of the config files and the command line
    files : the config files. Relative paths are searched in their directories and the working one.
    """
    for file in filter(Path.is_file, files):
        check_config_file(file)
    source = ", ".join(map(str, files)) or "The config"
    directories = list(dict.fromkeys([Path.cwd(), *(file.resolve().parent for file in files)]))
    try:
        config = Config.model_validate(_stringify_keys(values), context=directories)
    except ValidationError as error:
        messages = list(map(format_validation_error, error.errors()))
        raise_input_errors(f"{source} is invalid:", messages)
    config.cache = str(Path(config.cache).expanduser().absolute())
    for name, study in config.studies.items():
        with prefix_errors(f"{source}: studies.{name}"):
            _check_tree(study, config.trees)
    with prefix_errors(source):
        _check_model_names(config.studies)
    for name, table in config.tables.items():
        with prefix_errors(f"{source}: tables.{name}"):
            _resolve_table(table, config.studies)
    return config


def _stringify_keys(value: Any) -> Any:
    """Return a deep copy with string keys. YAML parses a key such as 2024 as an integer."""
    if isinstance(value, dict):
        return {str(key): _stringify_keys(item) for key, item in value.items()}
    return list(map(_stringify_keys, value)) if isinstance(value, list) else value


def _check_tree(study: Study, trees: dict[str, Tree]) -> None:
    built_in_trees = [TRAINING_TREE] + [TRUE_GROUPS] * study.is_voronoi
    check_references("tree", [study.tree], [*trees, *built_in_trees])
    label_images = trees[study.tree].labels if study.tree in trees else None
    fixed_count = 1 if study.tree == TRUE_GROUPS else len(label_images or [])
    if fixed_count and study.levels:
        raise InputError(f"the levels are those of `tree: {study.tree}`. Remove `levels`.")
    for name, model in study.models.items():
        level_count = 1 if model.kmeans else fixed_count or len(study.levels or DEFAULT_LEVELS)
        widths = model.parameters.get("widths")
        if model.is_spatial and isinstance(widths, list) and len(widths) > level_count:
            raise InputError(f"'{name}' needs {len(widths)} levels of parcels, not {level_count}.")


def _check_model_names(studies: dict[str, Study]) -> None:
    spec_names: dict[str, str] = {}
    for study in studies.values():
        for name, model in study.models.items():
            if (previous := spec_names.setdefault(name, model.spec.name)) != model.spec.name:
                raise InputError(
                    f"'{name}' names both {previous} and {model.spec.name}. Rename one."
                )


def _resolve_table(table: Table, studies: dict[str, Study]) -> None:
    table.studies = table.studies or list(studies)
    check_references("studies", table.studies, list(studies))
    names = list(dict.fromkeys(name for study in table.studies for name in studies[study].models))
    table.models = table.models or names
    check_references("models", table.models, names)
    check_references("reference", [table.reference] if table.reference else [], table.models)
