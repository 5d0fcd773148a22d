import job

_, settings, output = job.start_job(snakemake)
settings.jobs.decode_regions(settings.scoring, settings.regions, output.maps)
