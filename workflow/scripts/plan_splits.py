import job

from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.samples import load_samples
from parcelwise.pipeline.preflight import plan_study_splits

inputs, settings, output = job.start_job(snakemake)
write_tsv(plan_study_splits(settings.study, load_samples(inputs.samples)), output.splits)
