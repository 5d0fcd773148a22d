"""The `searchlight`, `regions` and `inference` keys of a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.decoding.local.estimator_names import ESTIMATOR_NAMES
from parcelwise.pipeline.localisation.settings import SUBJECT_PLACEHOLDER, TREE_ATLAS
from parcelwise.pipeline.schema import Count, Integer, Section, add_remedy, allow_shorthand
from parcelwise.pipeline.source_config import find_file, find_files

_FAST_ESTIMATORS = ("ridge", "gnb", "Ridge", "RidgeClassifier", "GaussianNB")
_Probability = Annotated[
    float, Field(gt=0, le=0.5), add_remedy("Use a probability of at most 0.5, such as 0.01.")
]


def _find_atlas(path: str, directories: Sequence[Path]) -> str:
    """Return the absolute path, in which any placeholder remains."""
    if SUBJECT_PLACEHOLDER not in path:
        return find_file(path, directories)
    path = path.strip().replace("\\", "/")
    match = Path(find_files(path.replace(SUBJECT_PLACEHOLDER, "*"), directories)[0])
    pattern = Path(path).expanduser()
    return str(Path(*match.parts[: -len(pattern.parts)], pattern))


class LocalAnalysis(Section):
    """An analysis that cross-validates one estimator at each location."""

    estimator: str = Field(
        "ridge",
        description="`ridge`, `lda` (with shrinkage), `gnb` (Gaussian naive Bayes), or the import "
        "path of a scikit-learn estimator, such as `sklearn.svm.SVC`.",
    )
    settings: dict[str, Any] = Field({}, description="Arguments of an estimator given by path.")
    permutations: Integer | None = Field(
        None,
        ge=0,
        le=100_000,
        description="Number of permutations. By default the study's for ridge and naive Bayes, and "
        "0 for other estimators, which are refitted for each permutation.",
    )

    @field_validator("estimator")
    @classmethod
    def _check_estimator(cls, name: str) -> str:
        if "." not in name and name not in ESTIMATOR_NAMES:
            raise InputError(
                f"unknown estimator '{name}'. {format_suggestion(name, ESTIMATOR_NAMES)} "
                "Any other needs its import path, such as sklearn.svm.SVC."
            )
        return name

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.settings and self.estimator in ESTIMATOR_NAMES:
            raise InputError(
                f"'{self.estimator}' takes no `settings`. Remove them, or give an import path, "
                "such as `estimator: sklearn.linear_model.RidgeClassifier`."
            )
        return self

    @property
    def is_fast(self) -> bool:
        """Whether all permutations share the work of one fit."""
        return self.estimator.rpartition(".")[2] in _FAST_ESTIMATORS

    def count_permutations(self, study_count: int) -> int:
        return study_count * self.is_fast if self.permutations is None else self.permutations


class Searchlight(LocalAnalysis):
    radius: Annotated[
        float, Field(gt=0, le=100), add_remedy("Use a radius in millimetres, such as 6.")
    ] = Field(6.0, description="Radius in millimetres; geodesic on a surface.")
    jobs: Count | None = Field(
        None,
        le=1000,
        description="Number of jobs that share the spheres. By default one per 500 maps for ridge "
        "and naive Bayes, up to the 16 of other estimators.",
    )


class _AtlasSection(Section):
    atlas: str | None = None
    names: str | None = Field(
        None,
        description="TSV or CSV with the atlas's `index` and `name` columns; by default the "
        "matching table in the atlas's directory, or the names in the atlas file.",
    )

    @field_validator("atlas", "names")
    @classmethod
    def _resolve_path(cls, path: str | None, info: ValidationInfo) -> str | None:
        directories = info.context or [Path.cwd()]
        if info.field_name == "names":
            return path and find_file(path, directories)
        is_tree = cls is Regions and path == TREE_ATLAS
        return path if path is None or is_tree else _find_atlas(path, directories)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.names and self.atlas in (None, TREE_ATLAS):
            raise InputError("`names` needs an `atlas` file. Add one, or remove `names`.")
        return self


class Regions(LocalAnalysis, _AtlasSection):
    atlas: str = Field(
        description="Label image, or `tree` for every parcel at each of the `levels` of a Ward "
        "tree of all maps. With `within`, `{subject}` in the path gives each unit its own image."
    )


class Inference(_AtlasSection):
    atlas: str | None = Field(
        None, description="Label image that names the clusters; by default that of `regions`."
    )
    correction: Literal["max_statistic", "cluster_mass", "tfce", "fdr"] = Field(
        "max_statistic",
        description="Correction for multiple comparisons: `max_statistic`, `cluster_mass` or "
        "`tfce`, which control the family-wise error rate, or `fdr`. Regions form no clusters, so "
        "they use `max_statistic` unless this is `fdr`.",
    )
    alpha: _Probability = Field(0.05, description="Significance level after correction.")
    cluster_threshold: _Probability = Field(
        0.001, description="Uncorrected p-value that forms the clusters of `cluster_mass`."
    )
    pattern_permutations: Integer | None = Field(
        None,
        ge=0,
        le=100_000,
        description="Number of permutations that test the pattern maps. By default the study's, "
        "reduced for a large matrix to no fewer than 10 / `alpha`.",
    )


def _expand_searchlight(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value if value is None or isinstance(value, dict) else {"radius": value}


SearchlightKey = Annotated[
    Searchlight | None, BeforeValidator(_expand_searchlight, bool | float | Searchlight | None)
]
RegionsKey = Annotated[Regions, allow_shorthand("atlas", str | Regions)] | None
InferenceKey = Annotated[Inference, allow_shorthand("correction", str | Inference)]
