"""The estimators, their calibration and their registry."""
