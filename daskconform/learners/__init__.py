"""Ordinary scikit-learn estimators."""

from daskconform.learners.stepwise import ForwardStepwise

__all__ = ["ForwardStepwise"]
