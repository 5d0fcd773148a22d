"""The default decoders, tuned by cross-validation within the training set."""
