"""Users' CSV, Parquet and Zarr files as lazy tables."""

from daskconform.data.files.options import ReadOptions
from daskconform.data.files.survey import ColumnFacts, Survey, check_text, survey
from daskconform.data.files.table import Table, read_table
from daskconform.data.files.values import Column

__all__ = ["Column", "ColumnFacts", "ReadOptions", "Survey", "Table", "check_text", "read_table", "survey"]
