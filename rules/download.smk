# Downloads run where Snakemake does, since compute nodes often have no network.

# One study at a time, unless --resources overrides it: NeuroVault has four workers in total.
workflow.global_resources.setdefault("downloads", 1)


rule fetch_study:
    output:
        table="results/{study}/source.tsv",
    log:
        "results/{study}/logs/fetch_study.log",
    wildcard_constraints:
        study=match_studies("neurovault", "dataset"),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        downloads=1,
    params:
        fingerprint=bind_plan(lambda plan: plan.fingerprints.download),
        settings=bind_plan(lambda plan: pack_settings(study=plan.study, cache=CONFIG.cache)),
    script:
        "../workflow/scripts/fetch_study.py"


rule fetch_mask:
    output:
        mask="results/masks/{sha256,[0-9a-f]+}.nii.gz",
    log:
        "results/logs/fetch_mask/{sha256}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=lambda wildcards: pack_settings(url=get_mask_url(wildcards), cache=CONFIG.cache),
    script:
        "../workflow/scripts/fetch_mask.py"


rule write_template_mask:
    output:
        mask="results/masks/mni152.nii.gz",
    log:
        "results/logs/write_template_mask.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=lambda _: SHARED.compute_script_fingerprint("write_template_mask"),
        settings=pack_settings(),
    script:
        "../workflow/scripts/write_template_mask.py"


rule reduce_rest:
    input:
        mask=lambda wildcards: list_fetched_masks(TREES[wildcards.tree]),
    output:
        components="results/trees/{tree}/components.npy",
        summary="results/trees/{tree}/scans.json",
    log:
        "results/logs/reduce_rest/{tree}.log",
    wildcard_constraints:
        tree=build_pattern(name for name, tree in TREES.items() if not is_downloaded(tree)),
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        mem_mb=scale_by_attempt(4000),
        runtime=scale_by_attempt(360),
    params:
        fingerprint=lambda wildcards: SHARED.components[wildcards.tree],
        settings=pack_tree_settings,
    script:
        "../workflow/scripts/reduce_rest.py"


use rule reduce_rest as fetch_rest with:
    wildcard_constraints:
        tree=build_pattern(name for name, tree in TREES.items() if is_downloaded(tree)),
    localrule: True
    # It is bound by the network, for hours, and should leave cores to the studies.
    threads: 1
