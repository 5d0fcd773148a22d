"""Cortical meshes, and maps on them in GIFTI and FreeSurfer files."""
