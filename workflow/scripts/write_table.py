from pathlib import Path

import job

from parcelwise.core.tsv import read_tsv
from parcelwise.report.charts import plot_model_table
from parcelwise.report.figure import save_figure
from parcelwise.report.latex import write_latex
from parcelwise.stats.tables import build_model_table

inputs, settings, output = job.start_job(snakemake)
files = zip(settings.table.studies, inputs.predictions, inputs.fits, strict=True)
studies = ((name, read_tsv(predictions), read_tsv(fits)) for name, predictions, fits in files)
table = build_model_table(
    studies, settings.table.models, settings.table.reference, settings.published
)
save_figure(plot_model_table(table), table, Path(output.tsv).parent, snakemake.wildcards.table)
write_latex(table, settings.table.caption, settings.table.reference, output.tex)
