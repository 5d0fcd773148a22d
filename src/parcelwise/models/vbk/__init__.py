"""VBK, the Bayesian mixture for sparse regression, and the baselines of its paper."""
