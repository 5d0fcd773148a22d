import job

from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.tables.table import read_table

inputs, settings, output = job.start_job(snakemake)
write_tsv(read_table(inputs.table, **settings.table), output.samples)
