import job

from parcelwise.datasets.sources.template import load_template_mask

_, _, output = job.start_job(snakemake)
load_template_mask().save(output.mask)
