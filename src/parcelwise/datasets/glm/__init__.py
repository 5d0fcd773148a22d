"""The first-level GLM: from BOLD runs and their events to betas."""
