import job

inputs, settings, output = job.start_job(snakemake)
settings.jobs.write_searchlight(inputs.parts, output.maps)
