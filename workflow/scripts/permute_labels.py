import job
import pandas as pd

from parcelwise.core.tsv import write_tsv
from parcelwise.pipeline.jobs.permutations import is_permutation_test_skipped, load_permutations
from parcelwise.stats.permutation_tests import score_permutations

_, settings, output = job.start_job(snakemake)
batch, model = settings.batch, snakemake.wildcards.model
null = pd.DataFrame(columns=["permutation", "arrangement"])
if not is_permutation_test_skipped(batch.context, model, batch.folds):
    batch.permute_outcomes()
    arguments = load_permutations(batch.context, model, batch.folds)
    null = score_permutations(*arguments, model in batch.context.fixed_prior_models)
null.insert(0, "model", model)
write_tsv(null, output.null)
