"""Ordinary scikit-learn estimators."""
