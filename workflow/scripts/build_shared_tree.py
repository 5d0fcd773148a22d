import job
import numpy as np

from parcelwise.datasets.sources.components import load_tree_space
from parcelwise.decoding.parcels import get_tree_path
from parcelwise.parcellation.ward import ward_tree

inputs, settings, output = job.start_job(snakemake)
tree = settings.tree
space = load_tree_space(settings.mask_path, tree.mask_threshold, tree.mesh_source, tree.scans)
ward_tree(np.load(inputs.components), space).save(get_tree_path(output.tree))
