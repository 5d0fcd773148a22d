import shutil
from pathlib import Path

import job

from parcelwise.core.files import open_atomic_output
from parcelwise.decoding.serialization import export_models
from parcelwise.pipeline.jobs.fits import update_refit

_, settings, output = job.start_job(snakemake)
cache_directory = update_refit(settings.context, snakemake.wildcards.model)
export_models(cache_directory / "model", Path(output.model), settings.outcome)
for path in cache_directory.glob("maps/maps-*.npz"):
    with open_atomic_output(Path(output.fit, path.name)) as temporary_path:
        shutil.copyfile(path, temporary_path)
