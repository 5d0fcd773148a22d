"""Chance level, error rate, coverage and power of `fgl` and `linear`, on synthetic studies.

Every study goes through the functions that a run's jobs call, from the config to the summary.
``python benchmarks/null_studies.py`` prints Markdown tables, and exits 1 if a criterion is missed.
"""

import argparse
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from parcelwise.core.matrix import take_rows
from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.fitting import FitSettings
from parcelwise.decoding.folds import iter_split_fits
from parcelwise.decoding.permutation_test import predict_permutations
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.model_selection.splits import Design
from parcelwise.parcellation.parcels import compute_ward_parcels
from parcelwise.pipeline.config import parse_config
from parcelwise.pipeline.stages import get_design_settings, get_feature_settings
from parcelwise.spaces.volume.space import load_mask
from parcelwise.stats.inference import estimate_score
from parcelwise.stats.permutation_tests import (
    run_held_out_tests,
    run_refit_test,
    score_permutations,
)
from parcelwise.stats.summary import summarise_scores

SHAPE = (8, 8, 6)
MASK = load_mask(nib.Nifti1Image(np.ones(SHAPE, np.uint8), np.eye(4)))
DESIGNS = {
    "holdout": {},
    "kfold": {"design": "kfold", "splits": 5},
    "leave_one_out": {"design": "leave_one_out"},
    "transfer": {"transfer": {"column": "site", "train": ["A"], "test": ["B"]}},
    "within": {"within": "subject", "group": "run", "design": "leave_one_out"},
}
CONFOUNDS = ["motion", "random_1", "random_2", "random_3"]
PERMUTATION_COUNT = 99
PEERS = {
    "ridge": lambda: RidgeClassifierCV(
        MASK.n_features * np.logspace(-3, 3, 13), class_weight="balanced"
    ),
    "svc": lambda: SVC(kernel="linear", class_weight="balanced"),
}


@dataclass(frozen=True)
class Case:
    design: str
    labels: str
    ratio: int
    has_confounds: bool
    subject_count: int


def list_cases(subject_counts=(12, 20, 60)):
    factors = DESIGNS, ["within", "between"], [1, 4], [False, True], subject_counts
    return [Case(*values) for values in product(*factors)]


def make_samples(case, rng):
    subjects = np.arange(case.subject_count)
    if (case.design, case.labels) == ("within", "between"):
        # A subject's own model needs both classes, so here the labels differ between its runs.
        samples = pd.DataFrame(product(subjects, range(10)), columns=["subject", "run"])
        samples["label"] = samples["run"] < 10 / (1 + case.ratio)
    elif case.labels == "between":
        labels = subjects < round(case.subject_count / (1 + case.ratio))
        samples = pd.DataFrame({"subject": subjects, "run": 0, "label": labels})
    else:
        runs = range(3 if case.design == "within" else 1)
        rows = product(subjects, runs, [True] + [False] * case.ratio)
        samples = pd.DataFrame(rows, columns=["subject", "run", "label"])
    samples["site"] = np.where(samples["subject"] % 2, "B", "A")
    # Subject names say nothing of the label.
    samples["subject"] = rng.permutation(subjects)[samples["subject"]]
    samples[CONFOUNDS] = rng.standard_normal((len(samples), len(CONFOUNDS)))
    samples["motion"] += samples["label"]
    return samples


def draw_fields(count, rng):
    """Return maps of unit variance: half white noise, half smooth noise."""
    white, rough = rng.standard_normal((2, count, *SHAPE))
    smooth = ndimage.gaussian_filter(rough, (0, 1, 1, 1), mode="wrap")
    return ((white + smooth / smooth.std()) / np.sqrt(2)).reshape(count, -1)


def simulate_study(case, effect, seed):
    """Return a samples table and its matrix. ``effect`` is the distance between the classes.

    Subjects have their own mean map and amplitude. With confounds, `motion` differs by 1 SD between
    the classes and changes the maps, so it would be decoded if it were not removed.
    """
    rng = np.random.default_rng(seed)
    samples = make_samples(case, rng)
    subjects = samples["subject"].to_numpy()
    signal, artefact = draw_fields(2, rng) / np.sqrt(MASK.n_features)
    X = draw_fields(len(samples), rng) + 0.5 * draw_fields(case.subject_count, rng)[subjects]
    X *= rng.lognormal(0, 0.15, (case.subject_count, 1))[subjects]
    X += effect * np.outer(samples["label"], signal)
    X += 5 * case.has_confounds * np.outer(samples["motion"], artefact)
    samples["label"] = np.where(samples["label"], "patient", "control")
    return samples.astype(str), X.astype(np.float32)


