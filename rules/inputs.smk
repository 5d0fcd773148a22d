# The inputs and settings that depend on a study's plan.

from parcelwise.core.tsv import read_tsv
from parcelwise.model_selection.splits import format_fold_name
from parcelwise.pipeline.source_config import TEMPLATE_MASK, MaskDownload
from parcelwise.pipeline.study_config import TRAINING_TREE, TRUE_GROUPS


def list_if(condition, path):
    return [path] if condition else []


def list_fetched_masks(section):
    if isinstance(section.mask, MaskDownload):
        return [f"results/masks/{section.mask.sha256}.nii.gz"]
    return list_if(section.mask == TEMPLATE_MASK, "results/masks/mni152.nii.gz")


def get_mask_path(section):
    return next(iter(list_fetched_masks(section)), section.mask_path)


def get_mask_url(wildcards):
    masks = [section.mask for section in [*STUDIES.values(), *TREES.values()]]
    return next(
        m.url for m in masks if isinstance(m, MaskDownload) and m.sha256 == wildcards.sha256
    )


def is_downloaded(tree):
    return bool(tree.dataset or (tree.hcp and not tree.hcp.folder))


def list_table_files(name, studies):
    """A local study's tables are written before any job, and covered by fingerprints."""
    return [f"results/{study}/{name}" for study in studies if not STUDIES[study].table]


def list_table_input(name):
    return lambda wildcards: list_table_files(name, [wildcards.study])


def pack_image_settings(plan):
    study = plan.study
    mask = study.within, get_mask_path(study), study.grid, study.mask_threshold, study.mesh_source
    matrix = study.mask is None, study.by_run, study.smoothing_fwhm
    return pack_settings(mask=mask, matrix=matrix, limits=plan.limits)


def pack_split_settings(plan):
    study = plan.study
    return pack_settings(study=study, design=get_design_settings(study))


def get_parcellation_inputs(plan):
    study = plan.study
    if study.tree == TRAINING_TREE:
        return {"mask": plan.space_path, "matrix": STUDY_DATA["matrix"]}
    if study.tree == TRUE_GROUPS:
        return {"mask": plan.space_path, "labels": ["results/{study}/truth.nii.gz"]}
    tree = {} if TREES[study.tree].labels else {"tree": f"results/trees/{study.tree}/tree"}
    return {"mask": plan.space_path, **tree}


def pack_parcellation_settings(plan):
    tree = TREES.get(plan.study.tree)
    return pack_settings(context=plan.context, is_shared=bool(tree), labels=tree and tree.labels)


def get_planned_splits(plan):
    return checkpoints.plan_splits.get(study=plan.name).output.splits


def count_splits(plan):
    return plan.split_count or read_tsv(get_planned_splits(plan))["split"].nunique()


def list_folds(plan, fractions=(None,)):
    return [format_fold_name(i, value) for value in fractions for i in range(count_splits(plan))]


def list_fit_indexes(plan, *models, fractions=(None,)):
    """Return the batches of the `models`, by default all."""
    models, count = models or plan.study.models, count_splits(plan)
    return [path for value in fractions for path in plan.list_fit_indexes(models, count, value)]


def list_fit_directories(plan, models, fractions=(None,)):
    folds = list_folds(plan, fractions)
    return [plan.directory / "fits" / model / fold for model in models for fold in folds]


def list_parcel_inputs(plan, models, folds=None):
    """A job builds the trees that it lacks, unless it would leave a GPU idle meanwhile."""
    entries = [plan.study.models[model] for model in models]
    if not any(entry.uses_tree for entry in entries):
        return []
    if plan.has_split_trees and not plan.requests_gpu(models[0]):
        return []
    if plan.has_split_trees and folds:
        return [f"results/{{study}}/trees/.batches/{folds}.json"]
    return ["results/{study}/parcellation"]


def get_job_models(wildcards):
    if wildcards.get("models"):
        return PLANS[wildcards.study].get_batch_models(wildcards.models, wildcards.folds)
    return list_if(wildcards.get("model"), wildcards.get("model"))


def list_batch_inputs(plan, models, folds):
    return list_parcel_inputs(plan, plan.get_batch_models(models, folds), folds)


def compute_batch_fingerprint(plan, models, folds):
    return compute_fingerprint(
        {m: plan.fingerprints.fits[m] for m in plan.get_batch_models(models, folds)}
    )


def pack_batch(plan, models, folds):
    return pack_settings(batch=plan.create_batch(models, folds), limits=plan.limits)


def pack_fit_batch(plan, models, folds):
    return pack_batch(plan, plan.get_batch_models(models, folds), parse_fold_range(folds))


def pack_permutation_batch(plan, model):
    return pack_settings(batch=plan.create_permutation_batch(model, list_folds(plan)))


def list_curve_inputs(plan):
    fractions = [None, *plan.study.train_fractions]
    return list_fit_indexes(plan, *plan.study.curve_models, fractions=fractions)


def pack_curve_settings(plan):
    study = plan.study
    directories = list_fit_directories(plan, study.curve_models)
    directories += list_fit_directories(plan, study.curve_models, study.train_fractions)
    return pack_settings(directories=directories, test_size=study.test_size)


def pack_model_table_settings(wildcards):
    published = {name: get_published_scores(study) for name, study in STUDIES.items()}
    return pack_settings(table=CONFIG.tables[wildcards.table], published=published)


def list_permutation_inputs(plan, model):
    if plan.is_permuted_with_fits(model):
        return list_fit_indexes(plan, model)
    inputs = [] if plan.has_split_trees else list_parcel_inputs(plan, [model])
    # Snakemake lets a parameter use a checkpoint only if an input function does.
    return inputs if plan.split_count else [*inputs, get_planned_splits(plan)]


def get_figure_inputs(plan):
    study = plan.study
    return {
        "curve": list_if(study.train_fractions, "results/{study}/learning_curve.tsv"),
        "maps": expand("results/{{study}}/maps/{model}", model=study.map_models),
        "parcellation": list_if(study.uses_parcels, "results/{study}/parcellation"),
        "checks": list_if(not study.simulation, "results/{study}/checks.tsv"),
        "ground_truth": list_if(study.simulation, "results/{study}/truth.nii.gz"),
    }


def pack_tree_settings(wildcards):
    tree = TREES[wildcards.tree]
    return pack_settings(tree=tree, mask_path=get_mask_path(tree), cache=CONFIG.cache)


def list_beta_indexes(plan):
    return [f"{plan.directory}/betas/.batches/{i}.json" for i in range(len(plan.run_batches))]


def compute_runs_fingerprint(plan, batch):
    return compute_fingerprint([task.entry for task in plan.run_batches[int(batch)]])


def pack_run_batch(plan, batch):
    return pack_settings(tasks=plan.run_batches[int(batch)], directory=plan.directory)


def match_image_studies(space_file):
    plans = (plan for plan in PLANS.values() if not plan.study.simulation)
    return build_pattern(plan.name for plan in plans if plan.fingerprints.space_file == space_file)
