"""How intervals or sets did, where the predicted rows' true values are in the files too."""

import argparse
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

import daskconform as dc
from daskconform.cli import inputs, messages
from daskconform.cli.files.cells import ColumnFormat, ColumnKind
from daskconform.cli.files.table import read_files
from daskconform.cli.loaded import Frame
from daskconform.cli.tabular import table_length
from daskconform.cli.training_files import TrainingFiles
from daskconform.data.reading import in_memory
from daskconform.errors import InputError

MOST_CHECKED = 2_000_000
"""The longest table of results that is checked, since the client then holds it."""

_LEAST_IN_A_THIRD = 100
_KINDS_OF_CLASSES: dict[str, ColumnKind] = {"b": "boolean", "i": "number", "u": "number", "f": "number"}


def true_values(
    result: xr.Dataset, args: argparse.Namespace, training: TrainingFiles, rows: Frame | None = None
) -> pd.Series | None:
    """Return the target of the training `rows`, if they are what was predicted, or else that of `--new`.

    None says that the target of `--new` cannot be read, or that the result is too long.
    """
    if not (name := training.table.target) or table_length(result) > MOST_CHECKED:
        return None
    if rows is not None:
        return in_memory(rows[name]).reset_index(drop=True)
    kind = _KINDS_OF_CLASSES.get(result["label"].dtype.kind, "code") if "label" in result.dims else "number"
    # The features come too, since they may settle what a comma in a number means.
    like = replace(training.table, columns=[*training.table.columns, ColumnFormat(name, kind)])
    try:
        table = read_files(args.new, replace(inputs.options_of_new(args, training), id=None), like=like)
        values = table.frame[name].compute(scheduler="threads").reset_index(drop=True)
    except InputError as error:
        if not args.quiet:
            messages.note(f"Coverage is not checked, since the target in --new cannot be read. {error}")
        return None
    return values.replace([np.inf, -np.inf], np.nan) if kind == "number" else values


def coverage_found(result: xr.Dataset, truth: pd.Series) -> list[str]:
    """Say how many of the known values are covered, at each error rate."""
    known = truth.notna().to_numpy()
    result, y = result.isel(row=known), truth[known].to_numpy()
    each = [result.sel(alpha=alpha) for alpha in result["alpha"].to_numpy()] if "alpha" in result.dims else [result]
    with suppress(InputError):  # No row has both a value and a band, or no value is one of the classes.
        return [_sentence(own, y, named=len(each) > 1) for own in each if len(y)]
    return []


def _sentence(result: xr.Dataset, y: np.ndarray, *, named: bool) -> str:
    found = dc.evaluate(result, y)
    which = f"At alpha {float(result['alpha']):g}, of" if named else "Of"
    start = f"{which} {int(found.rows):,} rows whose true value is known, {float(found.coverage):.1%} are covered"
    if "set_size" in found:
        return f"{start}, with {float(found.set_size):.2f} classes in a set on average."
    width = float(found.width)
    start += f", with a mean width of {width:{',.0f' if width >= 1000 else '.3g'}}."
    if "series" in result.coords:
        least = dc.evaluate(result, y, by="series").coverage.to_series().dropna().nsmallest(1)
        return f"{start} The least covered series is {least.index[0]}, at {least.iloc[0]:.1%}."
    # A band of one width often keeps its promise by covering small values too well, and large ones too seldom.
    third = np.digitize(result.prediction, np.nanquantile(result.prediction, [1 / 3, 2 / 3]))
    thirds = dc.evaluate(result, y, by=third)
    if thirds.sizes["group"] < 3 or thirds.rows.min() < _LEAST_IN_A_THIRD:
        return start
    low, middle, high = thirds.coverage.to_numpy()
    return f"{start} In the lowest, middle and highest third of predictions: {low:.0%}, {middle:.0%} and {high:.0%}."
