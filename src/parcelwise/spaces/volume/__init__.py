"""Voxel grids: reading, masking and resampling volumes."""
