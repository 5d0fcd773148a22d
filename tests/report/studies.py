"""Results directories that are written without the workflow, from a fixed weight map."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from helpers import MASK, parse_test_config, simulate_study

from parcelwise.core.tsv import write_tsv
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.model_selection.splits import Design
from parcelwise.pipeline.reporting import build_study_settings
from parcelwise.report.results import StudyResults
from parcelwise.spaces.formats import SURFACE_SPACE_FILE, VOLUME_SPACE_FILE
from parcelwise.spaces.units import UnitSpaces
from parcelwise.stats.inference import compare_models
from parcelwise.stats.permutation_tests import run_chance_tests
from parcelwise.stats.scores import score_classes, score_splits
from parcelwise.stats.summary import compute_roc_table, summarise_scores, summarise_units

MODELS = ["linear", "svm"]


def create_settings(**keys):
    defaults = {"dataset": "demo", "models": MODELS, "permutation_models": [], "splits": 5}
    study = parse_test_config({"studies": {"s": defaults | keys}}).studies["s"]
    return build_study_settings(study, {})


def _predict(samples, design, split_count, signal, rng):
    """Return the predictions, fits and splits of models whose output is the outcome plus noise."""
    predictions, fits = [], []
    classes = sorted(set(samples["label"])) if "label" in samples else []
    outcome = "label" if classes else "target"
    for model in MODELS:
        for index in range(design.count_splits(samples, split_count)):
            for split in design.make_splits(samples, str(index)):
                keys = {"model": model, "split": index} | (
                    {"unit": split.unit} if split.unit else {}
                )
                rows = samples.iloc[split.test]
                table = rows[["path", "subject", outcome]].assign(
                    **keys, sample=split.test, group=rows[design.group]
                )
                y = rows[outcome] == classes[1] if classes else rows[outcome]
                output = signal * (y - 0.5) + rng.standard_normal(len(rows))
                table["predicted"] = np.where(output > 0, *classes[::-1]) if classes else output
                for name, sign in zip(classes, (-1, 1), strict=False):
                    table[f"probability_{name}"] = 1 / (1 + np.exp(-sign * output))
                predictions.append(table)
                fits.append(keys | {"n_train": len(split.train), "n_test": len(split.test)})
    fits = pd.DataFrame(fits).assign(n_voxels=MASK.n_features, software="parcelwise")
    splits = fits[fits["model"] == MODELS[0]].assign(untrained_classes="")
    return (
        pd.concat(predictions, ignore_index=True),
        fits,
        splits.assign(unit=splits.get("unit", "")),
    )


def _write_maps(directory, spaces, names, units, rng):
    """Each pattern is noise with one peak, which alone is significant."""
    for model in MODELS:
        rows = []
        for unit in units:
            space = spaces.load_space(unit if spaces.is_native else "")
            pattern = rng.standard_normal(space.n_features, np.float32)
            pattern[rng.integers(space.n_features)] = 12.3456
            p_values = np.where(pattern > 12, 0.05, 0.5)
            for name, sign in zip(names[::-1], (1, -1), strict=False):
                maps = {"pattern": sign * pattern, "weights": sign * np.roll(pattern, 7)}
                for kind, values in (maps | {"pattern_p_fwe": p_values}).items():
                    path = f"{unit}/{name}_{kind}{space.map_suffix}".lstrip("/")
                    space.save_map(np.float32(values), directory / "maps" / model / path)
                    rows.append({"unit": unit, "class": name, "kind": kind, "path": path})
        correction = {"method": "max_statistic", "alpha": 0.05, "cluster_threshold": 0.001}
        tables = {
            "maps": pd.DataFrame(rows),
            "inference": pd.DataFrame([correction | {"n_permutations": 99}]),
            "clusters": pd.DataFrame([{"class": names[-1], "score": 0.5, "p_fwe": 0.05}]),
        }
        for name, table in tables.items():
            write_tsv(table, directory / "maps" / model / f"{name}.tsv")


def write_results(directory, spaces=None, signal=2.0, subject_count=8, **keys):
    """Write a study of two classes or, if ``keys`` has `target`, of a target."""
    settings, rng = create_settings(permutations=99, **keys), np.random.default_rng(0)
    spaces = spaces or UnitSpaces.from_space(MASK)
    samples, _ = simulate_study(subject_count, ("cold", "heat"), n_runs=4 if settings.within else 2)
    if settings.target:
        samples = samples.drop(columns="label").assign(target=rng.standard_normal(len(samples)))
    fold_count = 5 if settings.design == "kfold" else None
    transfer = keys.get("transfer")
    design = Design(settings.design, settings.group, settings.within, 0.3, transfer, 0, fold_count)
    predictions, fits, splits = _predict(samples, design, 5, signal, rng)
    permute = partial(permute_outcomes, samples, design, 99, False)
    tests = run_chance_tests(predictions, pd.DataFrame(), samples, permute)
    if settings.within:
        # As after refitting, so that the summary has a prevalence.
        limits = {
            "is_powered": True,
            "min_p_values": dict.fromkeys(["", *samples["subject"]], 0.01),
        }
        tests = {model: replace(test, **limits) for model, test in tests.items()}
    checks = samples[["path"]].assign(coverage=1.0, amplitude=1.0, flag="", sparse=False)
    tables = {
        **{"samples": samples, "predictions": predictions, "fits": fits, "splits": splits},
        "checks": checks,
        "scores": score_splits(predictions),
        "class_scores": score_classes(predictions),
        "summary": summarise_scores(predictions, fits, tests, keys.get("positive_class")),
        "units": summarise_units(predictions, fits, tests),
        "roc": compute_roc_table(predictions),
        "comparisons": compare_models(predictions, fits),
    }
    for name, table in tables.items():
        write_tsv(table, directory / f"{name}.tsv")
    is_volume = spaces.load_space(next(iter(spaces.masks))).map_suffix == ".nii.gz"
    spaces.save(directory / (VOLUME_SPACE_FILE if is_volume else SURFACE_SPACE_FILE))
    shape = len(samples), max(spaces.count_features().values())
    np.save(directory / "matrix.npy", rng.standard_normal(shape, np.float32))
    units = [*spaces.masks, *(samples["subject"].unique() if settings.within else [])]
    names = [settings.target] if settings.target else ["cold", "heat"]
    _write_maps(directory, spaces, names, dict.fromkeys(units), rng)
    return StudyResults(directory, settings)
