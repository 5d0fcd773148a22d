from snakemake.utils import min_version

min_version("9.27.2")


# A config that names studies replaces the demo.
if not workflow.configfiles and "studies" not in config:

    configfile: Path(workflow.basedir, "config", "config.yaml")


include: "rules/common.smk"
include: "rules/inputs.smk"
include: "rules/localise_inputs.smk"
include: "rules/hooks.smk"
include: "rules/resources.smk"
include: "rules/glm.smk"
include: "rules/download.smk"
include: "rules/prepare.smk"
include: "rules/parcellate.smk"
include: "rules/train.smk"
include: "rules/summarise.smk"
include: "rules/localise.smk"
include: "rules/report.smk"


report: "workflow/report/workflow.rst"


rule report:
    default_target: True
    input:
        "results/index.html",
        # No job reads a saved model, so nothing else would replace a missing one.
        [f"results/{s}/models/{model}" for s in STUDIES for model in STUDIES[s].refit_models],


rule table:
    input:
        list_table_files("samples.tsv", STUDIES),


rule mask:
    input:
        [plan.space_path for plan in PLANS.values()],


rule matrix:
    input:
        expand("results/{study}/matrix.npy", study=STUDIES),


rule tree:
    input:
        expand("results/{study}/parcellation", study=STUDIES),
        lambda _: [path for p in PLANS.values() for path in p.list_tree_indexes(count_splits(p))],


rule fit:
    input:
        list_table_files("splits.tsv", STUDIES),
        lambda _: [path for plan in PLANS.values() for path in list_fit_indexes(plan)],


rule predictions:
    input:
        expand("results/{study}/predictions.tsv", study=STUDIES),


rule scores:
    input:
        expand("results/{study}/scores.tsv", study=STUDIES),
