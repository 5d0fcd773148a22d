"""The library calls of `features.py`: `python features_library.py FUNCTION INPUT_DIRECTORY`.

Each imports only what a user's script would, because the imports are part of its time.
"""

__lazy_modules__ = [
    "parcelwise.networks.estimators",
    "parcelwise.spaces.factory",
    "sklearn.model_selection",
    "sklearn.utils.validation",
]

import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import GroupShuffleSplit
from sklearn.utils.validation import has_fit_parameter

import parcelwise as pw
from parcelwise.networks.estimators import FGLNetwork
from parcelwise.spaces.factory import derive_space

NETWORK_EPOCHS, SEARCHLIGHT_PERMUTATIONS = 5, 100
MODEL_DIRECTORY = "results/study/models/linear"


def read_samples(directory):
    """Return the table and its files. Each left hemisphere is followed by the right one."""
    table = pd.read_csv(directory / "samples.tsv", sep="\t")
    return table, list(table.filter(["path", "path_right"]).to_numpy().ravel())


def read_maps(directory):
    table, paths = read_samples(directory)
    space = derive_space(paths)
    return table, space, pw.load_maps(paths, space)


def cross_validate(directory, create_models, split_count, outcome="label"):
    table, space, X = read_maps(directory)
    y, subjects = table[outcome].to_numpy(), table["subject"].to_numpy()
    splitter = GroupShuffleSplit(split_count, test_size=0.3, random_state=0)
    for train, test in splitter.split(X, y, subjects):
        for model in create_models(space):
            options = {"groups": subjects[train]} if has_fit_parameter(model, "groups") else {}
            model.fit(X[train], y[train], **options).predict(X[test])


def fit_default_models(directory):
    cross_validate(directory, lambda s: [pw.FGLClassifier(mask_img=s), pw.LinearClassifier()], 10)


def fit_svm(directory):
    cross_validate(directory, lambda _: [pw.SVMClassifier()], 2)


def fit_vbk(directory):
    cross_validate(directory, lambda _: [pw.VBKRegressor()], 2, "rating")


def fit_network(directory):
    cross_validate(directory, lambda s: [FGLNetwork(mask_img=s, epochs=NETWORK_EPOCHS)], 2)


def run_searchlight(directory):
    table, paths = read_samples(directory)
    searchlight = pw.SearchLight(radius=6, n_permutations=SEARCHLIGHT_PERMUTATIONS)
    searchlight.fit(paths, table["label"], table["subject"])


def predict_maps(directory):
    pw.predict(MODEL_DIRECTORY, read_samples(directory)[1])


def score_predictions(directory):
    pw.score_predictions(pd.read_csv(directory / "predictions.tsv", sep="\t"))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
