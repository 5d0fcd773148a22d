"""Outer and inner splits, and permutation schemes."""
