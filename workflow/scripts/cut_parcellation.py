import job

from parcelwise.decoding.parcels import check_shared_tree, save_study_parcellation
from parcelwise.model_selection.splits import REFIT_SPLIT_ID
from parcelwise.pipeline.jobs.trees import update_trees
from parcelwise.spaces.units import UnitSpaces

inputs, settings, output = job.start_job(snakemake)
context, spaces = settings.context, UnitSpaces.load(inputs.mask)
check_shared_tree(spaces, settings.is_shared)
trees = update_trees(context, REFIT_SPLIT_ID) if context.has_split_trees else inputs.get("tree")
label_paths = inputs.get("labels", settings.labels)
save_study_parcellation(spaces, trees, label_paths, context.levels, output.parcellation)
