"""The methods that the VBK paper compares with."""

from parcelwise.models.vbk.baselines import ARD, RVM, SVR, ElasticNet, Ridge

__all__ = ["ARD", "RVM", "SVR", "ElasticNet", "Ridge"]