def create_fits(case, model, samples, X, seed):
    """Return the model's fit to each split, as the workflow's jobs create them."""
    settings = {"dataset": "demo", "models": [model], "seed": seed, **DESIGNS[case.design]}
    settings["confounds"] = CONFOUNDS * case.has_confounds
    study = parse_config({"studies": {"s": settings}}).studies["s"]
    data = Preprocessor(Dataset.from_space(samples, X, MASK), **get_feature_settings(study))
    design, fit_settings = (
        Design(**get_design_settings(study)),
        FitSettings(**study.models[model].fit_settings),
    )
    folds = map(str, range(design.count_splits(samples, study.splits)))
    fits = [
        fit for fold in folds for fit in iter_split_fits(data, design, fit_settings, fold, None)
    ]
    for fit in fits if fit_settings.tree else []:
        X_train = take_rows(fit.features.X, fit.split.train)
        fit.parcels = compute_ward_parcels(X_train, fit.features.space, random_state=seed)
    return fits


def predict_with_peer(fit, peer):
    model = make_pipeline(StandardScaler(), PEERS[peer]())
    model.fit(fit.read_training_features(), fit.y[fit.split.train])
    return np.array(fit.classes)[model.predict(fit.read_test_features())]


def evaluate_study(case, model, effect, seed):
    """Return one row of results. With signal, the peers are fitted too."""
    with threadpool_limits(1):
        fits = create_fits(case, model, *simulate_study(case, effect, seed), seed)
        predictions = pd.concat(
            fit.predict_test().assign(model=model, split=fit.fold, unit=fit.split.unit)
            for fit in fits
        )
        sizes = pd.DataFrame({"n_train": [len(fit.split.train) for fit in fits]})
        samples, fixed_prior = fits[0].dataset.samples, model == "fgl"
        permutations = predict_permutations(fits, PERMUTATION_COUNT, fixed_prior)
        tests = {model: run_refit_test(predictions, score_permutations(*permutations, fixed_prior))}
        summary = summarise_scores(predictions, sizes, tests).iloc[0]
        permute = partial(permute_outcomes, samples, fits[0].design, PERMUTATION_COUNT, False)
        held_out_test = run_held_out_tests(predictions, samples, permute)[model]
        row = asdict(case) | {"model": model, "effect": effect}
        row |= summary[["balanced_accuracy", "low", "high", "p_value"]].to_dict()
        row |= summary[["roc_auc", "roc_auc_low", "roc_auc_high"]].to_dict()
        row["held_out_p_value"] = held_out_test.p_values[""]
        for peer in PEERS if effect else []:
            predicted = np.concatenate([predict_with_peer(fit, peer) for fit in fits])
            row[peer] = estimate_score(predictions.assign(predicted=predicted), 1).value
    return row


def list_studies(cases, repeats, first_seed=0):
    """Return the arguments of `evaluate_study`, given the repeats for each model and effect."""
    studies = []
    for case, ((model, effect), count) in product(cases, repeats.items()):
        # The repeats go where a study's score varies most. `within` averages over many models.
        factor = 0.25 if case.design == "within" else 2 if case.labels == "between" else 0.5
        studies += [(case, model, effect)] * math.ceil(factor * count)
    return [(*study, seed) for seed, study in enumerate(studies, first_seed)]


def summarise_cases(results):
    """Return each case's gap in points, to chance or to the better peer, and its error."""
    keys = ["model", "effect", *Case.__annotations__]
    gaps = pd.Series(0.0, results.index)
    for key, studies in results.groupby(keys):
        reference = studies[studies[list(PEERS)].mean().idxmax()] if key[1] else 0.5
        gaps[studies.index] = 100 * (studies["balanced_accuracy"] - reference)
    cases = results.assign(gap=gaps).groupby(keys)["gap"].agg(["mean", "var", "size"]).reset_index()
    # A case has few studies, so the variance is pooled over those of the same size and design.
    pools = cases.assign(squares=cases["var"] * (cases["size"] - 1), df=cases["size"] - 1).groupby(
        ["effect", "design", "labels", "subject_count"]
    )
    df = pools["df"].transform("sum")
    return cases.assign(
        error=np.sqrt(pools["squares"].transform("sum") / df / cases["size"]), df=df
    )


