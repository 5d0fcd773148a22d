"""Fitting a model to each split of a fold, and writing the results."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from parcelwise.core.files import open_atomic_output
from parcelwise.core.matrix import MatrixView
from parcelwise.core.names import make_file_stems
from parcelwise.core.tsv import write_tsv
from parcelwise.decoding.fitting import FitSettings, SplitFit
from parcelwise.decoding.input_validation import TrainingDataRanges, compute_training_digests
from parcelwise.decoding.parcels import ParcelSource
from parcelwise.decoding.patterns import compute_fit_maps
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.decoding.serialization import SavedModel
from parcelwise.model_selection.splits import Design, parse_fold
from parcelwise.spaces.units import NativeSpace


@dataclass(frozen=True, eq=False)
class FitResult:
    """The outputs of one model on one split.

    Attributes
    ----------
    predictions : a row for each test sample, with any class probabilities
    diagnostics : the fit's size and time, and the estimator's diagnostic attributes
    maps : (n_maps, n_features) arrays by kind, if they were requested
    """

    predictions: pd.DataFrame
    diagnostics: dict[str, Any]
    maps: dict[str, np.ndarray] | None


def evaluate_fit(fit: SplitFit, with_maps: bool) -> FitResult:
    """Train the model if it is not yet trained, and predict the test samples."""
    predictions, diagnostics = fit.predict_test(), fit.get_diagnostics()
    maps = compute_fit_maps(fit) if with_maps and fit.is_affine else None
    return FitResult(predictions, diagnostics, maps)


def iter_split_fits(
    preprocessor: Preprocessor,
    design: Design,
    settings: FitSettings,
    fold: str,
    source: ParcelSource | None,
    checkpoint: Path | None = None,
) -> Iterator[SplitFit]:
    """Yield a fit, not yet trained, for each split of a fold."""
    splits = design.make_splits(preprocessor.dataset.samples, fold)
    for index, split in enumerate(tqdm(splits, "Fitting", delay=5, disable=len(splits) == 1)):
        yield SplitFit(preprocessor, design, settings, fold, split, index, source, checkpoint)


def record_fold(
    fits: Iterator[SplitFit], model: str, fold: str, maps: bool, directory: Path
) -> None:
    """Train, then write the predictions, each fit's diagnostics and, with ``maps``, its maps."""
    index, fraction = parse_fold(fold)
    predictions, diagnostics = [], []
    for fit in fits:
        keys = {"model": model, "split": index}
        keys |= {"unit": fit.split.unit} if fit.split.unit else {}
        keys |= {"fraction": fraction} if fraction else {}
        result = evaluate_fit(fit, maps)
        predictions.append(pd.DataFrame(keys, result.predictions.index).join(result.predictions))
        diagnostics.append(keys | result.diagnostics)
        if result.maps:
            save_fit_maps(fit, result.maps, directory)
    write_tsv(pd.concat(predictions), directory / "predictions.tsv")
    write_tsv(pd.DataFrame(diagnostics), directory / "fits.tsv")


def save_models(
    fits: Iterator[SplitFit], model: str, directory: Path, maps_directory: Path
) -> None:
    """Train on all samples and save the model; with ``within``, one subdirectory per unit."""
    # Whether a user's estimator is affine can depend on the number of classes.
    for fit in (fit for fit in fits if fit.is_affine):
        dataset, train, standardize = fit.dataset, fit.split.train, fit.preprocessor.standardize
        units = list(fit.design.get_units(dataset.samples))
        coef, intercept = fit.get_affine_map(centre=False)
        X_train = MatrixView(dataset.matrix, train, fit.features.X.columns)
        reader = fit.preprocessor.fit_reader(train)
        saved_model = SavedModel(
            fit.features.space,
            coef,
            intercept,
            coef @ fit.features.slopes.T,
            [fit.classes[index] for index in fit.estimator.classes_] if fit.classes else None,
            fit.features.confounds,
            standardize,
            reader,
            TrainingDataRanges.fit(
                X_train, dataset.samples.iloc[train], standardize, reader.is_sparse
            ),
            encoding=fit.features.encoding,
            has_probabilities=bool(getattr(fit.estimator, "has_softmax_", True)),
            training_digests=compute_training_digests(X_train),
            imputer=fit.features.fit_imputer(),
            native_space=NativeSpace.from_unit(dataset.spaces, fit.split.unit),
        )
        provenance = {"model": model, "n_samples": len(train), **asdict(fit.settings)}
        saved_model.save(directory / make_file_stems(units)[fit.position], provenance)
        save_fit_maps(fit, compute_fit_maps(fit), maps_directory)


def save_fit_maps(fit: SplitFit, maps: dict[str, np.ndarray], directory: Path) -> None:
    with open_atomic_output(directory / f"maps-{fit.position}.npz") as temporary_path:
        space = np.array(fit.dataset.get_space_key(fit.split.train))
        np.savez(temporary_path, allow_pickle=False, space=space, unit=fit.split.unit, **maps)
