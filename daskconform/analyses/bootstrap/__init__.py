"""The p-values of cross-validation with confidence, from out-of-fold losses of any size."""