def find_failures(results):
    """Return a line for each criterion that is missed."""
    cases, null = summarise_cases(results), results[results["effect"] == 0]
    # Simulation error: a 95% band that holds for all cases together.
    margin = cases["error"] * stats.t.isf(0.025 / len(cases), cases["df"])
    is_biased = (cases["effect"] == 0) & (cases["mean"].abs() > 3 + margin)
    is_behind = (cases["effect"] > 0) & (cases["mean"] < -2 - margin)
    failures = [str(row) for row in cases[is_biased | is_behind].to_dict("records")]
    for column in ("p_value", "held_out_p_value"):
        if (rate := (null[column].dropna() <= 0.05).mean()) > 0.065:
            failures.append(f"{rate:.1%} of null studies have {column} <= 0.05.")
    for model, studies in null.groupby("model"):
        if (coverage := compute_coverage(studies)) < 0.92:
            failures.append(f"{coverage:.1%} of the intervals of {model} cover chance.")
    return failures


def compute_coverage(studies):
    return ((studies["low"] <= 0.5) & (studies["high"] >= 0.5)).mean()


def print_tables(results):
    null, signal = results[results["effect"] == 0], results[results["effect"] > 0]
    print("| Noise | Model | Studies | Balanced accuracy | Intervals with chance | p ≤ 0.05 |")
    print("|---|---|---|---|---|---|")
    for factor in [np.full(len(null), "all"), *Case.__annotations__]:
        for (value, model), studies in null.groupby([factor, "model"]):
            name = f"{factor} {value}" if isinstance(factor, str) else value
            scores, p_values = 100 * studies["balanced_accuracy"], studies["p_value"].dropna()
            rate = f"{(p_values <= 0.05).mean():.1%}" if len(p_values) else ""
            mean = f"{scores.mean():.1f} ± {scores.sem():.1f}"
            cells = name, model, len(studies), mean, f"{compute_coverage(studies):.1%}", rate
            print("|", " | ".join(map(str, cells)), "|")
    print("\n| p ≤ 0.05 | Effect | Studies | Refit | Held-out | AUC | Its intervals with 0.5 |")
    print("|---" * 7 + "|")
    for (design, effect), studies in results.query("model == 'linear'").groupby(
        ["design", "effect"]
    ):
        rates = (studies[["p_value", "held_out_p_value"]] <= 0.05).mean()
        coverage = ((studies["roc_auc_low"] <= 0.5) & (studies["roc_auc_high"] >= 0.5)).mean()
        values = (f"{value:.1%}" for value in [*rates, studies["roc_auc"].mean(), coverage])
        print("|", " | ".join(map(str, [design, effect, len(studies), *values])), "|")
    print("\n| Signal | Studies | `linear` | Ridge | SVC |\n|---|---|---|---|---|")
    for (labels, ratio), studies in signal.groupby(["labels", "ratio"]):
        means = 100 * studies[["balanced_accuracy", *PEERS]].mean()
        cells = f"{labels}, {ratio}:1", len(studies), *(f"{mean:.1f}" for mean in means)
        print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--linear", type=int, default=6, help="repeats on noise")
    parser.add_argument("--fgl", type=int, default=2, help="repeats on noise")
    parser.add_argument("--signal", type=int, default=3, help="repeats of `linear` with signal")
    parser.add_argument("--seed", type=int, default=0, help="that of the first study")
    parser.add_argument("--output", type=Path, help="a TSV for each study's results")
    options = parser.parse_args()
    repeats = {
        ("linear", 0): options.linear,
        ("fgl", 0): options.fgl,
        ("linear", 6): options.signal,
    }
    repeats = {key: count for key, count in repeats.items() if count}
    studies = list_studies(list_cases(), repeats, options.seed)
    with ProcessPoolExecutor() as pool:
        rows = pool.map(evaluate_study, *zip(*studies, strict=True), chunksize=2)
        results = pd.DataFrame(tqdm(rows, "Simulating", len(studies), mininterval=30))
    if options.output:
        results.to_csv(options.output, sep="\t", index=False)
    print_tables(results)
    sys.exit("\n".join(find_failures(results)) or None)


if __name__ == "__main__":
    main()
