"""What the profile requests from `sbatch`. The mock rejects every job, which causes retries."""

import re

import pytest
import yaml

pytestmark = pytest.mark.xdist_group("submission")
GPU_RULES = ("train_network", "refit_network", "permute_on_gpu")


@pytest.fixture(scope="module")
def submit_jobs(run_command, local_study, slurm_mocks, tmp_path_factory):
    """Return the options of each `sbatch` call for a network's fits, and for a linear model's."""
    directory = tmp_path_factory.mktemp("submission")
    config = {"studies": {"s": local_study | {"models": ["fnn", "linear"], "splits": 5}}}
    run_command(directory, config, "matrix")

    def run_with_profile(*arguments):
        (slurm_mocks / "calls").write_text("")
        polling_options = (
            "--slurm-init-seconds-before-status-checks=1",
            "--seconds-between-status-checks=1",
        )
        run_command(directory, config, "fit", *arguments, *polling_options, expect_failure=True)
        calls = (slurm_mocks / "calls").read_text().splitlines()
        options = [line.partition("--wrap")[0] for line in calls]
        networks = [line for line in options if "rule_train_network" in line]
        return networks, [line for line in options if line not in networks]

    return run_with_profile


def parse_requests(flag, calls):
    return [int(re.search(rf" {flag}[ =](\d+)", line)[1]) for line in calls]


def test_only_networks_get_a_gpu_each_model_is_one_job_and_retries_request_more(submit_jobs):
    networks, others = submit_jobs("--profile", "slurm")
    assert parse_requests("--gpus", networks) == [1, 1, 1]
    assert parse_requests("--cpus-per-task", others) == [5, 5, 5]
    assert parse_requests("--cpus-per-task", networks) == [2, 2, 2]
    assert not any("--gpus" in line or "--gres" in line for line in others)
    for flag in ("--mem", "-t"):
        for calls in (networks, others):
            first, second, third = parse_requests(flag, calls)
            assert first < second < third


def test_the_profile_alone_switches_to_gres(submit_jobs, repository_root, tmp_path):
    profile = yaml.safe_load((repository_root / "slurm/config.yaml").read_text())
    profile["set-resources"]["train_network"] |= {"gpu": 0, "gres": "gpu:1", "slurm_partition": "g"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(profile | {"retries": 0}))
    (network,), (other,) = submit_jobs("--profile", tmp_path)
    assert "--gres=gpu:1" in network
    assert "--gpus" not in network
    assert " -p g " in network
    assert "--gres" not in other
    assert " -p cpu " in other


def test_a_job_requests_a_gpu_by_its_device_and_its_studys_size(run_command, local_study, tmp_path):
    def configure_model(model, device):
        return {"model": model, "name": f"{model}_{device}", "settings": {"device": device}}

    entries = [("fnn", "cpu"), ("linear", "cuda"), ("lr", "cuda"), ("fgl", "auto")]
    models = ["fnn", "lr", "linear", *(configure_model(*entry) for entry in entries)]
    small = {"models": models, "map_models": ["linear_cuda"], "splits": 2}
    studies = {
        "small": local_study | small | {"permutation_models": ["linear_cuda", "linear"]},
        "large": {"simulation": "voronoi", "models": ["lr", "linear", models[-1]], "splits": 2},
    }
    output = run_command(tmp_path, {"studies": studies}, "--dry-run")
    jobs = re.findall(r"^rule (\w+):\n(?: .*\n)*?    output: results/(\S+?),?\s", output, re.M)
    assert {path for rule, path in jobs if rule in GPU_RULES and "/models/" not in path} == {
        "small/fits/.batches/fnn/0-1.json",
        "small/fits/.batches/linear_cuda/0-1.json",
        "small/fits/.batches/lr_cuda/0-1.json",
        "small/permutations/linear_cuda.tsv",
        "large/fits/.batches/lr/0-1.json",
        "large/fits/.batches/fgl_auto/0-1.json",
    }
    assert ("permute_labels", "large/permutations/fgl_auto.tsv") in jobs
    assert ("refit_network", "small/models/linear_cuda") in jobs
    assert ("train_model", "small/fits/.batches/linear,fgl_auto/0-1.json") in jobs
