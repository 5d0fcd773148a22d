"""Scores, intervals, tests and corrections."""
