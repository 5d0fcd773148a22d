import numpy as np
import pytest
from helpers import parse_test_config, simulate_study, write_study

from parcelwise.core.errors import InputError
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.model_selection.splits import Design
from parcelwise.pipeline.preflight import read_user_samples, run_preflight_checks
from parcelwise.pipeline.stages import get_design_settings

RELABEL = {"heat": "high", "rejection": "high", "warmth": "low", "friend": "low"}
TRANSFER = {"column": "label", "train": ["heat", "warmth"], "test": ["rejection", "friend"]}


@pytest.fixture(scope="module")
def load_study(tmp_path_factory):
    samples, X = simulate_study(6, ("heat", "warmth", "rejection", "friend", "rest"))
    samples["condition"] = samples["label"]
    table = write_study(tmp_path_factory.mktemp("study"), samples, X)

    def load_with_settings(**settings):
        config = parse_test_config({"studies": {"s": {"table": str(table), **settings}}})
        run_preflight_checks(config)
        study = config.studies["s"]
        return read_user_samples(study), Design(**get_design_settings(study))

    return load_with_settings


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["high", "low", "high", "low", "rest"]),
        ({"drop": {"label": ["rest", "heat"]}}, ["low", "high", "low"]),
        ({"keep": {"label": ["high", "friend"]}}, ["high", "high", "low"]),
        (
            {"relabel": {"heat": "rest", "rest": "heat", "warmth": 1}},
            ["rest", "1", "rejection", "friend", "heat"],
        ),
    ],
)
def test_relabel_renames_classes(load_study, settings, expected):
    samples, _ = load_study(**{"relabel": RELABEL} | settings)
    assert list(samples["label"]) == expected * 6
    assert list(samples["source_label"]) == list(samples["condition"])


@pytest.mark.parametrize(("label", "column"), [(None, "label"), ("label",) * 2, ("condition",) * 2])
def test_transfer_between_relabelled_classes(load_study, label, column):
    samples, design = load_study(
        label=label, relabel=RELABEL, transfer=TRANSFER | {"column": column}
    )
    (split,) = design.make_splits(samples, "0")
    train, test = samples.iloc[split.train], samples.iloc[split.test]
    assert set(train["condition"]) == {"heat", "warmth"}
    assert set(test["condition"]) == {"rejection", "friend"}
    assert set(train["label"]) == set(test["label"]) == {"high", "low"}
    assert set(train["subject"]).isdisjoint(test["subject"])
    permuted = permute_outcomes(samples, design, 50)
    assert np.ptp(permuted, axis=0).all()
    assert (permuted.reshape(50, -1, 2).sum(axis=2) == 1).all()


def test_transfer_does_not_override_keep_on_its_column(load_study):
    keep = {"label": ["heat", "warmth", "rejection"]}
    samples, _ = load_study(relabel=RELABEL, transfer=TRANSFER, keep=keep)
    assert set(samples["condition"]) == set(keep["label"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transfer": TRANSFER}, "no class in common.*`relabel`"),
        ({"transfer": TRANSFER | {"column": "condition"}}, "no class in common.*`relabel`"),
        ({"transfer": TRANSFER, "relabel": {"rejection": "heat"}}, "tests on 'friend'.*`relabel`"),
        ({"transfer": TRANSFER | {"test": ["heat"]}}, "'heat' under both train and test"),
        ({"transfer": TRANSFER, "keep": {"label": ["heat"]}}, "no rows for `transfer.test`"),
        ({"relabel": {"haet": "high"}}, "No row has 'haet'.*Did you mean 'heat'"),
        ({"relabel": {"heat": " "}}, "Give the class a name"),
        ({"relabel": RELABEL, "target": "age"}, "`relabel` renames classes"),
        ({"relabel": RELABEL, "keep": {"label": ["high"]}}, "single class"),
    ],
)
def test_invalid_transfer_or_relabel_raises_input_error(load_study, settings, message):
    with pytest.raises(InputError, match=message):
        load_study(**settings)
