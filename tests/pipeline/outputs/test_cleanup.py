"""Cleanup between runs, on placeholder outputs. tests/workflow has it around real jobs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT

from parcelwise.core.errors import InputError
from parcelwise.pipeline.config import parse_config
from parcelwise.pipeline.outputs.cleanup import synchronize_outputs
from parcelwise.pipeline.outputs.expected import SharedFingerprints, StudyFingerprints
from parcelwise.pipeline.outputs.manifest import create_manifest, list_files, write_manifest

STUDY = {"dataset": "demo", "models": ["fgl", "linear"], "train_fractions": [0.5]}
FIGURES = {"figures", "viewer"}
SCORES = {"scores.tsv", "summary.tsv", "class_scores.tsv", "comparisons.tsv", *FIGURES}
PREDICTIONS = {"predictions.tsv", "fits.tsv", "learning_curve.tsv", *SCORES}
FGL = {"models/fgl", "maps/fgl"}
LINEAR = {"models/linear", "maps/linear", "permutations/linear.tsv"}
DATA = {"samples.tsv", "mask.nii.gz", "matrix.npy", "checks.tsv"}
ALL_OUTPUTS = {"splits.tsv", "parcellation"} | DATA | PREDICTIONS | FGL | LINEAR
DIRECTORY = Path("results/s 1")


def start_run(name=DIRECTORY.name, cells=None, policy="remove", **settings):
    shared = SharedFingerprints(
        parse_config({"studies": {name: STUDY | settings}}), ROOT / "workflow/scripts"
    )
    samples = pd.DataFrame([{"source_file": "image", "label": "a", "age": "30"} | (cells or {})])
    expected = {name: StudyFingerprints(shared, name, samples).outputs}
    return synchronize_outputs(Path("results"), Path("state"), expected, policy)


def run_cleanup(**arguments):
    with start_run(**arguments):
        pass


def write_file(path, content="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def write_output(path):
    if path.suffix:
        write_file(path)
    else:
        create_manifest(path)
        write_file(path / "unit/data")
        write_manifest(path)


def read_files(directory=Path("results")):
    paths = {name: directory / name for name in list_files(directory)}
    return {name: (path.read_bytes(), path.stat().st_mtime_ns) for name, path in paths.items()}


def list_missing_outputs():
    return {path for path in ALL_OUTPUTS if not (DIRECTORY / path).exists()}


@pytest.fixture(autouse=True)
def finished_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with start_run():
        for path in [*ALL_OUTPUTS, "fits/fgl/0", "fits/fgl/all"]:
            write_output(DIRECTORY / path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"cells": {"label": "b"}}, ALL_OUTPUTS),
        ({"mask": "mni152"}, ALL_OUTPUTS),
        ({"cells": {"age": "31", "notes": "unused"}}, set()),
        ({"confounds": ["age"]}, ALL_OUTPUTS - DATA),
        ({"group": "age"}, ALL_OUTPUTS - DATA),
        ({"standardize": "run"}, ALL_OUTPUTS),
        ({"drop": {"subject": ["01"]}}, ALL_OUTPUTS),
        ({"seed": 1}, ALL_OUTPUTS - DATA),
        ({"standardize": "image"}, ALL_OUTPUTS - DATA - {"splits.tsv"}),
        ({"models": ["linear"]}, FGL | PREDICTIONS),
        ({"models": ["fgl", "linear", "fgl3"]}, PREDICTIONS),
        ({"levels": [50, 5]}, FGL | PREDICTIONS | {"parcellation"}),
        ({"refit": False}, FGL | FIGURES | {"models/linear", "maps/linear"}),
        ({"map_models": ["linear"]}, FGL | FIGURES),
        ({"permutations": 0}, SCORES | {"permutations/linear.tsv", "maps/fgl", "maps/linear"}),
        ({"permutations": 99}, SCORES | {"permutations/linear.tsv", "maps/fgl", "maps/linear"}),
        ({"train_fractions": []}, FIGURES | {"learning_curve.tsv", "splits.tsv"}),
        ({"splits": 3}, ALL_OUTPUTS - DATA - {"models/fgl", "models/linear", "parcellation"}),
    ],
)
def test_a_change_removes_exactly_the_outputs_that_depend_on_it(change, expected):
    run_cleanup(**change)
    assert list_missing_outputs() == expected
    assert (DIRECTORY / "fits/fgl/0/unit/data").exists()


def test_other_settings_for_a_model_remove_only_its_outputs():
    run_cleanup(models=[{"model": "fgl", "settings": {"random": 1}}, "linear"])
    assert list_missing_outputs() == FGL | PREDICTIONS


def test_a_changed_value_of_a_confound_keeps_only_the_data():
    run_cleanup(confounds=["age"], policy="accept")
    run_cleanup(confounds=["age"], cells={"age": "31"})
    assert list_missing_outputs() == ALL_OUTPUTS - DATA


def test_reordering_keys_changes_nothing():
    write_file(DIRECTORY / "notes.txt")
    with start_run(keep={"site": ["a"], "run": ["1"]}):
        write_output(DIRECTORY / "matrix.npy")
    before = read_files()
    run_cleanup(keep={"run": ["1"], "site": ["a"]})
    assert read_files() == before


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"models": ["linear"]}, "models/fgl"),
        ({"refit": False}, "models/fgl"),
        ({"levels": [500]}, "models/fgl"),
        ({"levels": [500]}, "parcellation"),
        ({"models": ["fgl"]}, "permutations"),
        ({"permutations": 0}, "permutations"),
    ],
)
def test_undoing_a_change_restores_an_output_with_its_mtime(change, path):
    before = read_files(DIRECTORY / path)
    run_cleanup(**change)
    assert not (DIRECTORY / path).exists()
    run_cleanup()
    assert read_files(DIRECTORY / path) == before


@pytest.mark.parametrize("change", [{"cells": {"label": "b"}}, {"levels": [50, 5]}])
def test_an_archived_model_is_not_restored_for_other_data_or_settings(change):
    run_cleanup(refit=False)
    run_cleanup(**change)
    assert not (DIRECTORY / "models/fgl").exists()


def test_an_interrupted_move_to_the_archive_loses_no_file(monkeypatch):
    before, move = read_files(DIRECTORY / "models"), shutil.move

    def move_then_interrupt(*paths):
        move(*paths)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_then_interrupt)
        run_cleanup(refit=False)
    assert read_files(DIRECTORY / "models") != before
    run_cleanup()
    assert read_files(DIRECTORY / "models") == before


def test_the_archive_drops_superseded_outputs():
    with start_run(levels=[50, 5]):
        write_output(DIRECTORY / "models/fgl")
    run_cleanup(levels=[50, 5])
    assert not list(Path("state").glob("**/models/fgl/unit"))
    assert list(Path("state").glob("**/maps/fgl/unit"))
    run_cleanup(cells={"label": "b"})
    assert not list(Path("state").glob("**/data"))


@pytest.mark.parametrize("change", [{"cells": {"label": "b"}}, {"models": ["linear"]}])
def test_user_files_and_other_studies_are_untouched(change):
    with start_run(name="other"):
        write_output(Path("results/other/models/fgl"))
    shutil.copytree(DIRECTORY / "models/fgl", DIRECTORY / "models/fgl_copy")
    shutil.copytree(DIRECTORY / "models/fgl_copy", DIRECTORY / "models/fgl/copy")
    notes = ["notes", "models/fgl/notes", "maps/fgl/unit/notes", "permutations/notes.tsv"]
    for name in [*notes, "fits/fgl/notes/a", "../tables/notes.tsv"]:
        write_file(DIRECTORY / name)
    write_file(Path("results/index.html"), '<a href="other/summary.tsv">')
    kept = ("other", "copy", "notes", "index.html")
    expected = {k: v for k, v in read_files().items() if any(part in k for part in kept)}
    run_cleanup(**change)
    assert expected.items() <= read_files().items()
    assert not (DIRECTORY / "models/fgl/unit").exists()


def test_the_report_and_tables_are_removed_with_their_results():
    report = write_file(Path("results/index.html"), '<a href="s%201/summary.tsv">')
    for table, study in [("a.1", "s 1"), ("b", "other")]:
        write_file(Path(f"results/logs/write_table/{table}.log"))
        write_file(Path(f"results/tables/{table}.tsv"), f"study\n{study}\n")
        write_file(Path(f"results/tables/{table}.tex"))
    run_cleanup()
    assert report.exists()
    run_cleanup(seed=1)
    assert not report.exists()
    assert list_files(Path("results/tables")) == {"b.tsv", "b.tex"}


@pytest.mark.parametrize("path", ["models/fgl", "fits/fgl/all"])
def test_user_files_survive_a_job_that_replaces_their_directory(path):
    notes = write_file(DIRECTORY / path / "notes/a.txt", "notes")
    with pytest.raises(RuntimeError), start_run():
        shutil.rmtree(DIRECTORY / path)
        raise RuntimeError("The job failed")
    assert notes.read_text() == "notes"
    with start_run():
        assert not (DIRECTORY / path).exists()
        write_output(DIRECTORY / path)
    assert notes.read_text() == "notes"


def test_the_files_of_an_unfinished_job_are_not_user_files():
    shutil.rmtree(DIRECTORY / "models/fgl")
    create_manifest(DIRECTORY / "models/fgl")
    write_file(DIRECTORY / "models/fgl/model.json")
    run_cleanup(cells={"label": "b"})
    assert not (DIRECTORY / "models/fgl").exists()


def test_the_target_of_a_symbolic_link_is_untouched():
    target = (DIRECTORY / "models/fgl").rename("elsewhere").resolve()
    (DIRECTORY / "models/fgl").symlink_to(target)
    before = read_files(target)
    run_cleanup(seed=1)
    assert not (DIRECTORY / "models/fgl").exists()
    assert read_files(target) == before


def test_outputs_of_version_0_1_are_recognized_without_manifests():
    shutil.rmtree("results")
    generated = ["models/old/model.json", "models/old/weights.safetensors", "summary.tsv"]
    generated += ["models/fgl/01/model.json", "maps/old/a_weights.nii.gz", "figures/scores.png"]
    generated += ["permutations/old.tsv", "parcellation/level1_96.nii.gz", "viewer/0.js"]
    for name in ("models/old", "models/fgl", "maps/old", "figures", "parcellation", "viewer"):
        generated.append(f"{name}/.snakemake_timestamp")
    kept = ["models/copy/model.json", "models/copy/.snakemake_timestamp", "figures/custom.png"]
    kept += ["models/old/copy/model.json", "maps/old/b_weights.nii.gz", "fits/old/0/fits.tsv"]
    for name in generated + kept:
        write_file(DIRECTORY / name)
    write_file(DIRECTORY / "maps/old/maps.tsv", "class\tkind\tpath\na\tweights\ta_weights.nii.gz\n")
    write_file(DIRECTORY / "figures/figures.tsv", "name\tsection\nscores\tscores\n")
    run_cleanup()
    assert list_files(DIRECTORY) == {*kept, ".fingerprints.json"}


@pytest.mark.parametrize(("policy", "expected"), [("keep", ALL_OUTPUTS), ("accept", set())])
def test_outdated_outputs_can_be_kept_for_one_run_or_accepted(policy, expected):
    run_cleanup(cells={"label": "b"}, policy=policy)
    assert list_missing_outputs() == set()
    run_cleanup(cells={"label": "b"})
    assert list_missing_outputs() == expected


def test_a_second_run_of_a_study_fails_before_it_removes_anything():
    with start_run():
        run_cleanup(name="other")
        with pytest.raises(InputError, match="Another run of study 's 1'"):
            run_cleanup(seed=1)
    assert list_missing_outputs() == set()


def test_unrecorded_files_under_output_names_are_moved_and_never_deleted(tmp_path, monkeypatch):
    (tmp_path / "new project").mkdir()
    monkeypatch.chdir(tmp_path / "new project")
    write_file(DIRECTORY / "scores.tsv", "from another program")
    run_cleanup()
    run_cleanup(cells={"label": "b"})
    (moved,) = Path("state").glob("*/replaced-*/scores.tsv")
    assert moved.read_text() == "from another program"
