"""The searchlight and region analyses of a study: their config, jobs and outputs."""
