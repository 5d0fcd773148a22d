from pathlib import Path

import job

from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.preparation import write_matrix
from parcelwise.datasets.samples import load_samples
from parcelwise.spaces.units import UnitSpaces, build_spaces

_, settings, output = job.start_job(snakemake)
samples = load_samples(Path(output.mask).with_name("samples.tsv"))
build_spaces(samples, *settings.mask).save(output.mask)
if output.get("matrix"):
    # Reloaded, so that the images are read on the grid exactly as it is stored.
    spaces = UnitSpaces.load(output.mask)
    settings.limits.check_study(samples, spaces)
    write_tsv(write_matrix(output.matrix, samples, spaces, *settings.matrix), output.checks)
