"""Permutation inference over many locations: corrections and cluster tables."""
