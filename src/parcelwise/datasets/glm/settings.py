"""The settings of the GLM, and the inputs of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class GlmSettings:
    """The values of the config section `glm`, which documents them."""

    betas: str
    condition: str
    baseline: list[Any]
    hrf: str
    high_pass: float
    noise_model: str
    confounds: list[str] | None
    repetition_time: float | None
    slice_time_ref: float | None


@dataclass(frozen=True)
class Run:
    """The files and timing of a run. An absent file is the empty string."""

    bold: str
    bold_right: str
    events: str
    confounds: str
    mask: str
    n_volumes: int
    repetition_time: float
    slice_time_ref: float

    def to_cells(self) -> dict[str, str]:
        """Return the run's columns of the samples table."""
        return {f"source_{name}": str(value) for name, value in vars(self).items()}

    @classmethod
    def from_cells(cls, cells: Mapping[Any, Any]) -> Self:
        types = cls.__annotations__
        return cls(**{name: parse(cells[f"source_{name}"]) for name, parse in types.items()})
