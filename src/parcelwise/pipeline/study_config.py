"""The keys of a study, the constraints between them, and the values derived from them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, computed_field, model_validator

from parcelwise.core.errors import InputError
from parcelwise.core.names import normalize_column_name
from parcelwise.datasets.sources.neurovault_subjects import build_subject_rule
from parcelwise.model_selection.splits import MAX_SPLITS, get_train_fraction
from parcelwise.pipeline.glm_config import Glm
from parcelwise.pipeline.localisation.config import (
    Inference,
    InferenceKey,
    RegionsKey,
    SearchlightKey,
)
from parcelwise.pipeline.model_entries import ModelEntry, StudyModel, build_models
from parcelwise.pipeline.schema import (
    CellValue,
    Count,
    Integer,
    NonEmptyList,
    ScalarOrMapping,
    Section,
    UniqueList,
    add_remedy,
    allow_shorthand,
    check_references,
)
from parcelwise.pipeline.source_config import (
    MaskedSection,
    NeuroVaultSource,
    Simulation,
    SimulationName,
    StudyDataset,
    StudyDatasetName,
    find_file,
)

TRAINING_TREE = "training"
TRUE_GROUPS = "true_groups"
_MODEL_LIST_KEYS = ("curve_models", "map_models", "permutation_models")
_Column = Annotated[str, AfterValidator(normalize_column_name)]
_CellValues = NonEmptyList[CellValue]
_Fraction = Annotated[
    str, Field(pattern=r"^0\.\d+$"), add_remedy("Use a training fraction, such as 0.25.")
]


class Transfer(Section):
    column: _Column = Field(description="Column of sites or conditions.")
    train: _CellValues = Field(description="Values of the training set.")
    test: _CellValues = Field(description="Values of the test set.")


class Study(MaskedSection):
    """A study. After validation its paths are absolute and its lists of models are complete."""

    table: str | None = Field(None, description="Source: a samples table, in TSV or CSV.")
    test_table: str | None = Field(
        None,
        description="Samples table of an independent cohort. Models are trained on all of `table`, "
        "and tested on this.",
    )
    neurovault: (
        Annotated[NeuroVaultSource, allow_shorthand("id", int | NeuroVaultSource)] | None
    ) = Field(None, description="Source: a NeuroVault collection ID, or a mapping of these keys.")
    dataset: (
        Annotated[StudyDataset, allow_shorthand("name", StudyDatasetName | StudyDataset)] | None
    ) = Field(
        None,
        description="Source: `demo` (synthetic, offline), or nilearn's `localizer`, "
        "`mixed_gambles` or `haxby`.",
    )
    simulation: (
        Annotated[Simulation, allow_shorthand("name", SimulationName | Simulation)] | None
    ) = Field(
        None,
        description="Source: `voronoi` (FGL paper) or `regions` (VBK paper). The defaults of "
        "these keys are the paper's.",
    )
    glm: Glm | None = Field(
        None,
        description="First-level GLM of a table with `events`; by default one beta for each "
        "condition and run.",
    )
    label: _Column | None = Field(None, description="Column of class labels; by default `label`.")
    target: _Column | None = Field(
        None, description="Column of regression targets; by default `target`."
    )
    positive_class: CellValue | None = Field(
        None,
        description="With two classes, the one whose recall is the sensitivity; by default the "
        "last in sorted order.",
    )
    keep: dict[str, _CellValues] = Field(
        {}, description="Include only rows with these values, such as `{label: [face, house]}`."
    )
    drop: dict[str, _CellValues] = Field(
        {}, description="Exclude rows with these values, such as `{label: [rest]}`."
    )
    relabel: dict[str, CellValue] = Field(
        {},
        description="Rename or merge classes, such as `{heat: high, rejection: high}`. Other "
        "classes are unchanged. `transfer` takes the table's names; `keep` and `drop` take either.",
    )
    grid: Literal["coarser", "mask", "maps"] = Field(
        "coarser",
        description="The voxel grid to resample to: that of the `mask`, that of the `maps`, or the "
        "`coarser` of the two. Without a `mask`, `coarser` subsamples whole-brain lesion maps to "
        "2 mm.",
    )
    smoothing_fwhm: float = Field(
        0, ge=0, le=100, description="FWHM of Gaussian smoothing of each map, in millimetres."
    )
    standardize: Literal["none", "image", "run", "subject"] = Field(
        "none",
        description="`run` z-scores each voxel within each subject's `run`, for raw BOLD. `image` "
        "z-scores each map across its voxels. `subject` subtracts each subject's mean map.",
    )
    confounds: UniqueList[_Column] = Field(
        [], description="Columns to regress out of every voxel, fitted on the training set."
    )
    categorical: list[_Column] = Field(
        [], description="Confounds that are categorical although coded as numbers."
    )
    parcel_means: Count | None = Field(
        None, description="Reduce the voxels to the means of this many Ward parcels."
    )
    model_entries: NonEmptyList[
        Annotated[ModelEntry, allow_shorthand("model", str | ModelEntry)]
    ] = Field(
        ["fgl", "linear"],  # type: ignore[list-item]
        alias="models",
        validate_default=True,
        description="Models to fit. Each is a name, or a mapping of these keys.",
    )
    tree: str = Field(
        TRAINING_TREE,
        description="Source of the parcellation: a Ward tree of each split's `training` maps, a "
        "name under `trees`, or the `true_groups` of the Voronoi simulation.",
    )
    levels: Annotated[UniqueList[Count], Field(min_length=1)] | None = Field(
        None,
        description="Number of parcels at each level. By default 1024, 256 and 32, scaled down "
        "below 4,096 voxels.",
    )
    design: Literal["holdout", "kfold", "leave_one_out", "transfer"] = Field(
        "holdout",
        description="Cross-validation scheme: repeated `holdout`, `kfold`, `leave_one_out` (one "
        "group per split) or `transfer`.",
    )
    group: _Column = Field(
        "subject",
        description="Grouping column: no value is in both the training and the test set. `none` "
        "if all rows are independent.",
    )
    within: _Column | None = Field(
        None, description="Column, usually `subject`, whose values are decoded separately."
    )
    splits: Count = Field(
        10, le=MAX_SPLITS, description="Number of hold-out splits, or the k of k-fold."
    )
    test_size: Annotated[
        float, Field(gt=0, lt=1), add_remedy("Use a proportion between 0 and 1, such as 0.3.")
    ] = Field(0.3, description="Proportion of groups in the test set of a hold-out split.")
    transfer: Transfer | None = Field(
        None,
        description="Cross-decoding: train on one site or condition and test on another. A group "
        "that occurs in both is only tested; if most do, groups are also held out, as the "
        "`design` says.",
    )
    searchlight: SearchlightKey = Field(
        None,
        description="Decode a sphere around every voxel: `true`, a radius, or a mapping of these "
        "keys.",
    )
    regions: RegionsKey = Field(
        None, description="Decode each region: an atlas, `tree`, or a mapping of these keys."
    )
    inference: InferenceKey = Field(
        default_factory=lambda: Inference.model_validate({}),
        description="Multiple-comparison correction of searchlights, regions and pattern maps.",
    )
    seed: Integer = Field(
        0,
        ge=0,
        le=2**32 - 1,
        description="Random seed of the splits, trees, models, permutations and simulations.",
    )
    permutations: Integer = Field(
        1000,
        ge=0,
        le=100_000,
        description="Number of permutations in the test against chance; 0 disables the test.",
    )
    permutation_models: UniqueList[str] = Field(
        default_factory=list,
        description="Models to refit in full under each permutation, which is the most powerful "
        "test. By default this is done where it is fast; other models get a test without refits.",
    )
    train_fractions: list[Annotated[float, Field(ge=1e-6, lt=1)]] = Field(
        [], description="Training-set sizes of a learning curve, as proportions of all groups."
    )
    curve_models: UniqueList[str] = Field(
        default_factory=list,
        description="Models of the learning curve; by default all except those of a sweep.",
    )
    map_models: UniqueList[str] = Field(
        default_factory=list,
        description="Models with weight maps and a saved model; by default all linear ones except "
        "those of a sweep.",
    )
    refit: bool = Field(
        True, description="Whether to refit the `map_models` on all samples and save them."
    )
    disagreement: list[str] = Field(
        [],
        description="Two models: plot the label probabilities of the Voronoi samples that only the "
        "first classifies correctly.",
    )
    published: dict[str, ScalarOrMapping[float, dict[_Fraction, float]]] = Field(
        {},
        description="Published scores by model, as proportions, to report for comparison. Each is "
        "a number, or a mapping from training fraction to number.",
    )
    _permute_if_quick: bool = False

    @property
    def source(self) -> str:
        return self.get_exclusive_key("table", "neurovault", "dataset", "simulation")

    @property
    def by_run(self) -> bool:
        return self.standardize == "run"

    @cached_property
    def models(self) -> dict[str, StudyModel]:
        return build_models(self.model_entries, bool(self.parcel_means))

    @property
    def main_models(self) -> list[str]:
        """The models that are compared: those outside sweeps, or else all."""
        return [name for name, model in self.models.items() if not model.sweep] or list(self.models)

    @property
    def refit_models(self) -> list[str]:
        return self.map_models if self.refit else []

    @property
    def uses_parcels(self) -> bool:
        return any(model.uses_tree for model in self.models.values())

    @property
    def needs_geometry(self) -> bool:
        return bool(self.searchlight or (self.uses_parcels and self.tree == TRAINING_TREE))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def permute_if_exact(self) -> bool:
        """Whether `permutation_models` is the default, which applies to small studies only."""
        return self._permute_if_quick

    @property
    def fixed_prior_models(self) -> list[str]:
        """The models whose default permutation test refits them with a fixed prior."""
        names = self.permutation_models if self.permute_if_exact else []
        return [name for name in names if self.models[name].spec.fast_permutations == "fixed_prior"]

    @property
    def is_voronoi(self) -> bool:
        return self.simulation is not None and self.simulation.name == "voronoi"

    @model_validator(mode="before")
    @classmethod
    def _drop_null_model_lists(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in _MODEL_LIST_KEYS}

    @model_validator(mode="after")
    def _resolve_keys(self, info: ValidationInfo) -> Self:
        self._resolve_source(info.context or [Path.cwd()])
        self._resolve_models()
        self._resolve_design()
        self._resolve_parcel_means()
        return self

    def _resolve_source(self, directories: Sequence[Path]) -> None:
        if self.source == "table":
            self.table = find_file(str(self.table), directories)
        elif self.test_table or self.glm:
            raise InputError("`test_table` and `glm` need a `table` as the source.")
        if self.test_table:
            self.test_table = find_file(self.test_table, directories)
        if collection := self.neurovault:
            build_subject_rule(collection.id, collection.subject, collection.subject_pattern)
        if self.simulation:
            self.simulation.check_keys()
            row_keys = self.keep, self.drop, self.relabel, self.label, self.target
            if self.mask or self.by_run or self.smoothing_fwhm or any(row_keys):
                raise InputError(
                    "a simulation takes no `mask`, `keep`, `drop`, `relabel`, `label`, `target`, "
                    "`smoothing_fwhm` or `standardize: run`."
                )
        if self.label and self.target:
            raise InputError("set `label` or `target`, not both.")
        if blank := [name for name, value in self.relabel.items() if not str(value).strip()]:
            raise InputError(
                f"`relabel` has an empty name for '{blank[0]}'. Give the class a name, or exclude "
                "it with `drop`."
            )
        self._resolve_mask(directories)

    def _resolve_models(self) -> None:
        models = self.models
        unswept = {name: model for name, model in models.items() if not model.sweep}
        defaults = {
            "curve_models": list(unswept),
            "map_models": [name for name, model in unswept.items() if model.is_affine],
            "permutation_models": [
                name for name, m in unswept.items() if m.spec.fast_permutations and not m.kmeans
            ],
        }
        self._permute_if_quick = "permutation_models" not in self.model_fields_set
        for key in defaults.keys() - self.model_fields_set:
            setattr(self, key, defaults[key])
        for key in (*defaults, "published", "disagreement"):
            check_references(key, list(getattr(self, key)), list(models))
        if nonlinear := [name for name in self.map_models if not models[name].is_affine]:
            raise InputError(f"'{nonlinear[0]}' is not linear, so it has no weight map.")
        if any(models[name].kmeans for name in self.permutation_models):
            raise InputError("a model with `kmeans` cannot be among the `permutation_models`.")
        if not self.permutations:
            self.permutation_models = []
        if len(self.disagreement) not in (0, 2):
            raise InputError(f"`disagreement` is {self.disagreement}. Name two models.")
        if self.disagreement and not self.is_voronoi:
            raise InputError(
                "`disagreement` needs the label probabilities of the Voronoi simulation."
            )

    def _resolve_design(self) -> None:
        if self.test_table and self.design not in ("holdout", "transfer"):
            raise InputError(f"`test_table` is one test set. Remove `design: {self.design}`.")
        if self.transfer or self.test_table:
            self.design = "transfer" if self.design == "holdout" else self.design
        elif self.design == "transfer":
            raise InputError(
                "add `transfer: {column: site, train: [A], test: [B]}` for this design."
            )
        if self.design == "kfold" and self.splits < 2:
            raise InputError("k-fold needs `splits` of 2 or more.")
        if self.within == self.group:
            raise InputError(f"`within: {self.within}` needs another `group`, such as run.")
        if self.train_fractions and self.design != "holdout":
            raise InputError("`train_fractions` needs `design: holdout`.")
        maximum = get_train_fraction(self.test_size)
        if max(self.train_fractions, default=0) > maximum:
            raise InputError(
                f"`train_fractions` are proportions of all groups, so at most {maximum}."
            )
        # The full training set is fitted regardless of the learning curve.
        self.train_fractions = sorted(set(self.train_fractions) - {maximum})
        check_references("categorical", self.categorical, self.confounds)

    def _resolve_parcel_means(self) -> None:
        if not self.parcel_means:
            return
        if spatial := [name for name, model in self.models.items() if model.is_spatial]:
            raise InputError(f"'{spatial[0]}' needs voxels. Remove it, or `parcel_means`.")
        if self.levels or self.tree != TRAINING_TREE:
            raise InputError(
                "`parcel_means` cuts the Ward tree of each split. Remove `tree` and `levels`."
            )
        self.levels = [self.parcel_means]
