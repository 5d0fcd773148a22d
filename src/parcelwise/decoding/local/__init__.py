"""Decoding from each of many small sets of features: searchlights and regions."""
