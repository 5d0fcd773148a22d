import job

from parcelwise.pipeline.outputs.cache import write_batch_index

_, settings, output = job.start_job(snakemake)
context = settings.batch.context
settings.limits.check_study(context.dataset.samples, context.dataset.spaces)
write_batch_index(settings.batch.fit_models(), context.directory, output.batch)
