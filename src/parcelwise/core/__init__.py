"""Errors, atomic output, TSV files, threads and the memory-mapped matrix."""
