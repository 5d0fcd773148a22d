# The first-level GLM of the studies whose table has `events`.


rule fit_glm:
    output:
        batch="results/{study}/betas/.batches/{batch}.json",
    log:
        "results/{study}/logs/fit_glm/{batch}.log",
    wildcard_constraints:
        batch=r"\d+",
    conda:
        ENVIRONMENT
    threads: bind_plan(lambda plan, batch: min(4, len(plan.run_batches[int(batch)])))
    resources:
        mem_mb=lambda wildcards, attempt, threads: 2000 * (1 + threads) * attempt,
        runtime=scale_by_attempt(120),
    params:
        fingerprint=bind_plan(compute_runs_fingerprint),
        settings=bind_plan(pack_run_batch),
    script:
        "../workflow/scripts/fit_glm.py"


rule betas:
    input:
        lambda _: [path for plan in PLANS.values() for path in list_beta_indexes(plan)],
