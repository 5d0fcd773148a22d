rule collect_predictions:
    input:
        bind_plan(list_fit_indexes),
        samples=STUDY_DATA["samples"],
        splits=list_table_input("splits.tsv"),
    output:
        predictions="results/{study}/predictions.tsv",
        fits="results/{study}/fits.tsv",
    log:
        "results/{study}/logs/collect_predictions.log",
    # Scores wait for it, while the maps have time until the figures.
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=track_output("predictions.tsv"),
        settings=bind_plan(
            lambda plan: pack_settings(directories=list_fit_directories(plan, plan.study.models))
        ),
    script:
        "../workflow/scripts/collect_predictions.py"


rule score_predictions:
    input:
        predictions="results/{study}/predictions.tsv",
        fits="results/{study}/fits.tsv",
        samples=STUDY_DATA["samples"],
        nulls=lambda wildcards: expand(
            "results/{{study}}/permutations/{model}.tsv",
            model=STUDIES[wildcards.study].permutation_models,
        ),
    output:
        scores=report("results/{study}/scores.tsv", category="{study}", subcategory="Tables"),
        summary=report("results/{study}/summary.tsv", category="{study}", subcategory="Tables"),
        classes="results/{study}/class_scores.tsv",
        comparisons="results/{study}/comparisons.tsv",
        roc="results/{study}/roc.tsv",
        units="results/{study}/units.tsv",
    log:
        "results/{study}/logs/score_predictions.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=track_output("scores.tsv"),
        settings=bind_plan(lambda plan: pack_settings(**get_score_settings(plan.study))),
    script:
        "../workflow/scripts/score_predictions.py"


rule score_curve:
    input:
        bind_plan(list_curve_inputs),
    output:
        curve="results/{study}/learning_curve.tsv",
    log:
        "results/{study}/logs/score_curve.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        fingerprint=track_output("learning_curve.tsv"),
        settings=bind_plan(pack_curve_settings),
    script:
        "../workflow/scripts/score_curve.py"


rule write_maps:
    input:
        bind_plan(list_fit_indexes),
        **STUDY_DATA,
        refit=bind_plan(
            lambda plan, _: list_if(plan.study.refit, "results/{study}/fits/{model}/all")
        ),
    output:
        maps=directory("results/{study}/maps/{model}"),
    log:
        "results/{study}/logs/write_maps/{model}.log",
    conda:
        ENVIRONMENT
    resources:
        **request_resources("maps"),
    params:
        fingerprint=track_output("maps/{model}"),
        settings=bind_plan(
            lambda plan, _: pack_localisation_settings(
                plan, folds=list_folds(plan), target=plan.study.target or "target"
            )
        ),
    script:
        "../workflow/scripts/write_maps.py"
