"""What jobs compute on the folds of a study, with each result cached by fingerprint."""
