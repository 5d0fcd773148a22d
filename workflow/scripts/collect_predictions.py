from pathlib import Path

import job

from parcelwise.core.tsv import concatenate_tsv_files, read_tsv, write_tsv

_, settings, output = job.start_job(snakemake)
predictions = concatenate_tsv_files(path / "predictions.tsv" for path in settings.directories)
# A cached fit outlives a change of the images' paths.
samples = read_tsv(Path(output.predictions).with_name("samples.tsv"), all_text=True)
predictions["path"] = predictions["sample"].map(samples["path"])
write_tsv(predictions, output.predictions)
write_tsv(concatenate_tsv_files(path / "fits.tsv" for path in settings.directories), output.fits)
