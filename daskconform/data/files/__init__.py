"""Users' CSV, Parquet and Zarr files as lazy tables."""

from daskconform.data.files.options import ReadOptions
from daskconform.data.files.survey import ColumnFacts, Survey, check_text, survey
from daskconform.data.files.table import FileTable, read_files
from daskconform.data.files.values import Column

__all__ = ["Column", "ColumnFacts", "FileTable", "ReadOptions", "Survey", "check_text", "read_files", "survey"]
