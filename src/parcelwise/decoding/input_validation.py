"""Validation of new maps against the coverage, amplitude and run length of the training maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.matrix import Matrix, iter_row_blocks, iter_slices
from parcelwise.datasets.preparation import BATCH_BYTES
from parcelwise.datasets.quality_checks import measure_maps
from parcelwise.datasets.reader import MapReader
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import MapFiles, derive_space
from parcelwise.spaces.surface.reading import is_surface_source

_MIN_RELATIVE_COVERAGE = 2 / 3
_MAX_AMPLITUDE_RATIO = 5
_MAX_RUN_LENGTH_RATIO = 2
_MIN_DIGESTED_FEATURES = 200


def compute_map_digests(X: Matrix) -> np.ndarray:
    """Return a 64-bit digest of each map's signs of differences, which rescaling leaves intact."""
    rises = (np.diff(row) > 0 for _, block in iter_row_blocks(X) for row in block)
    digests = (blake2b(np.packbits(row).tobytes(), digest_size=8).digest() for row in rises)
    return np.frombuffer(b"".join(digests), "<i8")


def compute_training_digests(X: Matrix) -> np.ndarray:
    """Return the digests that identify maps. Empty maps, or maps of a few voxels, can coincide."""
    if X.shape[1] < _MIN_DIGESTED_FEATURES:
        return np.empty(0, np.int64)
    return np.setdiff1d(compute_map_digests(X), compute_map_digests(np.zeros((1, X.shape[1]))))


def measure_mask_overlaps(samples: pd.DataFrame, space: FeatureSpace) -> np.ndarray:
    """Return the proportion of each map's absolute values that is in ``space``; NaN if it is empty.

    Maps are read on their own grid, which may extend beyond that of ``space``.
    """
    mask_img = space.to_img(np.ones(space.n_features, np.uint8))
    files, overlaps = MapFiles.from_table(samples), np.full(len(samples), np.nan)
    is_surface = is_surface_source(files.paths[0])
    grids = [0] * len(files) if is_surface else [header.grid for header in files.read_headers()]
    for grid in dict.fromkeys(grids):
        rows = np.flatnonzero([other == grid for other in grids])
        sources = MapFiles.from_table(samples.iloc[rows].drop_duplicates("path")).paths
        try:
            support = derive_space(sources, None)
        except InputError:
            # Empty maps have no support, but are valid lesion maps.
            continue
        is_inside = support.load_labels(mask_img) != 0
        for batch in iter_slices(len(rows), 4 * support.n_features, BATCH_BYTES):
            X = MapReader(is_sparse=True).read(samples.iloc[rows[batch]], support)
            np.abs(X, out=X)
            with np.errstate(invalid="ignore"):
                overlaps[rows[batch]] = (X @ is_inside) / X.sum(axis=1)
    return overlaps


@dataclass(frozen=True)
class TrainingDataRanges:
    """The minimum coverage of the training maps, and three (minimum, maximum) ranges.

    Attributes
    ----------
    amplitudes : None if each map is standardised
    run_lengths : None unless each run is standardised
    subject_map_counts : None unless each subject is centred. The minimum is the fewest classes that
        a subject has, or 2.
    """

    coverage: float
    amplitudes: Sequence[float] | None
    run_lengths: Sequence[int] | None
    subject_map_counts: Sequence[int] | None = None

    @classmethod
    def fit(
        cls, X: Matrix, samples: pd.DataFrame, standardize: str, is_sparse: bool = False
    ) -> TrainingDataRanges:
        """Measure the training maps. A sparse map, such as a lesion, may be arbitrarily small."""
        coverage, amplitude = measure_maps(X)
        amplitudes = run_lengths = subject_map_counts = None
        if standardize != "image":
            amplitudes = [0 if is_sparse else float(amplitude.min()), float(amplitude.max())]
        if standardize == "run":
            lengths = samples.groupby(["subject", "run"]).size()
            run_lengths = [int(lengths.min()), int(lengths.max())]
        elif standardize == "subject":
            subjects = samples.groupby("subject")
            class_count = subjects["label"].nunique().min() if "label" in samples else 0
            subject_map_counts = [max(int(class_count), 2), int(subjects.size().max())]
        min_coverage = 0 if is_sparse else float(coverage.min())
        return cls(min_coverage, amplitudes, run_lengths, subject_map_counts)

    def check_subject(self, maps: pd.DataFrame) -> None:
        """Reject too few maps to centre a subject on, or unnamed maps of several subjects."""
        min_count, max_count = self.subject_map_counts or (2, len(maps))
        subject = maps["subject"].iloc[0]
        if len(maps) < min_count or (not subject and len(maps) > max_count):
            owner = f"subject '{subject}'" if subject else "a subject"
            raise InputError(
                f"{maps['source_row'].iloc[0]} starts {len(maps)} map{'s' * (len(maps) > 1)} of "
                f"{owner}. With `standardize: subject`, the model needs {min_count} or more of "
                "each subject, with the classes in the proportions of training. Pass all maps of "
                "one subject, or a table with a `subject` column."
            )

    def check_run(self, run: pd.DataFrame) -> None:
        """Reject a partial run or concatenated runs, which would be centred on the wrong mean."""
        min_length, max_length = self.run_lengths or (1, len(run))
        if not min_length / _MAX_RUN_LENGTH_RATIO < len(run) < max_length * _MAX_RUN_LENGTH_RATIO:
            raise InputError(
                f"{run['source_row'].iloc[0]} starts a run of {len(run)} maps, but the model was "
                f"trained on runs of {min_length} to {max_length}. Pass complete runs with the "
                "training classes: one file per run, or a table with a `run` column."
            )

    def check_maps(self, X: Matrix, samples: pd.DataFrame) -> None:
        low, high = self.amplitudes or (0, np.inf)
        names, errors = samples["source_row"] + ": " + samples["path"], []
        for name, coverage, amplitude in zip(names, *measure_maps(X), strict=True):
            if coverage < _MIN_RELATIVE_COVERAGE * self.coverage:
                errors.append(
                    f"{name} has data in {coverage:.0%} of the model's voxels, and every training "
                    f"map in at least {self.coverage:.0%}. Pass a complete, unthresholded map."
                )
            elif not low / _MAX_AMPLITUDE_RATIO <= amplitude <= high * _MAX_AMPLITUDE_RATIO:
                errors.append(
                    f"{name} has a root mean square of {amplitude:.3g}, and the training maps of "
                    f"{low:.3g} to {high:.3g}. Pass the same type of map in the same units, or "
                    "train with `standardize: image`."
                )
        raise_input_errors("These maps are outside the range of the model's training maps:", errors)
