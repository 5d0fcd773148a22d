rule draw_figures:
    input:
        unpack(bind_plan(get_figure_inputs)),
        **STUDY_DATA,
        predictions="results/{study}/predictions.tsv",
        fits="results/{study}/fits.tsv",
        scores="results/{study}/scores.tsv",
        summary="results/{study}/summary.tsv",
        nulls=rules.score_predictions.input.nulls,
        localisation=lambda wildcards: [
            path
            for key in ("searchlight", "regions")
            for path in list_localisation_outputs(key, [wildcards.study])
        ],
    output:
        figures=report(
            directory("results/{study}/figures"),
            patterns=["{name}.png"],
            category="{study}",
            subcategory="Figures",
            labels={"figure": "{name}"},
        ),
        viewer=directory("results/{study}/viewer"),
    log:
        "results/{study}/logs/draw_figures.log",
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        **request_resources("figures"),
    params:
        fingerprint=track_output("figures"),
        settings=bind_plan(
            lambda plan: pack_settings(study=build_study_settings(plan.study, TREES))
        ),
    script:
        "../workflow/scripts/draw_figures.py"


rule write_table:
    input:
        predictions=lambda wildcards: expand(
            "results/{study}/predictions.tsv", study=CONFIG.tables[wildcards.table].studies
        ),
        fits=lambda wildcards: expand(
            "results/{study}/fits.tsv", study=CONFIG.tables[wildcards.table].studies
        ),
    output:
        tsv=report("results/tables/{table}.tsv", category="Tables"),
        tex="results/tables/{table}.tex",
        png=report("results/tables/{table}.png", category="Tables"),
        pdf="results/tables/{table}.pdf",
    log:
        "results/logs/write_table/{table}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=lambda wildcards: SHARED.compute_table_fingerprint(wildcards.table),
        settings=pack_model_table_settings,
    script:
        "../workflow/scripts/write_table.py"


rule write_report:
    input:
        figures=expand("results/{study}/figures", study=STUDIES),
        splits=list_table_files("splits.tsv", STUDIES),
        tables=expand("results/tables/{table}.tsv", table=CONFIG.tables),
    output:
        page="results/index.html",
    log:
        "results/logs/write_report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=lambda _: SHARED.compute_report_fingerprint(
            p.fingerprints for p in PLANS.values()
        ),
        settings=lambda _: pack_settings(page=build_page_settings(CONFIG)),
    script:
        "../workflow/scripts/write_report.py"
