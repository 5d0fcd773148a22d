"""Cleanup around real jobs. tests/pipeline/outputs covers each kind of change."""

import shutil

from helpers import parse_jobs, run_workflow, simulate_study, write_config, write_study

import parcelwise as pw

STUDY = {"table": "samples.tsv", "models": ["linear"], "splits": 1}


def test_a_saved_model_always_matches_its_study(tmp_path):
    samples, X = simulate_study(classes=("a", "b"))
    write_study(tmp_path, samples, X)
    target, image = "results/s/models/linear", tmp_path / samples["path"][0]
    model, copy = tmp_path / target, tmp_path / "results/s/models/copy"

    def predict_label(directory):
        return pw.predict(directory, [image])["predicted"][0]

    write_config(tmp_path, {"s": STUDY})
    run_workflow(tmp_path, target)
    shutil.copytree(model, copy)
    (model / "notes.txt").write_text("notes")

    # This run has no jobs, so Snakemake calls none of its hooks.
    write_config(tmp_path, {"s": STUDY | {"refit": False}})
    assert parse_jobs(run_workflow(tmp_path, "matrix")) == set()
    assert [path.name for path in model.iterdir()] == ["notes.txt"]
    write_config(tmp_path, {"s": STUDY})
    assert parse_jobs(run_workflow(tmp_path, target)) == set()

    swapped = samples.assign(label=samples["label"].map({"a": "b", "b": "a"}))
    swapped.to_csv(tmp_path / "samples.tsv", sep="\t", index=False)
    run_workflow(tmp_path, "--dry-run")
    write_config(tmp_path, {"s": STUDY | {"modles": []}})
    run_workflow(tmp_path, expect_success=False)
    assert predict_label(model) == "a"

    write_config(tmp_path, {"s": STUDY})
    run_workflow(tmp_path, "table")
    assert [path.name for path in model.iterdir()] == ["notes.txt"]
    run_workflow(tmp_path, target)
    assert (predict_label(model), predict_label(copy)) == ("b", "a")
    assert (model / "notes.txt").read_text() == "notes"
