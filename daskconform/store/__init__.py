"""Runs and results in Zarr."""
