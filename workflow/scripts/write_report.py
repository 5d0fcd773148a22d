from pathlib import Path

import job

from parcelwise.report.page import write_page

_, settings, output = job.start_job(snakemake)
write_page(Path(output.page), *settings.page)
