# Where the information is: searchlights and regions, with their permutation tests.


rule score_searchlight:
    input:
        **STUDY_DATA,
        splits=list_table_input("splits.tsv"),
    output:
        fit=directory("results/{study}/permutations/searchlight/{part}"),
    log:
        "results/{study}/logs/score_searchlight/{part}.log",
    wildcard_constraints:
        part=r"\d+-of-\d+",
    conda:
        ENVIRONMENT
    threads: MAX_THREADS
    resources:
        **request_resources("searchlight"),
    params:
        fingerprint=track_output("permutations/searchlight/{part}"),
        settings=bind_plan(pack_searchlight_settings),
    script:
        "../workflow/scripts/score_searchlight.py"


rule write_searchlight:
    input:
        **STUDY_DATA,
        parts=bind_localisation(
            lambda plan: expand("results/{{study}}/{part}", part=plan.searchlight_parts)
        ),
    output:
        maps=directory("results/{study}/searchlight"),
    log:
        "results/{study}/logs/write_searchlight.log",
    conda:
        ENVIRONMENT
    threads: bind_localisation(lambda plan: MAX_THREADS if plan.correction.needs_maps else 1)
    resources:
        mem_mb=scale_by_attempt(4000),
        runtime=scale_by_attempt(60),
    params:
        fingerprint=track_output("searchlight"),
        settings=bind_plan(pack_localisation_settings),
    script:
        "../workflow/scripts/write_searchlight.py"


rule decode_regions:
    input:
        **STUDY_DATA,
        splits=list_table_input("splits.tsv"),
        parcellation=bind_localisation(
            lambda plan: list_if(plan.reads_parcellation, "results/{study}/parcellation")
        ),
    output:
        table=report("results/{study}/regions.tsv", category="{study}", subcategory="Tables"),
        maps=directory("results/{study}/regions"),
    log:
        "results/{study}/logs/decode_regions.log",
    conda:
        ENVIRONMENT
    threads: MAX_THREADS
    resources:
        **request_resources("regions"),
    params:
        fingerprint=track_output("regions"),
        settings=bind_plan(pack_region_settings),
    script:
        "../workflow/scripts/decode_regions.py"


rule searchlight:
    input:
        list_localisation_outputs("searchlight"),


rule regions:
    input:
        list_localisation_outputs("regions"),
