"""The stored format of a fitted model, and prediction from it."""

import json
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import numpy as safetensors

from parcelwise import __version__
from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.core.matrix import compute_affine_scores
from parcelwise.datasets.missing import MissingEncoding
from parcelwise.datasets.reader import MapReader
from parcelwise.decoding.confounds import Confound, build_design_matrix
from parcelwise.decoding.feature_extraction import iter_features
from parcelwise.decoding.imputation import Imputer
from parcelwise.decoding.input_validation import (
    TrainingDataRanges,
    compute_map_digests,
    measure_mask_overlaps,
)
from parcelwise.decoding.outputs import compute_class_outputs
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import restore_space
from parcelwise.spaces.units import NativeSpace

FORMAT_VERSION = 2
_METADATA_FILE, _ARRAYS_FILE = "model.json", "weights.safetensors"


@dataclass(frozen=True, eq=False)
class SavedModel:
    """Scores are ``features @ coef.T - confounds @ confound_coef.T + intercept``.

    Attributes
    ----------
    space : the feature space
    coef, intercept, confound_coef : one row for each class, or a single row for a target
    classes : the class names, or None for a target
    standardize : "none", "image", "run" or "subject"
    reader : how new maps are resampled and smoothed
    training_ranges : the ranges against which new maps are validated
    encoding, imputer : which values are missing, and their imputation. Format 1 has no missing
        values: NaN counts as 0.
    native_space : the unit whose native space the model is in, or None for a common space
    training_digests : those of `compute_map_digests`, to recognise a training map
    outcome : the study's `label` or `target` column, `relabel` and `positive_class`, where set
    has_probabilities : whether the softmax of the scores is the class probabilities
    """

    space: FeatureSpace
    coef: np.ndarray
    intercept: np.ndarray
    confound_coef: np.ndarray
    classes: list[str] | None
    confounds: list[Confound]
    standardize: str
    reader: MapReader
    training_ranges: TrainingDataRanges
    encoding: MissingEncoding = MissingEncoding.NONE
    imputer: Imputer | None = None
    native_space: NativeSpace | None = None
    has_probabilities: bool = True
    training_digests: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    outcome: dict[str, Any] = field(default_factory=dict)

    def save(self, directory: PathLike, provenance: dict[str, Any]) -> None:
        """Write the model to ``directory``. ``provenance`` is stored as informational metadata."""
        arrays = {name: getattr(self, name) for name in ("coef", "intercept", "confound_coef")}
        arrays |= {"training_digests": self.training_digests} | self.space.to_arrays()
        if self.imputer:
            arrays |= {"imputer_coef": self.imputer.coef, "imputer_template": self.imputer.template}
        array_bytes = safetensors.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        metadata = {
            "format_version": FORMAT_VERSION,
            "parcelwise_version": __version__,
            "origin": provenance,
            "classes": self.classes,
            "confounds": [asdict(confound) for confound in self.confounds],
            "standardize": self.standardize,
            "reader": asdict(self.reader),
            "likeness": asdict(self.training_ranges),
            "has_probabilities": self.has_probabilities,
            "missing": self.encoding,
            "native_space": self.native_space and asdict(self.native_space),
        }
        _write_model(Path(directory), metadata | {"outcome": self.outcome}, array_bytes)

    @classmethod
    def load(cls, directory: PathLike) -> SavedModel:
        """Read a model's directory, and verify its checksum."""
        directory = path.parent if (path := Path(directory)).name == _METADATA_FILE else path
        if not (directory / _METADATA_FILE).is_file():
            paths = [*directory.glob(f"*/{_METADATA_FILE}"), *Path().glob("results/*/models/*")]
            examples = dict.fromkeys(str(path.parent if path.is_file() else path) for path in paths)
            example = " or ".join(list(examples)[:4]) or "results/STUDY/models/MODEL"
            raise InputError(f"{directory} is not a saved model. Use a directory like {example}.")
        corruption_error = InputError(f"The model {directory} is corrupt. Copy or fit it again.")
        try:
            metadata = json.loads((directory / _METADATA_FILE).read_bytes())
            is_newer = metadata["format_version"] > FORMAT_VERSION
            if not is_newer:
                array_bytes = (directory / _ARRAYS_FILE).read_bytes()
                checksum = metadata.pop("sha256")
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise corruption_error from error
        if is_newer:
            raise InputError(f"{directory} was saved by a newer parcelwise. Upgrade to use it.")
        if _compute_checksum(metadata, array_bytes) != checksum:
            raise corruption_error
        arrays = safetensors.load(array_bytes)
        native_space = metadata.get("native_space")
        imputer = None
        if "imputer_coef" in arrays:
            imputer = Imputer(arrays["imputer_coef"], arrays["imputer_template"])
        return cls(
            restore_space(arrays),
            arrays["coef"],
            arrays["intercept"],
            arrays["confound_coef"],
            metadata["classes"],
            [Confound(**confound) for confound in metadata["confounds"]],
            metadata["standardize"],
            MapReader(**metadata.get("reader") or {"preserve_background": metadata["keep_gaps"]}),
            TrainingDataRanges(**metadata["likeness"]),
            MissingEncoding(metadata.get("missing", MissingEncoding.NONE)),
            imputer,
            native_space and NativeSpace(**native_space),
            metadata.get("has_probabilities", True),
            arrays.get("training_digests", np.empty(0, np.int64)),
            metadata.get("outcome", {}),
        )

    def predict(self, samples: pd.DataFrame) -> pd.DataFrame:
        """Return ``predicted``, and each class's outputs, for the maps of a samples table."""
        if self.native_space:
            self.native_space.check_samples(samples)
        design = build_design_matrix(self.confounds, samples)
        scores = -design @ self.confound_coef.T
        digests = np.zeros(len(samples), np.int64)
        for rows, features in iter_features(self, samples, design):
            if self.training_digests.size:
                digests[rows] = compute_map_digests(features.base)
            scores[rows] += compute_affine_scores(features, self.coef, self.intercept)
        table = self._format_scores(scores)
        if self.reader.is_sparse:
            table["mask_overlap"] = measure_mask_overlaps(samples, self.space).round(4)
        is_trained = np.isin(digests, self.training_digests)
        return table.assign(in_training=is_trained) if is_trained.any() else table

    def _format_scores(self, scores: np.ndarray) -> pd.DataFrame:
        if self.classes is None:
            return pd.DataFrame({"predicted": [float(f"{score:.9g}") for score in scores[:, 0]]})
        columns = {"predicted": np.array(self.classes)[scores.argmax(axis=1)]}
        for kind, values in compute_class_outputs(scores, self.has_probabilities).items():
            names = (f"{kind}_{name}" for name in self.classes)
            columns |= zip(names, values.T, strict=True)
        return pd.DataFrame(columns)


def export_models(source: Path, destination: Path, outcome: dict[str, Any]) -> None:
    """Copy the models under ``source``, and set their ``outcome``, on which no fit depends."""
    for path in source.glob(f"**/{_METADATA_FILE}"):
        metadata = json.loads(path.read_bytes()) | {"outcome": outcome}
        del metadata["sha256"]
        directory = destination / path.parent.relative_to(source)
        _write_model(directory, metadata, path.with_name(_ARRAYS_FILE).read_bytes())


def _write_model(directory: Path, metadata: dict[str, Any], array_bytes: bytes) -> None:
    with open_atomic_output(directory / _ARRAYS_FILE) as temporary_path:
        temporary_path.write_bytes(array_bytes)
    metadata = metadata | {"sha256": _compute_checksum(metadata, array_bytes)}
    with open_atomic_output(directory / _METADATA_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(metadata, indent=2, ensure_ascii=False), "utf-8")


def _compute_checksum(metadata: dict[str, Any], array_bytes: bytes) -> str:
    return sha256(json.dumps(metadata, sort_keys=True).encode() + array_bytes).hexdigest()
