import os
from pathlib import Path

import job

from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.sources.tables import fetch_source_table

_, settings, output = job.start_job(snakemake)
source = settings.study.model_dump(include={settings.study.source}, exclude_none=True)
directory, cache = Path(output.table).parent, Path(settings.cache)
table = fetch_source_table(source, cache, directory / "images")
if cache.is_relative_to(Path.cwd()):
    # Relative paths remain valid when the project is moved.
    relative_cache = os.path.relpath(cache, directory.resolve())
    table["path"] = table["path"].str.replace(str(cache), relative_cache, n=1)
write_tsv(table, output.table)
