"""Write a result as CSV or as a picture."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xarray as xr
from fsspec.implementations.local import LocalFileSystem

import daskconform as dc
from daskconform.cli.tabular import slices
from daskconform.errors import InputError
from daskconform.store.location import whole_file

_PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "eps")


def check_destinations(csv: str | None, plot: str | None, *, overwrite: bool) -> None:
    """Refuse, before any work, what could not be written or would destroy a file of the user's."""
    if plot and _picture_format(plot) not in _PICTURE_FORMATS:
        raise InputError(f"--plot {plot} must end in .png, .svg or .pdf.")
    for flag, url in (("--csv", csv), ("--plot", plot)):
        if not url or url == "-":
            continue
        filesystem, path = fsspec.url_to_fs(url)
        if filesystem.isdir(path):
            raise InputError(f"{flag} {url} is a folder. Name a file.")
        if isinstance(filesystem, LocalFileSystem) and not Path(path).parent.is_dir():
            raise InputError(f"{flag} {url}: its folder does not exist.")
        if flag == "--csv" and not overwrite and filesystem.isfile(path) and filesystem.size(path):
            header = filesystem.cat_file(path, 0, 2**12).partition(b"\n")[0]
            if b'"lower","upper"' not in header and not (b'"in_set"' in header and b'"p_value"' in header):
                raise InputError(f"--csv {url} exists, and is not an earlier result. Pass --overwrite to replace it.")


def write_csv(result: xr.Dataset, url: str) -> None:
    """Stream the result's table to a path, a URL or, for `-`, standard output."""
    with _opened(url) as stream:
        for n, frame in enumerate(slices(result)):
            names = _inert(pa.array([str(name) for name in frame.columns])).to_pylist()
            table = pa.table([_cells(column) for _, column in frame.items()], names=names)
            pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(include_header=n == 0))


def write_plot(result: xr.Dataset, url: str, truth: pd.Series | None = None) -> None:
    figure = dc.plot(result, y=truth.to_numpy() if truth is not None and truth.notna().all() else None)
    with _opened(url) as stream:
        figure.savefig(stream, format=_picture_format(url), dpi=150)


def _picture_format(url: str) -> str:
    return PurePosixPath(url).suffix.lower().lstrip(".")


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "biufM":
        return pa.array(column, from_pandas=True)
    return _inert(pa.array(column.astype("string"), pa.string()))


def _inert(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A negative number is harmless."""
    formula = pc.match_substring_regex(text, r"^[\t\r]|^[\s\pZ\pC]*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]")
    number = pc.match_substring_regex(text, r"^-\d+(\.\d+)?(e[-+]?\d+)?$")
    return pc.if_else(pc.and_not(formula, number), pc.binary_join_element_wise("'", text, ""), text)


@contextmanager
def _opened(url: str) -> Iterator[IO[bytes]]:
    """Open a file that appears whole or not at all."""
    if url == "-":
        yield sys.stdout.buffer
        return
    filesystem, path = fsspec.url_to_fs(url)
    if not isinstance(filesystem, LocalFileSystem):
        with filesystem.transaction, filesystem.open(path, "wb") as stream:
            yield stream
    elif os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        with open(path, "wb") as stream:
            yield stream
    else:
        with whole_file(Path(path).resolve()) as stream:
            yield stream
