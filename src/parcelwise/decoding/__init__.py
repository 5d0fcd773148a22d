"""Preprocessing, fitting, saving and predicting."""
