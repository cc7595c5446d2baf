"""Ordinary scikit-learn estimators."""

from daskconform.learners.additive import SparseAdditive
from daskconform.learners.one_se import OneSELasso
from daskconform.learners.spline import SmoothingSpline
from daskconform.learners.stepwise import ForwardStepwise

__all__ = ["ForwardStepwise", "OneSELasso", "SmoothingSpline", "SparseAdditive"]
