import job

from parcelwise.datasets.sources.components import load_tree_space, write_components

_, settings, output = job.start_job(snakemake)
tree = settings.tree
space = load_tree_space(settings.mask_path, tree.mask_threshold, tree.mesh_source, tree.scans)
write_components(tree.model_dump(exclude_none=True), space, settings.cache, **output)
