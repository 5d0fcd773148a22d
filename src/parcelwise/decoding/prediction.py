"""Predicting from a saved model: new images, or a table of them."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.names import normalize_column_name
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.datasets.tables.runs import compute_run_names
from parcelwise.datasets.tables.spellings import normalize_spelling
from parcelwise.datasets.tables.spreadsheet import TABLE_SUFFIXES, parse_numbers, read_cells
from parcelwise.datasets.tables.table import (
    RUN_DIGEST,
    find_spelling_problems,
    locate_images,
    resolve_runs,
)
from parcelwise.decoding.serialization import SavedModel
from parcelwise.decoding.weight_maps import apply_weight_map
from parcelwise.spaces.factory import list_all_volumes, to_path_list

_MIN_MASK_OVERLAP = 0.5
_MAX_LISTED_MAPS = 5


def predict(model: Any, images: Any, intercept: float = 0) -> pd.DataFrame:
    """Apply a saved model or a weight map to new maps, which may be on any grid.

    Parameters
    ----------
    model : the model's directory, or an image of weights
    images : images or image files, all of whose volumes are predicted, or a table of files
    intercept : added to the decision values of a weight map

    Returns
    -------
    predictions : ``path``, ``volume`` if some file has several, and ``predicted`` with each class's
        ``probability_<class>`` and ``decision_<class>``; for a weight map, ``decision`` and
        ``coverage``. ``in_training`` marks any training maps. For sparse maps such as lesions,
        ``mask_overlap`` is the proportion of the map in the model's mask; under half gives a
        warning. A table's ``subject``, ``run`` and outcome follow.
    """
    is_weight_map = not _get_file_name(model) or (
        Path(model).is_file() and Path(model).suffix not in (".json", ".safetensors")
    )
    if intercept and not is_weight_map:
        raise InputError("`intercept` applies to a weight map; a saved model has its own.")
    saved_model = None if is_weight_map else SavedModel.load(model)
    if isinstance(images, pd.DataFrame):
        cells = images.rename(columns=normalize_column_name).fillna("").astype(str)
        samples = _locate_samples(cells.reset_index(drop=True), Path("The table"), saved_model)
    else:
        samples = _list_samples(to_path_list(images), saved_model)
    if saved_model:
        outputs = saved_model.predict(samples)
    else:
        outputs = apply_weight_map(model, samples, intercept)
    identifiers = samples.filter(["path", "volume"]).reset_index(drop=True)
    predictions = identifiers.join(outputs).join(_get_outcomes(samples, saved_model))
    predictions.attrs["positive_class"] = saved_model and saved_model.outcome.get("positive_class")
    predictions.attrs["is_series"] = saved_model is not None and saved_model.standardize == "run"
    if "mask_overlap" in predictions:
        _warn_if_outside_mask(predictions)
    return predictions


def _warn_if_outside_mask(predictions: pd.DataFrame) -> None:
    paths = predictions["path"][predictions["mask_overlap"] < _MIN_MASK_OVERLAP]
    if len(paths):
        names = ", ".join(paths.unique()[:_MAX_LISTED_MAPS])
        warnings.warn(
            f"`mask_overlap` is under {_MIN_MASK_OVERLAP} for {len(paths)} of {len(predictions)} "
            f"maps, starting with {names}. The model ignores the part of a map outside its mask, "
            "so these predictions may be unreliable.",
            stacklevel=3,
        )


def _list_samples(sources: Sequence[Any], saved_model: SavedModel | None) -> pd.DataFrame:
    if not sources:
        raise InputError("`images` is empty. Pass at least one image.")
    if len(sources) == 1 and str(sources[0]).lower().endswith(TABLE_SUFFIXES):
        return _locate_samples(read_cells(Path(sources[0])), Path(sources[0]), saved_model)
    if saved_model and saved_model.confounds:
        raise InputError(
            "This model removes confounds, so it needs their values. Instead of images, pass a "
            f"table with the columns path, {', '.join(c.name for c in saved_model.confounds)}."
        )
    return _build_image_table(sources)


def _get_outcomes(samples: pd.DataFrame, saved_model: SavedModel | None) -> pd.DataFrame:
    """Return a table's exchangeability blocks and outcomes, read as the model's study read them."""
    outcome, settings = get_outcome_column(samples), saved_model.outcome if saved_model else {}
    if saved_model:
        outcome = "label" if saved_model.classes else "target"
    if (column := settings.get(outcome, outcome)) not in samples:
        return samples[[]].reset_index(drop=True)
    values = samples[column].replace({k: str(v) for k, v in settings.get("relabel", {}).items()})
    outcomes = {outcome: parse_numbers(values) if outcome == "target" else values}
    return samples.filter(["subject", "run", RUN_DIGEST]).assign(**outcomes).reset_index(drop=True)


def _locate_samples(
    cells: pd.DataFrame, path: Path, saved_model: SavedModel | None
) -> pd.DataFrame:
    if saved_model is None:
        return locate_images(cells, path, ["path"])
    confound_names = [confound.name for confound in saved_model.confounds]
    id_columns = {"run": ["subject", "run"], "subject": ["subject"]}.get(
        saved_model.standardize, []
    )
    samples = locate_images(cells, path, ["path", *confound_names, *id_columns])
    errors = find_spelling_problems(samples, id_columns)
    for confound in saved_model.confounds:
        errors += _find_misspelled_categories(samples, confound.name, confound.categories or [])
    if "run" in id_columns:
        names = compute_run_names(cells, run_length_range=saved_model.training_ranges.run_lengths)
        is_numeric = any(c.name == "run" and not c.categories for c in saved_model.confounds)
        samples, run_errors = resolve_runs(samples, names, is_numeric)
        errors += run_errors
    raise_input_errors(f"{path} cannot be used:", errors)
    return samples


def _find_misspelled_categories(
    samples: pd.DataFrame, column: str, categories: Sequence[str]
) -> Iterator[str]:
    """Yield an error per variant spelling: it would be a new category, with no effect removed."""
    spellings = {normalize_spelling(category): category for category in categories}
    unknown = samples[~samples[column].isin(categories)].drop_duplicates(column)
    for source_row, value in zip(unknown["source_row"], unknown[column], strict=True):
        if expected := spellings.get(normalize_spelling(value)):
            yield f"{source_row}: `{column}` is {value!r}. Write {expected!r}, as in training."


def _build_image_table(sources: Sequence[Any]) -> pd.DataFrame:
    """Build a samples table in which each file or image is a run."""
    files, indices = list_all_volumes(sources), {id(s): index for index, s in enumerate(sources)}
    names = [_get_file_name(source) or f"image {indices[id(source)]}" for source in files.paths]
    samples = pd.DataFrame({"path": names, "subject": "", "run": names})
    samples["source_file"] = pd.Series(list(files.paths), dtype=object)
    samples["source_row"] = [f"Map {number}" for number in range(1, len(names) + 1)]
    return samples.assign(volume=files.volumes) if any(files.volumes or []) else samples


def _get_file_name(source: Any) -> str | None:
    source = next(iter(source.values())) if isinstance(source, dict) else source
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None
