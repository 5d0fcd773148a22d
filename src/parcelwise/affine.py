"""The public base classes for a linear model of your own."""

from parcelwise.models.affine import AffineClassifier, AffineRegressor

__all__ = ["AffineClassifier", "AffineRegressor"]
