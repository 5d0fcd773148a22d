"""How folds are divided into jobs, and how a job runs its folds."""

from pathlib import Path

import numpy as np
import pytest
from helpers import MASK, ROOT, simulate_study, write_study

from parcelwise.core import processes
from parcelwise.core.tsv import write_tsv
from parcelwise.pipeline.config import parse_config
from parcelwise.pipeline.jobs import networks
from parcelwise.pipeline.outputs.cache import invalidate_entries
from parcelwise.pipeline.outputs.expected import SharedFingerprints
from parcelwise.pipeline.plan import StudyPlan, parse_fold_range
from parcelwise.pipeline.preflight import run_preflight_checks

DIRECTORY = Path("results/s")


def create_plan(**settings):
    config = parse_config({"studies": {"s": settings}})
    return StudyPlan(SharedFingerprints(config, ROOT / "workflow/scripts"), "s")


def create_batch(model, fold_range, **settings):
    plan = create_plan(dataset="demo", models=[model], permutations=0, refit=False, **settings)
    return plan.create_batch(list(plan.study.models), parse_fold_range(fold_range))


def read_fits(name="predictions.tsv"):
    return {path: path.read_bytes() for path in DIRECTORY.glob(f"fits/*/*/{name}")}


@pytest.fixture(autouse=True)
def study_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The test process has threads, so it must not fork.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    samples, X = simulate_study(strength=0.2)
    write_tsv(samples, DIRECTORY / "samples.tsv")
    np.save(DIRECTORY / "matrix.npy", X)
    MASK.save(DIRECTORY / "mask.nii.gz")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"dataset": "demo"}, {"fgl,linear": 1, "vbk": 2, "lr": 2}),
        ({"neurovault": 4337}, {"fgl,linear": 12, "vbk": 12, "lr": 2}),
    ],
)
def test_only_small_studies_and_networks_have_several_folds_in_a_job(source, expected):
    plan = create_plan(models=["fgl", "vbk", "lr", "linear"], **source)
    indexes = list(map(Path, plan.list_fit_indexes(plan.study.models, 12)))
    for name, job_count in expected.items():
        ranges = [parse_fold_range(path.stem) for path in indexes if path.parent.name == name]
        assert len(ranges) == job_count
        assert [int(fold) for folds in ranges for fold in folds] == list(range(12))


def test_concurrent_training_equals_sequential_and_resumes_after_finished_folds(monkeypatch):
    batch = create_batch({"model": "fgl1", "settings": {"epochs": 2, "device": "cpu"}}, "0-5")
    batch.fit_models()
    expected = read_fits()
    invalidate_entries(DIRECTORY, "fits/*/*")
    fit_splits, call_sizes = networks.fit_splits, []

    def fail_second_call(estimators, *arguments):
        call_sizes.append(len(estimators))
        if len(call_sizes) == 2:
            raise KeyboardInterrupt
        fit_splits(estimators, *arguments)

    monkeypatch.setattr(networks, "fit_splits", fail_second_call)
    with pytest.raises(KeyboardInterrupt):
        networks.update_network_fits(batch.context, "fgl1", batch.folds)
    networks.update_network_fits(batch.context, "fgl1", batch.folds)
    assert call_sizes == [4, 2, 2]
    assert read_fits() == expected


def test_spawned_workers_give_the_predictions_of_one_process(monkeypatch):
    create_batch("linear", "0-1").fit_models()
    expected = read_fits()
    invalidate_entries(DIRECTORY, "fits/*/*")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(processes, "_START_METHOD", "spawn")
    assert all(entry.is_current for entry in create_batch("linear", "0-1").fit_models())
    assert read_fits() == expected


def test_a_cached_fit_depends_on_the_matrix_and_used_columns_only():
    def is_cached():
        context = create_batch("linear", "0-0", confounds=["age"]).context
        return context.get_entry("fits/linear/0", "fits/linear").is_current

    create_batch("linear", "0-0", confounds=["age"]).fit_models()
    samples, X = simulate_study(strength=0.2)
    write_tsv(samples.assign(site="x", path="moved/" + samples["path"]), DIRECTORY / "samples.tsv")
    assert is_cached()
    write_tsv(samples.assign(age=samples["age"][::-1].to_numpy()), DIRECTORY / "samples.tsv")
    assert not is_cached()
    write_tsv(samples, DIRECTORY / "samples.tsv")
    np.save(DIRECTORY / "matrix.npy", X[::-1])
    assert not is_cached()


def test_a_plan_does_not_read_a_table_that_was_checked(tmp_path):
    write_study(tmp_path / "maps", *simulate_study(4))
    plan = create_plan(table="maps/samples.tsv")
    expected, tables = plan.samples, run_preflight_checks(plan.shared.config)
    Path("maps/samples.tsv").unlink()
    assert StudyPlan(plan.shared, "s", tables["s"]).samples.equals(expected)
