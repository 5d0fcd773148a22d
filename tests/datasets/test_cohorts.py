"""Cross-decoding under every design, and an independent test cohort."""

import nibabel as nib
import numpy as np
import pytest
from helpers import AFFINE, MASK, parse_test_config, simulate_study, write_study

from parcelwise.core.errors import InputError
from parcelwise.datasets.preparation import write_matrix
from parcelwise.model_selection.splits import Design
from parcelwise.pipeline.preflight import plan_study_splits, read_user_samples
from parcelwise.pipeline.stages import get_design_settings
from parcelwise.spaces.units import build_spaces

CLASSES = ("heat", "warmth", "rejection", "friend")
RELABEL = dict(zip(CLASSES, ["high", "low"] * 2, strict=True))
TRANSFER = {"column": "label", "train": ["heat", "warmth"], "test": ["rejection", "friend"]}


def plan_study(**settings):
    """Return the samples, the splits of all folds, and the splits of the saved model."""
    settings = {k: str(v) if k.endswith("table") else v for k, v in settings.items()}
    study = parse_test_config({"studies": {"s": settings}}).studies["s"]
    samples, design = read_user_samples(study), Design(**get_design_settings(study))
    folds = plan_study_splits(study, samples)["split"].unique()
    splits = [split for fold in folds for split in design.make_splits(samples, str(fold))]
    return samples, splits, design.make_splits(samples, "all")


@pytest.mark.parametrize(
    ("settings", "split_count"),
    [({"splits": 4}, 4), ({"design": "kfold", "splits": 5}, 5), ({"design": "leave_one_out"}, 11)],
)
def test_cross_decoding_tests_every_subject(tmp_path, settings, split_count):
    table = write_study(tmp_path, *simulate_study(11, CLASSES))
    samples, splits, (refit,) = plan_study(
        table=table, relabel=RELABEL, transfer=TRANSFER, **settings
    )
    is_source = samples["source_label"].isin(TRANSFER["train"]).to_numpy()
    assert len(splits) == split_count
    for split in splits:
        is_held_out = samples["subject"].isin(samples["subject"][split.test]).to_numpy()
        np.testing.assert_array_equal(split.train, np.flatnonzero(is_source & ~is_held_out))
    tested = np.sort(np.concatenate([split.test for split in splits]))
    tested = tested if "design" in settings else np.unique(tested)
    np.testing.assert_array_equal(tested, np.flatnonzero(~is_source))
    np.testing.assert_array_equal(refit.train, np.flatnonzero(is_source))


@pytest.mark.parametrize("design", ["holdout", "kfold", "leave_one_out"])
def test_transfer_between_sites_has_one_split(tmp_path, design):
    table = write_study(tmp_path, *simulate_study())
    transfer = {"column": "site", "train": ["odd"], "test": ["even"]}
    samples, (split,), _ = plan_study(table=table, transfer=transfer, design=design)
    assert len(split.train) == len(split.test) == len(samples) / 2


def write_cohorts(directory, transform=lambda samples: samples):
    """Write 6 subjects with the first two classes, and 3 others with the last two."""
    test_samples, X = simulate_study(3, CLASSES[2:], n_runs=3, seed=1)
    test_samples["subject"] = "1" + test_samples["subject"]
    test_table = write_study(directory / "b", test_samples, X)
    transform(test_samples).to_csv(test_table, sep="\t", index=False)
    table = write_study(directory / "a", *simulate_study(6, CLASSES[:2], n_runs=3))
    return {"table": table, "test_table": test_table, "relabel": RELABEL}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"group": "run"},
        {"standardize": "subject"},
        {"transfer": TRANSFER},
        {"keep": {"label": ["high", "warmth", "friend"]}},
    ],
    ids=str,
)
def test_the_saved_model_is_the_one_that_the_second_cohort_tests(tmp_path, settings):
    _, (split,), (refit,) = plan_study(**write_cohorts(tmp_path), **settings)
    np.testing.assert_array_equal([split.train, refit.train], [np.arange(36)] * 2)
    np.testing.assert_array_equal(split.test, np.arange(36, 54))


def test_a_dropped_value_must_be_in_one_table(tmp_path):
    cohorts = write_cohorts(tmp_path)
    assert len(plan_study(**cohorts, drop={"subject": ["1000", "001"]})[0]) == 42
    with pytest.raises(InputError, match="No row has '999'"):
        plan_study(**cohorts, drop={"subject": ["999"]})


def test_within_subjects_the_tables_are_sessions(tmp_path):
    cohorts = write_cohorts(tmp_path, lambda s: s.assign(subject=s["subject"].str[1:]))
    settings = {"within": "subject", "group": "run", "standardize": "run"}
    _, splits, _ = plan_study(**cohorts, **settings, keep={"subject": ["000", "001", "002"]})
    assert [(len(split.train), len(split.test)) for split in splits] == [(6, 6)] * 3
    with pytest.raises(InputError, match=r"subject '003' .* not in both"):
        plan_study(**cohorts, **settings)


@pytest.mark.parametrize(
    ("transform", "settings", "message"),
    [
        (
            lambda s: s.replace("1001", "001"),
            {},
            "b/samples.tsv, row 8: subject '001' is also in a/",
        ),
        (lambda s: s.replace("1001", "sub-001"), {}, "'sub-001'"),
        (lambda s: s.replace("maps/0.nii.gz", "../a/maps/3.nii.gz"), {}, "same image as a/.*row 5"),
        (lambda s: s, {"group": "site"}, "site 'even' is also in"),
        (lambda s: s, {"relabel": {}}, "`test_table`, the sides have no class in common"),
        (lambda s: s.replace("odd", "Odd"), {"confounds": ["site"]}, "'Odd'"),
    ],
)
def test_overlapping_or_incompatible_cohorts_are_rejected(tmp_path, transform, settings, message):
    with pytest.raises(InputError, match=message):
        plan_study(**write_cohorts(tmp_path, transform) | settings)


def test_the_second_cohort_does_not_shape_the_mask_and_may_not_copy_a_map(tmp_path):
    samples, _, _ = plan_study(**write_cohorts(tmp_path), keep={"subject": ["000", "1000", "1001"]})
    rng = np.random.default_rng(0)
    for path in samples["source_file"][6:]:
        nib.Nifti1Image(rng.random((12, 12, 12), np.float32), AFFINE).to_filename(path)
    spaces = build_spaces(samples, None, None, "coarser")
    np.testing.assert_array_equal(spaces.load_space("").voxels, MASK.voxels)
    nib.load(samples["source_file"][0]).to_filename(samples["source_file"][7])
    with pytest.raises(InputError, match=r"b/samples.tsv.* has the same values as a/"):
        write_matrix(tmp_path / "matrix.npy", samples, spaces, True, False)
