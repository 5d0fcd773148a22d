from pathlib import Path

import job

from parcelwise.report.results import StudyResults
from parcelwise.report.study_figures import draw_figures

_, settings, output = job.start_job(snakemake)
results = StudyResults(Path(output.figures).parent, settings.study)
draw_figures(results, Path(output.figures), Path(output.viewer))
