from parcelwise.spaces.formats import SURFACE_SPACE_FILE, VOLUME_SPACE_FILE

VOLUME_SPACE_PATH = f"results/{{study}}/{VOLUME_SPACE_FILE}"
STUDY_DATA = {
    "samples": list_table_input("samples.tsv"),
    "mask": lambda wildcards: PLANS[wildcards.study].space_path,
    "matrix": "results/{study}/matrix.npy",
}


rule read_table:
    input:
        table="results/{study}/source.tsv",
    output:
        samples="results/{study}/samples.tsv",
    log:
        "results/{study}/logs/read_table.log",
    wildcard_constraints:
        study=match_studies("neurovault", "dataset"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=track_output("matrix.npy"),
        settings=bind_plan(lambda plan: pack_settings(table=get_table_settings(plan.study))),
    script:
        "../workflow/scripts/read_table.py"


checkpoint plan_splits:
    input:
        samples="results/{study}/samples.tsv",
    output:
        splits="results/{study}/splits.tsv",
    log:
        "results/{study}/logs/plan_splits.log",
    wildcard_constraints:
        study=match_studies("neurovault", "dataset", "simulation"),
    # Its checks come first, but fits cannot take it as input: a new split would rerun them all.
    priority: 2
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=bind_plan(lambda plan: plan.fingerprints.plan),
        settings=bind_plan(pack_split_settings),
    script:
        "../workflow/scripts/plan_splits.py"


rule build_matrix:
    input:
        samples=STUDY_DATA["samples"],
        mask=bind_plan(lambda plan: list_fetched_masks(plan.study)),
        betas=bind_plan(list_beta_indexes),
    output:
        mask=VOLUME_SPACE_PATH,
        matrix=STUDY_DATA["matrix"],
        checks="results/{study}/checks.tsv",
    log:
        "results/{study}/logs/build_matrix.log",
    wildcard_constraints:
        study=match_image_studies(VOLUME_SPACE_FILE),
    conda:
        ENVIRONMENT
    threads: MAX_THREADS
    resources:
        **request_resources("read"),
    params:
        fingerprint=track_output("matrix.npy"),
        settings=bind_plan(pack_image_settings),
    script:
        "../workflow/scripts/build_matrix.py"


# Only for a run that stops at the stage `mask`: see `execute_with_cleanup`.
use rule build_matrix as build_mask with:
    output:
        mask=VOLUME_SPACE_PATH,
    log:
        "results/{study}/logs/build_mask.log",


use rule build_matrix as build_surface_matrix with:
    output:
        mask=f"results/{{study}}/{SURFACE_SPACE_FILE}",
        matrix=STUDY_DATA["matrix"],
        checks="results/{study}/checks.tsv",
    wildcard_constraints:
        study=match_image_studies(SURFACE_SPACE_FILE),


ruleorder: build_matrix > build_mask


rule simulate_study:
    output:
        samples="results/{study}/samples.tsv",
        mask=VOLUME_SPACE_PATH,
        matrix=STUDY_DATA["matrix"],
        ground_truth="results/{study}/truth.nii.gz",
    log:
        "results/{study}/logs/simulate_study.log",
    wildcard_constraints:
        study=match_studies("simulation"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(6000),
        runtime=scale_by_attempt(20),
    params:
        fingerprint=track_output("matrix.npy"),
        settings=bind_plan(lambda plan: pack_settings(study=plan.study)),
    script:
        "../workflow/scripts/simulate_study.py"
