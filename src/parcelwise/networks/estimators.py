"""The FGL paper's models, as scikit-learn classifiers, and their fit to several splits."""

from parcelwise.models.networks.classifier import fit_splits
from parcelwise.models.networks.estimators import (
    ConvNetwork,
    FeatureGroupingNetwork,
    FeedforwardNetwork,
    FGLNetwork,
    LogisticNetwork,
)

__all__ = [
    "ConvNetwork",
    "FGLNetwork",
    "FeatureGroupingNetwork",
    "FeedforwardNetwork",
    "LogisticNetwork",
    "fit_splits",
]
