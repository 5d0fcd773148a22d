from functools import partial
from pathlib import Path

import job

from parcelwise.core.tsv import concatenate_tsv_files, read_tsv, write_tsv
from parcelwise.datasets.samples import load_samples
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.model_selection.splits import Design
from parcelwise.stats.inference import compare_models
from parcelwise.stats.permutation_tests import run_chance_tests
from parcelwise.stats.scores import score_classes, score_splits
from parcelwise.stats.summary import compute_roc_table, summarise_scores, summarise_units

inputs, settings, output = job.start_job(snakemake)
predictions, fits = read_tsv(inputs.predictions), read_tsv(inputs.fits)
samples = load_samples(Path(inputs.predictions).with_name("samples.tsv"))
design, count = Design(**settings.design), settings.permutation_count
permute = partial(permute_outcomes, samples, design, count, settings.is_series) if count else None
nulls = concatenate_tsv_files(inputs.nulls)
tests = run_chance_tests(predictions, nulls, samples, permute)
arguments = predictions, fits, tests, settings.positive_class, settings.is_centred
write_tsv(score_splits(predictions), output.scores)
write_tsv(score_classes(predictions), output.classes)
write_tsv(summarise_scores(*arguments), output.summary)
write_tsv(summarise_units(*arguments), output.units)
write_tsv(compute_roc_table(predictions, settings.positive_class), output.roc)
compared = predictions[predictions["model"].isin(settings.compared_models)]
write_tsv(compare_models(compared, fits), output.comparisons)
