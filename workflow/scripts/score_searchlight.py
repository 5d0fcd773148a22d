import job

_, settings, output = job.start_job(snakemake)
part = snakemake.wildcards.part
settings.jobs.score_searchlight(settings.scoring, settings.radius, part, output.fit)
