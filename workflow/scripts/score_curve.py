import job

from parcelwise.core.tsv import read_tsv, write_tsv
from parcelwise.model_selection.splits import get_train_fraction
from parcelwise.stats.scores import score_curve

_, settings, output = job.start_job(snakemake)
folds = (read_tsv(directory / "predictions.tsv") for directory in settings.directories)
write_tsv(score_curve(folds, get_train_fraction(settings.test_size)), output.curve)
