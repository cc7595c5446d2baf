"""A picture for each kind of result."""

from daskconform.plots.dispatch import plot

__all__ = ["plot"]
