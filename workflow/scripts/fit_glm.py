import job

from parcelwise.datasets.glm.fitting import fit_run
from parcelwise.pipeline.jobs.betas import fit_runs

_, settings, output = job.start_job(snakemake)
# Imported here, so that this script's fingerprint covers the GLM's code.
fit_runs(fit_run, settings.tasks, settings.directory, output.batch)
