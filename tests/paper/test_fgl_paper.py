"""config/fgl-paper.yaml, scaled down, from its two servers to its tables and figures."""

import json
import shutil
from hashlib import sha256
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import yaml
from servers import AWS_CREDENTIALS, run_hcp_server, run_neurovault_server

from parcelwise.pipeline.model_entries import ModelEntry, build_models

pytestmark = pytest.mark.xdist_group("fgl-paper")

# Each model is a job of several seconds, so each kind runs in only one or two of the studies.
MODELS = {
    "archi": ["lr", "fgl3", "fgl", "linear"],
    "brainomics": [
        *("fnn", "conv", "coordconv", "fgl2", "fgl3", "feature_grouping_10"),
        *("fgl1_wide", "width_1", "width_2"),
    ],
    "voronoi": ["conv", "fgl1", "profiles_16", "values_16"],
}
RUN = "rfMRI_REST1_LR"
MISSING_IMAGE, TRUNCATED_IMAGE = 7, 3


def filter_names(names, selected):
    return [name for name in names if name in selected]


def filter_entries(entries, selected):
    for entry in entries:
        names = list(
            build_models(
                [ModelEntry(**({"model": entry} if isinstance(entry, str) else entry))], False
            )
        )
        if "sweep" in entry:
            ((setting, values),) = entry["sweep"].items()
            values = [value for name, value in zip(names, values, strict=True) if name in selected]
            entry = entry | {"sweep": {setting: values}}
        if filter_names(names, selected):
            yield entry


def scale_down_config(config, neurovault_server, hcp_server, mask):
    """Point the config at the test's servers, and reduce its sizes. Models keep their settings."""
    download = {
        "url": f"{neurovault_server.url}/mask.nii.gz",
        "sha256": sha256(mask.read_bytes()).hexdigest(),
    }
    config["trees"]["hcp"] |= {"hcp": hcp_server.settings, "mask": download, "n_components": 10}
    config["studies"] = studies = {name: config["studies"][name] for name in MODELS}
    for name, study in studies.items():
        study["models"] = list(filter_entries(study["models"], MODELS[name]))
        study["published"] = {
            m: study["published"][m] for m in filter_names(study["published"], MODELS[name])
        }
        study |= {"splits": 1, "curve_models": study["map_models"], "refit": name == "archi"}
        study["train_fractions"] = study["train_fractions"][-2:]
        if "neurovault" in study:
            study["neurovault"] = {"id": study["neurovault"], "url": neurovault_server.url}
            study |= {"mask": download, "levels": [32, 8, 2]}
    studies["archi"]["splits"] = 2
    studies["brainomics"] |= {"train_fractions": [], "map_models": []}
    sizes = {"n_samples": 1500, "size": 16, "n_sites": 16, "n_groups": 4, "n_classes": 3}
    studies["voronoi"]["simulation"] = {"name": "voronoi", **sizes}
    for table in config["tables"].values():
        table["studies"] = filter_names(table["studies"], MODELS)
        model_names = [model for name in table["studies"] for model in MODELS[name]]
        table["models"] = filter_names(table.get("models", []), model_names)
    return config


@pytest.fixture(scope="module")
def paper_run(repository_root, run_command, images, tmp_path_factory):
    """A first run that fails on a permanent 404, and a second with only transient errors."""
    config = yaml.safe_load((repository_root / "config/fgl-paper.yaml").read_text())
    collections = {
        config["studies"][name]["neurovault"]: [
            {"path": path, "name": f"{subject}_task_{label}", "contrast_definition": label}
            for path, subject, label in images.iter_maps(name, 10, stride)
        ]
        for name, stride in (("archi", 1), ("brainomics", 2))
    }
    scans = {subject: {RUN: images.write_scan(subject)} for subject in ("100206", "100307")}
    directory = tmp_path_factory.mktemp("paper")
    with (
        run_neurovault_server(collections, files={"mask.nii.gz": images.mask}) as neurovault_server,
        run_hcp_server(scans | {"100408": {}}) as hcp_server,
    ):
        config = scale_down_config(config, neurovault_server, hcp_server, images.mask)
        neurovault_server.remove_file(MISSING_IMAGE)
        error_output = run_command(
            directory, config, "results/archi/samples.tsv", expect_failure=True
        )
        remaining_tables = [path.name for path in (directory / "results/archi").glob("*.tsv")]

        neurovault_server.clear_failures()
        neurovault_server.requests.clear()
        neurovault_server.fail_page(2, 502)
        neurovault_server.truncate_file(neurovault_server.records[4341][TRUNCATED_IMAGE]["id"])
        output = run_command(directory, config, "--cores", 2)
    results = directory / "results"
    return SimpleNamespace(
        config=config,
        results=results,
        neurovault_server=neurovault_server,
        error_output=error_output,
        remaining_tables=remaining_tables,
        output=output,
    )


def read_table(path):
    return pd.read_csv(path, sep="\t")


def test_a_permanent_404_names_the_file_and_writes_no_table(paper_run):
    assert f"{MISSING_IMAGE}.nii.gz" in paper_run.error_output
    assert "404" in paper_run.error_output
    assert "Traceback" not in paper_run.error_output
    assert paper_run.remaining_tables == []


