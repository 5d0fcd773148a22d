import re
import shutil
from urllib.parse import unquote

import nibabel as nib
import numpy as np
import pytest
from helpers import INSIDE, ROOT, get_signal_region

import parcelwise as pw
from parcelwise.core.tsv import read_tsv
from parcelwise.pipeline.config import parse_config
from parcelwise.pipeline.outputs.cleanup import synchronize_outputs
from parcelwise.pipeline.outputs.expected import SharedFingerprints, StudyFingerprints
from parcelwise.pipeline.outputs.manifest import list_files, list_generated_files

pytestmark = pytest.mark.xdist_group("finished")
CLASSES = ["<b>a & b</b>", "../ü $x$", "10"]


@pytest.fixture
def study_directory(finished_project):
    return finished_project / "results" / "étude 1"


def test_the_planted_signal_is_decoded_and_significant(study_directory):
    predictions, scores = (
        read_tsv(study_directory / "predictions.tsv"),
        read_tsv(study_directory / "scores.tsv"),
    )
    assert set(predictions["label"]) == set(CLASSES)
    assert predictions["subject"].str.fullmatch(r"00\d").all()
    assert scores[["model", "split"]].to_numpy().tolist() == [
        [m, k] for m in ("fgl", "linear") for k in (0, 1)
    ]
    assert (scores["accuracy"] > 0.85).all()
    assert read_tsv(study_directory / "summary.tsv").set_index("model")["p_value"]["linear"] == 0.01


@pytest.mark.parametrize("model", ["fgl", "linear"])
def test_each_class_has_maps_that_correlate_with_its_signal(study_directory, model):
    maps = read_tsv(study_directory / "maps" / model / "maps.tsv").set_index(["kind", "class"])[
        "path"
    ]
    for kind in ("weights", "pattern", "weights_stability"):
        for index, name in enumerate(CLASSES):
            values = nib.load(study_directory / "maps" / model / maps[kind, name]).get_fdata()[
                INSIDE
            ]
            assert np.corrcoef(values, get_signal_region(index))[0, 1] > 0.5


def test_the_levels_are_saved_as_label_images(study_directory):
    images = sorted((study_directory / "parcellation").glob("*.nii.gz"))
    assert [len(np.unique(nib.load(path).get_fdata()[INSIDE])) for path in images] == [96, 24, 3]


def test_every_output_directory_has_a_manifest(study_directory):
    directories = [path.parent for path in study_directory.rglob(".snakemake_timestamp")]
    assert len(directories) == 9
    for directory in directories:
        assert (directory / ".manifest.json").read_text()
        assert set(list_generated_files(directory)) == list_files(directory)


def test_cleanup_recognizes_the_report_and_every_result(study_directory, tmp_path):
    results = shutil.copytree(study_directory.parent, tmp_path / "results")
    config = parse_config({"studies": {"s": {"dataset": "demo"}}})
    fingerprints = StudyFingerprints(
        SharedFingerprints(config, ROOT / "workflow/scripts"), "s", None
    )
    with synchronize_outputs(results, tmp_path, {study_directory.name: fingerprints.outputs}):
        assert not (results / "index.html").exists()
    remaining = {path.name for path in (results / study_directory.name).iterdir()}
    assert remaining == {".fingerprints.json", ".table_fingerprint", "fits", "logs", "trees"}


def test_no_job_logs_a_deprecation(finished_project):
    logs = "".join(path.read_text() for path in (finished_project / "results").rglob("*.log"))
    assert "draw_figures started" in logs
    assert re.findall(".*(?:Deprecation|Future)Warning.*", logs) == []


def test_the_saved_model_predicts(finished_project, study_directory):
    maps = [finished_project / f"it's {{odd}} ü/maps/{row}.nii.gz" for row in range(3)]
    assert list(pw.predict(study_directory / "models/fgl", maps)["predicted"]) == CLASSES


def test_the_report_has_only_valid_local_links_and_escapes_names(finished_project):
    page = (finished_project / "results/index.html").read_text()
    links = set(re.findall(r'(?:href|src)="([^"#]+)"', page)) - {"data:,"}
    assert len(links) > 30
    assert [
        link for link in links if not (finished_project / "results" / unquote(link)).exists()
    ] == []
    assert "<b>a & b" not in page
    assert "&lt;b&gt;a &amp; b" in page
    assert "3 classes from 30 maps of 10 subjects" in page
    assert "2 stratified random splits, each holding out 30% of the subjects" in page
    assert {path.name for path in (finished_project / "results").iterdir()} == {
        "index.html",
        "logs",
        "étude 1",
    }


def test_the_examples_of_the_python_page_run(study_directory, tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/demo").symlink_to(study_directory)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        exec(block, names)
    assert names["model"].score(names["X"], names["samples"]["label"]) > 0.9
