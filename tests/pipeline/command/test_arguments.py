from pathlib import Path

import pytest
from helpers import ROOT

from parcelwise.core.errors import InputError
from parcelwise.pipeline.cli import main
from parcelwise.pipeline.command.arguments import parse_run_arguments


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.delenv("SNAKEMAKE_PROFILE", raising=False)
    Path("pain.yaml").write_text("studies: {pain: {dataset: demo}}")


def parse_options(command_line):
    return parse_run_arguments(command_line.split())[1]


@pytest.mark.parametrize(
    "command_line",
    [
        "pain.yaml fit",
        "fit pain.yaml",
        "fit --configfile pain.yaml",
        "--configfile pain.yaml fit",
        "--configfile=pain.yaml fit",
        "--config pain.yaml fit",
        "--cores 2 --configfiles pain.yaml -- fit",
    ],
)
def test_config_and_stage_are_parsed_in_any_order(command_line):
    options = parse_options(command_line)
    assert (options.configfile, options.targets) == ([Path("pain.yaml")], ["fit"])
    assert not options.config


def test_default_config_is_study_yaml_or_else_the_demo():
    assert parse_options("").configfile == [ROOT / "config/config.yaml"]
    assert parse_options("--config studies={}").configfile == []
    Path("results/pain").mkdir(parents=True)
    Path("results/pain/samples.tsv").touch()
    with pytest.raises(InputError, match="the demo would replace the report"):
        parse_options("")
    Path("pain.yaml").rename("study.yaml")
    assert parse_options("--config cache=x.yaml").configfile == [Path("study.yaml")]


def test_all_cores_are_used_unless_an_option_sets_a_limit():
    assert parse_options("matrix").cores == parse_options("--cores all").cores
    assert parse_options("-kc7").cores == 7
    assert parse_options("-j3").cores is None


def test_packaged_slurm_profile_is_the_last_fallback(monkeypatch):
    assert parse_options("--profile slurm").jobs == 100
    Path("slurm").mkdir()
    Path("slurm/job.log").touch()
    monkeypatch.setenv("SNAKEMAKE_PROFILE", "slurm")
    assert parse_options("").jobs == 100
    monkeypatch.delenv("SNAKEMAKE_PROFILE")
    for job_count, directory in enumerate(["xdg/snakemake/slurm", "slurm"], 1):
        Path(directory).mkdir(parents=True, exist_ok=True)
        Path(directory, "config.yaml").write_text(f"jobs: {job_count}")
        assert parse_options("--profile=slurm").jobs == job_count


def test_invalid_option_is_reported_in_one_line():
    with pytest.raises(SystemExit, match=r"\A.*unrecognized arguments: --colour\Z"):
        main(["run", "--colour"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"studies:\n\tpain: {}", "(?s)not valid YAML.*line 2"),
        (b"", "no settings"),
        (b"\xe9", "UTF-8"),
    ],
)
def test_malformed_config_file_is_reported(content, message):
    Path("other.yaml").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        main(["run", "--configfile", "pain.yaml", "other.yaml"])


def test_only_local_runs_drop_the_default_rate_limit():
    assert parse_options("pain.yaml").max_jobs_per_timespan is None
    limits = [
        parse_options(f"pain.yaml {arguments}").max_jobs_per_timespan.max_jobs
        for arguments in ("--max-jobs-per-timespan 5/1s", "--executor slurm --jobs 2")
    ]
    assert limits == [5, 100]
