"""The public import path of the FGL paper's estimators."""
