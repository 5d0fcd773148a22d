import job

from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.parcels import build_trees
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Design

inputs, params, output = job.start(snakemake)
data = Preprocessor(Dataset.load(inputs.samples, inputs.matrix, inputs.mask), **params.features)
design = Design(**params.design)
build_trees(
    data,
    design.make_splits(data.dataset.samples, snakemake.wildcards.fold),
    design.seed,
    output.trees,
)
