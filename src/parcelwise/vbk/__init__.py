"""The public import path of the VBK paper's baselines."""
