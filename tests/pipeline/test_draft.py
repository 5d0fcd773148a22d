from contextlib import redirect_stdout

import pytest
import yaml
from helpers import parse_test_config, simulate_study, write_study

from parcelwise.datasets.tables.table import read_table
from parcelwise.pipeline.cli import main
from parcelwise.pipeline.preflight import run_preflight_checks


def test_init_writes_a_config_that_runs_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = write_study(tmp_path / "my {odd}: 'data'", *simulate_study(1, n_runs=4))
    main(["init", str(table.parent)])
    config = parse_test_config(yaml.safe_load((tmp_path / "study.yaml").read_text()))
    run_preflight_checks(config)
    assert config.studies["my-odd-data"].table == str(table)
    assert config.studies["my-odd-data"].group == "run"
    with pytest.raises(SystemExit, match="exists already"):
        main(["init", str(table)])


def test_init_drafts_a_table_from_bids_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [
        f"{level}sub-{subject}/sub-{subject}_task-t{run}_contrast-{contrast}_stat-{stat}_statmap.nii.gz"
        for subject in ("01", "02")
        for level, run in (("node-run/", "_run-1"), ("node-run/", "_run-2"), ("node-subject/", ""))
        for contrast, stats in (("faces", "ztp"), ("houses", "ztp"), ("any", "zF"))
        for stat in stats
    ]
    for name in [
        *names,
        "contrast-faces_stat-z_statmap.nii.gz",
        "sub-01/sub-01_stat-rsquared_statmap.nii.gz",
    ]:
        (tmp_path / "glm" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "glm" / name).touch()
    main(["init", "glm"])
    table = read_table(tmp_path / "samples.tsv")
    assert table["path"].str.contains("run-._.*stat-z").all()
    assert sorted(zip(table["subject"], table["run"], table["label"], strict=True)) == [
        (f"sub-0{subject}", run, label)
        for subject in "12"
        for run in "12"
        for label in ("faces", "houses")
    ]


def test_init_accepts_a_label_column_and_counts_its_classes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples, X = simulate_study()
    write_study(tmp_path, samples.rename(columns={"label": "Condition"}), X)
    main(["init", "samples.tsv", "--label", "Condition"])
    assert "a (8), b (8), c (8)" in capsys.readouterr().out
    run_preflight_checks(parse_test_config(yaml.safe_load((tmp_path / "study.yaml").read_text())))


def test_init_prints_class_names_in_an_ascii_locale(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, *simulate_study(classes=("größe", "b")))
    with (tmp_path / "stdout").open("w", encoding="ascii") as stream, redirect_stdout(stream):
        main(["init", "samples.tsv"])
    assert "größe (8)" in (tmp_path / "stdout").read_text("utf-8")
