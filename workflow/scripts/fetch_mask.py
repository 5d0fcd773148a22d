import shutil
from pathlib import Path

import job

from parcelwise.core.files import open_atomic_output
from parcelwise.datasets.sources.downloads import fetch_file

_, settings, output = job.start_job(snakemake)
cache_path = Path(settings.cache, "masks", Path(output.mask).name)
with open_atomic_output(output.mask) as temporary_path:
    fetch_file(settings.url, cache_path, snakemake.wildcards.sha256)
    shutil.copyfile(cache_path, temporary_path)
