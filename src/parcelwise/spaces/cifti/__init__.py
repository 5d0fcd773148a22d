"""Grayordinates and parcels in CIFTI-2 files."""
