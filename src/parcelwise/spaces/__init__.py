"""Geometry and image I/O. No other package depends on the spatial layout of features."""
