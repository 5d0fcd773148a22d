rule build_split_tree:
    input:
        **STUDY_DATA,
    output:
        batch="results/{study}/trees/.batches/{folds}.json",
    log:
        "results/{study}/logs/build_split_tree/{folds}.log",
    conda:
        ENVIRONMENT
    threads: request_threads("tree")
    resources:
        **request_resources("tree"),
    params:
        fingerprint=bind_plan(lambda plan, _: plan.fingerprints.trees),
        settings=bind_plan(lambda plan, folds: pack_batch(plan, [], parse_fold_range(folds))),
    script:
        "../workflow/scripts/build_split_tree.py"


rule build_shared_tree:
    input:
        components="results/trees/{tree}/components.npy",
        mask=lambda wildcards: list_fetched_masks(TREES[wildcards.tree]),
    output:
        tree=directory("results/trees/{tree}/tree"),
    log:
        "results/logs/build_shared_tree/{tree}.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(4000),
        runtime=scale_by_attempt(15),
    params:
        fingerprint=lambda wildcards: SHARED.compute_tree_fingerprint(wildcards.tree),
        settings=pack_tree_settings,
    script:
        "../workflow/scripts/build_shared_tree.py"


rule cut_parcellation:
    input:
        unpack(bind_plan(get_parcellation_inputs)),
    output:
        parcellation=directory("results/{study}/parcellation"),
    log:
        "results/{study}/logs/cut_parcellation.log",
    conda:
        ENVIRONMENT
    resources:
        **request_resources("tree"),
    params:
        fingerprint=track_output("parcellation"),
        settings=bind_plan(pack_parcellation_settings),
    script:
        "../workflow/scripts/cut_parcellation.py"
