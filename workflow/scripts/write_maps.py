from pathlib import Path

import job

from parcelwise.decoding.maps import write_maps
from parcelwise.pipeline.jobs.maps import update_maps

inputs, settings, output = job.start_job(snakemake)
context, model = settings.jobs.context, snakemake.wildcards.model
directories = [update_maps(context, model, fold) for fold in settings.folds]
names = context.dataset.outcome[1] or [settings.target]
spaces, directory = context.dataset.spaces, Path(output.maps)
with settings.jobs.open_pattern_test(names, directory) as test_patterns:
    write_maps(directories, inputs.refit, spaces, names, directory, test_patterns)