def test_downloads_resume_and_retry_transient_errors(paper_run):
    neurovault_server = paper_run.neurovault_server
    assert [path for path in neurovault_server.file_requests if "/4339/" in path] == [
        neurovault_server.get_url_path(MISSING_IMAGE)
    ]
    assert (
        neurovault_server.file_requests.count(
            neurovault_server.get_url_path(neurovault_server.records[4341][TRUNCATED_IMAGE]["id"])
        )
        == 2
    )
    pages = [path for path in neurovault_server.requests if path.startswith("/api/")]
    assert len(pages) == len(set(pages)) + 1
    # Brainomics has a coarser grid, and is resampled to the mask's.
    for study in ("archi", "brainomics"):
        assert np.load(paper_run.results / study / "matrix.npy").shape == (30, 8 * 10 * 8)


def test_the_tree_comes_from_the_runs_that_exist(paper_run):
    summary = json.loads((paper_run.results / "trees/hcp/scans.json").read_text())
    assert summary["n_scans"] == 2
    assert summary["absent"] == [{"subject": "100408", "run": RUN}]
    assert not list((paper_run.results / "trees").rglob("*.nii*"))
    labels = nib.load(paper_run.results / "archi/parcellation/level3_2.nii.gz").get_fdata()
    assert {*np.unique(labels[:5])} & {*np.unique(labels[5:])} == {0}


def test_table_1_has_our_scores_the_papers_and_both_tests(paper_run):
    table = read_table(paper_run.results / "tables/table1.tsv").set_index(["study", "model"])
    assert list(table.loc["archi"].index) == MODELS["archi"][:2]
    assert list(table.loc["brainomics"].index) == MODELS["brainomics"][:6]
    scores = read_table(paper_run.results / "archi/scores.tsv").groupby("model")["accuracy"].mean()
    assert table.loc["archi"]["score"].to_dict() == pytest.approx(scores[["lr", "fgl3"]].to_dict())
    assert table.loc[("archi", "fgl3"), "score"] > 0.8
    assert table.loc[("archi", "fgl3"), "published"] == 0.8707
    assert table.loc[("archi", "lr"), ["p_rank_sum", "p_paired"]].between(0, 1).all()

    latex = (paper_run.results / "tables/table1.tex").read_text()
    assert r"archi & brainomics \\" in latex
    assert f"fgl3 & {100 * scores['fgl3']:.2f}" in latex
    assert r"feature\_grouping\_10 & --" in latex


@pytest.mark.parametrize(
    ("name", "models"),
    [
        ("depth", {"fgl1_wide", "fgl3"}),
        ("decoders", {"fgl", "linear", "fgl3"}),
        ("width", {"width_1", "width_2"}),
        ("table_s1", set(MODELS["voronoi"])),
    ],
)
def test_tables_list_their_configured_models(paper_run, name, models):
    table = read_table(paper_run.results / f"tables/{name}.tsv")
    assert set(table["model"]) == models
    assert table["score"].between(0, 1).all()
    assert r"\end{tabular}" in (paper_run.results / f"tables/{name}.tex").read_text()


@pytest.mark.parametrize(
    "figure",
    [
        "archi/figures/parcellation",
        "voronoi/figures/parcellation",
        "voronoi/figures/label_probabilities",
        "voronoi/figures/learning_curve",
        "voronoi/figures/disagreement",
        "archi/figures/learning_curve",
        "brainomics/figures/sweep_width_widths",
        "tables/width",
    ],
)
def test_each_figure_is_drawn_and_in_the_report(paper_run, figure):
    assert (paper_run.results / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
    assert (paper_run.results / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert len(read_table(paper_run.results / f"{figure}.tsv"))
    assert f"{figure}.png" in (paper_run.results / "index.html").read_text()


def test_the_credentials_are_not_written(paper_run):
    files = [path for path in paper_run.results.parent.rglob("*") if path.is_file()]
    assert any(".snakemake" in path.parts for path in files)
    for key in AWS_CREDENTIALS.values():
        assert key not in paper_run.error_output + paper_run.output
        assert [path for path in files if key.encode() in path.read_bytes()] == []


def test_another_run_works_offline_from_the_cache(paper_run, run_command, tmp_path):
    cache = {"cache": str(paper_run.results.parent / "resources")}
    # Both servers have stopped.
    run_command(tmp_path, paper_run.config | cache, "results/brainomics/matrix.npy")
    original_path, cached_path = (
        results / "brainomics/matrix.npy" for results in (paper_run.results, tmp_path / "results")
    )
    assert original_path.read_bytes() == cached_path.read_bytes()


def test_snakemakes_report_contains_the_tables(paper_run, run_command, tmp_path):
    run_command(paper_run.results.parent, paper_run.config, "--report", tmp_path / "report.zip")
    shutil.unpack_archive(tmp_path / "report.zip", tmp_path)
    assert {"report.html", "table1.tsv", "disagreement.png"} <= {
        p.name for p in tmp_path.rglob("*")
    }
