"""Which jobs a change reruns."""

import shutil

import pytest
import yaml
from helpers import parse_jobs, run_workflow, simulate_study, write_config, write_study

from parcelwise.decoding.serialization import SavedModel

pytestmark = pytest.mark.xdist_group("finished")
DATA_DIRECTORY = "it's {odd} ü"
REPORT_RULES = {"draw_figures", "write_report", "report"}
SCORE_RULES = {"collect_predictions", "score_predictions", *REPORT_RULES}


@pytest.fixture
def project(finished_project, tmp_path):
    """A copy of the finished project at another path."""
    return shutil.copytree(finished_project, tmp_path / "moved", symlinks=True)


def run_rules(project, *arguments):
    return {
        rule for rule, _ in parse_jobs(run_workflow(project, *arguments, root=project / "clone"))
    }


def update_study(project, **settings):
    ((name, study),) = yaml.safe_load((project / "study.yaml").read_text())["studies"].items()
    write_config(project, {name: study | settings})


def test_a_finished_run_has_nothing_to_do(finished_project):
    assert run_rules(finished_project, "mask") == set()
    assert run_rules(finished_project) == set()


def test_the_default_run_has_at_most_14_jobs(finished_project, tmp_path):
    write_config(tmp_path, {"s": {"table": str(finished_project / DATA_DIRECTORY / "samples.tsv")}})
    assert 10 < len(parse_jobs(run_workflow(tmp_path, "--dry-run"))) <= 14


def test_a_moved_project_with_new_comments_and_columns_runs_no_job(project):
    for path in ("src/parcelwise/models/linear/fgl.py", "workflow/scripts/build_matrix.py"):
        with (project / "clone" / path).open("a") as file:
            file.write("# A comment\n")
    table = project / DATA_DIRECTORY / "samples.tsv"
    table.write_text("".join(f"{line}\tnotes\n" for line in table.read_text().splitlines()))
    (project / DATA_DIRECTORY / "maps/0.nii.gz").touch()
    assert run_rules(project) == set()
    samples = (project / "results/étude 1/samples.tsv").read_text()
    assert "notes" in samples
    assert str(project) in samples


def test_a_new_group_and_confound_do_not_reread_the_images(project):
    update_study(project, group="site", design="leave_one_out", confounds=["age"])
    rules = run_rules(project, "fit")
    assert rules == {"train_model", "fit"}


def test_adding_a_network_trains_only_that(project):
    update_study(project, models=["fgl", "linear", "fgl3"])
    expected = {"train_model", "refit_model", "write_maps"}
    assert run_rules(project, "--dry-run") == expected | SCORE_RULES


def test_a_change_to_the_splitter_rewrites_the_table_of_splits(project):
    table = project / "results/étude 1/splits.tsv"
    original = table.read_text()
    path = project / "clone/src/parcelwise/model_selection/splits.py"
    path.write_text(
        path.read_text().replace("default_rng([self.seed, ", "default_rng([7, self.seed, ")
    )
    run_rules(project, "table")
    assert table.read_text() != original


def test_renaming_a_model_reruns_a_batch_whose_name_is_truncated(project):
    prefix = "linear_model_with_a_name_long_enough_to_be_truncated"
    models = [{"model": "linear", "name": f"{prefix}_{suffix}"} for suffix in "ab"]
    for name in ("x", "y"):
        update_study(project, models=[*models, {"model": "linear", "name": name}], map_models=[])
        assert "train_model" in run_rules(project, "fit")


def test_a_deleted_fit_is_recomputed(project):
    shutil.rmtree(project / "results/étude 1/fits/linear/1")
    assert "train_model" in run_rules(project, "fit")
    assert (project / "results/étude 1/fits/linear/1/predictions.tsv").exists()


@pytest.mark.parametrize(
    ("path", "rerun_rule", "current_rule"),
    [
        ("clone/src/parcelwise/report/charts.py", "draw_figures", "score_predictions"),
        ("clone/src/parcelwise/report/page_files/page.css", "write_report", "draw_figures"),
        ("clone/src/parcelwise/models/linear/fgl.py", "train_model", "build_matrix"),
        ("clone/src/parcelwise/parcellation/merging.py", "cut_parcellation", "build_matrix"),
        (f"{DATA_DIRECTORY}/maps/0.nii.gz", "build_matrix", None),
    ],
)
def test_a_changed_file_reruns_only_the_stages_that_use_it(project, path, rerun_rule, current_rule):
    with (project / path).open("a") as file:
        file.write("\nVERSION = 2\n")
    rules = run_rules(project, "--dry-run")
    assert rerun_rule in rules
    assert current_rule not in rules


def test_results_without_snakemakes_metadata_are_rejected(project):
    shutil.rmtree(project / ".snakemake")
    assert "Copy that hidden directory" in run_workflow(project, expect_success=False)


def test_a_downloaded_study_is_revalidated_but_not_reread_for_a_new_group(tmp_path):
    study = {"dataset": {"name": "demo", "n_subjects": 4}, "models": ["linear"]}
    study |= {"design": "leave_one_out", "permutations": 0, "refit": False}
    write_config(tmp_path, {"s": study})
    run_workflow(tmp_path, "matrix")
    write_config(tmp_path, {"s": study | {"group": "site"}})
    assert "no `site` column" in run_workflow(tmp_path, "matrix", expect_success=False)
    write_config(tmp_path, {"s": study | {"group": "path"}})
    rules = {rule for rule, _ in parse_jobs(run_workflow(tmp_path, "predictions"))}
    assert rules == {"plan_splits", "train_model", "collect_predictions", "predictions"}
    assert len(list(tmp_path.glob("results/s/fits/linear/*/fits.tsv"))) == 16


def test_new_outcome_settings_are_exported_without_a_refit(tmp_path):
    write_study(tmp_path, *simulate_study(6, ("a", "b")))
    results, modification_times = tmp_path / "results/s", set()
    for name in "ab":
        study = {"table": "samples.tsv", "models": ["linear"], "positive_class": name}
        write_config(tmp_path, {"s": study})
        run_workflow(tmp_path, "results/s/models/linear")
        assert SavedModel.load(results / "models/linear").outcome == {"positive_class": name}
        modification_times.add((results / "fits/linear/.refit/model/model.json").stat().st_mtime_ns)
    assert len(modification_times) == 1
