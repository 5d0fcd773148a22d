# What jobs request, given the size of their study.

from parcelwise.pipeline.localisation.resources import compute_local_resources
from parcelwise.pipeline.resources import MAX_THREADS, StudySize, compute_job_resources


def compute_request(stage, wildcards, attempt, threads):
    """Snakemake calls this again once the files exist; a dry run sees the smallest request."""
    plan, fold_range = PLANS[wildcards.study], wildcards.get("folds")
    if stage in ("searchlight", "regions"):
        return compute_local_resources(plan, stage, attempt)
    models = [] if stage == "maps" else get_job_models(wildcards)
    fold_count = len(parse_fold_range(fold_range)) if fold_range else 1
    if stage == "permute" and not plan.is_permuted_with_fits(wildcards.model):
        fold_count = plan.split_count or plan.study.splits
    model = plan.study.models[models[0]] if models else None
    size = StudySize.measure(plan.directory)
    return compute_job_resources(stage, size, model, attempt, fold_count, len(models) or 1, threads)


def request_threads(stage):
    return lambda wildcards: compute_request(stage, wildcards, 1, MAX_THREADS)["threads"]


def request_resources(stage):
    def request_resource(name):
        return lambda wildcards, attempt, threads: compute_request(
            stage, wildcards, attempt, threads
        )[name]

    return {name: request_resource(name) for name in ("mem_mb", "runtime")}


def scale_by_attempt(amount):
    return lambda wildcards, attempt: amount * attempt
