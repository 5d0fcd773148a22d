"""The keys of a study's first-level GLM."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from parcelwise.core.names import normalize_column_name
from parcelwise.pipeline.schema import CellValue, Section, UniqueList


class Glm(Section):
    """The model that is fitted to each run of a table with `events`."""

    betas: Literal["run", "trial"] = Field(
        "run",
        description="One beta for each condition of each `run`, or for each `trial` by least "
        "squares separate.",
    )
    condition: Annotated[str, AfterValidator(normalize_column_name)] = Field(
        "trial_type", description="Column of the events files that names the conditions."
    )
    baseline: list[CellValue] = Field(
        [], description="Conditions to leave unmodelled as the implicit baseline, such as `[rest]`."
    )
    hrf: Literal["glover", "spm"] = Field("glover", description="Haemodynamic response function.")
    high_pass: float = Field(
        0.01, ge=0, le=0.1, description="Cutoff of the cosine drift regressors, in Hz."
    )
    noise_model: Literal["ar1", "ols"] = Field(
        "ar1", description="Prewhitening by each voxel's `ar1` coefficient, or none (`ols`)."
    )
    confounds: UniqueList[str] | None = Field(
        None,
        description="Nuisance regressors: columns of the confounds files, or fMRIPrep's `motion`, "
        "`motion24`, `wm_csf`, `global_signal`, `compcor` and `scrub`. By default `motion` for "
        "fMRIPrep's files, and every column of others.",
    )
    repetition_time: Annotated[float, Field(gt=0, le=60)] | None = Field(
        None, description="In seconds. It overrides the sidecars and the headers."
    )
    slice_time_ref: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None,
        description="Time of the reference slice, as a proportion of the repetition time. By "
        "default from the sidecar's `StartTime`, else 0.",
    )
