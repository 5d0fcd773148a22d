from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import MASK, parse_test_config
from report.studies import write_results

from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.quality_checks import OUTCOME_FLAG
from parcelwise.pipeline.reporting import build_study_settings
from parcelwise.report.page import _average_level_weights
from parcelwise.report.results import StudyResults
from parcelwise.report.warnings import _iter_flag_warnings, iter_warnings

SETTINGS = build_study_settings(
    parse_test_config({"studies": {"s": {"dataset": "demo"}}}).studies["s"], {}
)


def test_outcome_dependent_coverage_has_a_separate_warning(tmp_path):
    labels = ["control", "patient", "patient", "control"]
    flags = ["", OUTCOME_FLAG, OUTCOME_FLAG, "low coverage"]
    write_tsv(pd.DataFrame({"label": labels}), tmp_path / "samples.tsv")
    write_tsv(pd.DataFrame({"coverage": 1, "flag": flags}), tmp_path / "checks.tsv")
    outcome_warning, other_warning = _iter_flag_warnings(StudyResults(tmp_path, SETTINGS))
    assert "2 maps (2 of class patient)" in outcome_warning
    assert other_warning.startswith("1 of the maps")


def test_weights_are_averaged_by_level_when_parcel_counts_differ():
    weights = pd.DataFrame(
        {
            "share_voxels": [0.2, 0.4],
            "share_100 parcels": [0.5, np.nan],
            "share_8 parcels": [0.3, 0.5],
            "share_90 parcels": [np.nan, 0.1],
        },
        index=["fgl", "fgl"],
    )
    expected = {"voxels": 0.3, "100 parcels": 0.3, "8 parcels": 0.4}
    assert _average_level_weights(weights) == pytest.approx(expected)


def test_unused_voxels_are_excluded_from_the_drawn_mask(tmp_path):
    MASK.save(tmp_path / "mask.nii.gz")
    index = pd.DataFrame({"class": ["a"], "kind": "pattern", "path": "a.nii"})
    write_tsv(index, tmp_path / "maps/linear/maps.tsv")
    values = np.float32(np.arange(MASK.n_features) >= 100)
    MASK.to_img(values).to_filename(tmp_path / "maps/linear/a.nii")
    results = StudyResults(tmp_path, replace(SETTINGS, map_models=["linear"]))
    np.testing.assert_array_equal(results.find_used_features(), values > 0)


@pytest.mark.parametrize(("signal", "is_expected"), [(0, True), (20, False)])
def test_a_small_held_out_test_is_no_evidence_against_an_effect(tmp_path, signal, is_expected):
    warnings = iter_warnings(write_results(tmp_path, signal=signal, subject_count=20))
    assert any("no evidence against an effect" in text for text in warnings) == is_expected
