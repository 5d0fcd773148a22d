import job

from parcelwise.datasets.sources.simulations import write_simulation

_, settings, output = job.start_job(snakemake)
simulation = settings.study.simulation.model_dump(exclude_none=True)
write_simulation(simulation, settings.study.seed, *output)
