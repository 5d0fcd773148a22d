rule train_model:
    input:
        bind_plan(list_batch_inputs),
        **STUDY_DATA,
    output:
        batch="results/{study}/fits/.batches/{models}/{folds}.json",
    log:
        "results/{study}/logs/train/{models}/{folds}.log",
    # In a small study, it caches the work of `refit_model` and `cut_parcellation`.
    priority: 1
    conda:
        ENVIRONMENT
    threads: request_threads("fit")
    resources:
        **request_resources("fit"),
    params:
        fingerprint=bind_plan(compute_batch_fingerprint),
        settings=bind_plan(pack_fit_batch),
    script:
        "../workflow/scripts/train_model.py"


use rule train_model as train_network with:
    wildcard_constraints:
        study=match_gpu_jobs(r"fits/\.batches"),
    resources:
        **request_resources("fit"),
        gpu=1,


rule refit_model:
    input:
        bind_plan(lambda plan, model: list_parcel_inputs(plan, [model])),
        **STUDY_DATA,
    output:
        model=directory("results/{study}/models/{model}"),
        fit=directory("results/{study}/fits/{model}/all"),
    log:
        "results/{study}/logs/train/{model}/all.log",
    conda:
        ENVIRONMENT
    threads: request_threads("fit")
    resources:
        **request_resources("fit"),
    params:
        fingerprint=track_output("models/{model}"),
        settings=bind_plan(
            lambda plan, _: pack_settings(
                context=plan.context, outcome=get_outcome_settings(plan.study)
            )
        ),
    script:
        "../workflow/scripts/refit_model.py"


use rule refit_model as refit_network with:
    wildcard_constraints:
        study=match_gpu_jobs("(?:models|fits)"),
    resources:
        **request_resources("fit"),
        gpu=1,


rule permute_labels:
    input:
        bind_plan(list_permutation_inputs),
        **STUDY_DATA,
    output:
        null="results/{study}/permutations/{model}.tsv",
    log:
        "results/{study}/logs/permute_labels/{model}.log",
    # One long job, which would otherwise run alone at the end.
    priority: 1
    conda:
        ENVIRONMENT
    threads: request_threads("permute")
    resources:
        **request_resources("permute"),
    params:
        fingerprint=track_output("permutations/{model}.tsv"),
        settings=bind_plan(pack_permutation_batch),
    script:
        "../workflow/scripts/permute_labels.py"


use rule permute_labels as permute_on_gpu with:
    wildcard_constraints:
        study=match_gpu_jobs("permutations", StudyPlan.permutes_on_gpu),
    resources:
        **request_resources("permute"),
        gpu=1,


ruleorder: train_network > train_model
ruleorder: refit_network > refit_model
ruleorder: permute_on_gpu > permute_labels
