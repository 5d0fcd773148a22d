"""The accuracy of `fgl` and `linear` on every real study, beside their peers on the same splits.

Run ``PARCELWISE_TEST_DATA=directory python benchmarks/accuracy.py``; it prints Markdown tables.
"""

import argparse
import os
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from command import start_command
from joblib import Memory
from peers import ANOVA_PEER, predict_with_nilearn, predict_with_peers
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import GroupShuffleSplit
from threadpoolctl import threadpool_limits

import parcelwise as pw
from parcelwise.core.matrix import take_rows
from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.samples import encode_outcome
from parcelwise.datasets.sources.voronoi import simulate_voronoi
from parcelwise.decoding.preprocessing import Preprocessor

STUDIES = {
    "pain-rejection": {},
    "word-object": {},
    "pain-trials": {},
    "haxby": {"group": "run", "standardize": "run", "drop": {"label": ["rest"]}},
    "haxby-bold": {"group": "run", "glm": {}},
    "aphasia-lesions": {},
    "thickness": {"mesh": "fsaverage5"},
}
# nilearn's support vector regression takes minutes for each split of these.
MAX_NILEARN_SPLITS = {"aphasia-lesions": 2}


def load_study(name, cache_directory):
    """Have the workflow read the study, and return its preprocessor with the default options."""
    settings, directory = STUDIES[name], cache_directory / name
    results = directory / "results" / "study"
    if not (results / "matrix.npy").exists():
        table = Path(os.environ["PARCELWISE_TEST_DATA"], name, "samples.tsv").resolve()
        process = start_command(directory, {"table": str(table), **settings}, "matrix")
        assert process.wait() == 0, (directory / "output.log").read_text()
    space = results / "space.npz" if (results / "space.npz").exists() else results / "mask.nii.gz"
    dataset = Dataset.load(results / "samples.tsv", results / "matrix.npy", space)
    return Preprocessor(dataset, True, settings.get("standardize", "none"))


def iter_scores(name, options, cache_directory):
    """Yield each split's balanced accuracy or R² of each model, in percent."""
    preprocessor, memory = load_study(name, cache_directory), Memory(cache_directory, verbose=0)
    samples = preprocessor.dataset.samples
    y, classes = encode_outcome(samples)
    groups = samples[STUDIES[name].get("group", "subject")].to_numpy(str)
    compute_score = balanced_accuracy_score if classes else r2_score
    fgl = pw.FGLClassifier if classes else pw.FGLRegressor
    linear = pw.LinearClassifier if classes else pw.LinearRegressor
    splitter = GroupShuffleSplit(options.splits, test_size=0.3, random_state=options.seed)
    for index, (train, test) in enumerate(splitter.split(y, groups=groups)):
        features = preprocessor.fit(train)
        X, X_test = features.X[train], features.X[test]
        predictions = {
            label: model.fit(X, y[train], groups[train]).predict(X_test)
            for label, model in [("`fgl`", fgl(features.space)), ("`linear`", linear())]
        }
        predictions |= memory.cache(predict_with_peers)(X, y[train], X_test)
        if index < min(options.nilearn_splits, MAX_NILEARN_SPLITS.get(name, np.inf)):
            predict = memory.cache(predict_with_nilearn, ignore=["space"])
            predictions["nilearn"] = predict(X, y[train], X_test, groups[train], features.space)
        yield {model: 100 * compute_score(y[test], p) for model, p in predictions.items()}


def summarize_study(scores):
    means = scores.mean()
    peers = means.drop(["`fgl`", "`linear`", "nilearn"], errors="ignore")
    leads = scores["`fgl`"] - scores[peers.idxmax()]
    summary = {
        **means.drop("nilearn", errors="ignore"),
        "`fgl` − best peer": leads.mean(),
        "`linear` − best without ANOVA": means["`linear`"] - peers.drop(ANOVA_PEER).max(),
    }
    if "nilearn" in scores:
        summary["`fgl` − nilearn"] = (scores["`fgl`"] - scores["nilearn"]).mean()
    return summary


def iter_voronoi_scores(seeds):
    """Each seed is a new simulation, tested on its last 10,000 samples."""
    X = np.empty((50_000, 128 * 128), np.float32)
    for seed in seeds:
        table, _, groups = simulate_voronoi(X, seed=seed)
        y = table.label.to_numpy(str)
        models = {"`fgl`": pw.FGLClassifier(parcels=[groups]), "`linear`": pw.LinearClassifier()}
        for train_count in (500, 2500, 40_000):
            arguments = take_rows(X, np.arange(train_count)), y[:train_count]
            yield {"Training samples": train_count} | {
                name: 100 * model.fit(*arguments).score(X[40_000:], y[40_000:])
                for name, model in models.items()
            }


def print_table(table):
    print(f"\n| | {' | '.join(table)} |\n|---{'|---' * table.shape[1]}|")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{v:.1f}' for v in row).replace('nan', '')} |", flush=True)


def main():
    parser, names = argparse.ArgumentParser(description=__doc__), [*STUDIES, "voronoi"]
    parser.add_argument("--studies", nargs="+", choices=names, default=names)
    parser.add_argument("--seed", type=int, default=102)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--nilearn-splits", type=int, default=5, help="of those: nilearn is slow")
    parser.add_argument("--simulations", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="keeps the matrices and the peers' predictions")
    options = parser.parse_args()
    if real_studies := [name for name in options.studies if name in STUDIES]:
        if not os.environ.get("PARCELWISE_TEST_DATA"):
            parser.error("Set PARCELWISE_TEST_DATA to the directory that contains the studies.")
        with TemporaryDirectory() as temporary_directory:
            directory = (options.cache or Path(temporary_directory)).resolve()
            directory.mkdir(parents=True, exist_ok=True)
            summaries = {
                f"`{name}`": summarize_study(pd.DataFrame(iter_scores(name, options, directory)))
                for name in real_studies
            }
        table = pd.DataFrame(summaries).T
        table.loc["Mean"] = table.filter(like="−").mean()
        print_table(table)
    if "voronoi" in options.studies:
        seeds = range(options.seed, options.seed + options.simulations)
        print_table(pd.DataFrame(iter_voronoi_scores(seeds)).groupby("Training samples").mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
