"""The config, result paths, job resources and the command line."""
