"""Keeping `results/` consistent with the config, without touching the files that users add."""
