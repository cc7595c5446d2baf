"""A result in words and a small table."""

import math
import sys
from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskconform.cli.messages import printable
from daskconform.cli.tabular import slices, table_length
from daskconform.data.schema import first_few

_TITLES = {
    "split_conformal": "Split conformal prediction",
    "full_conformal": "Full conformal prediction",
    "in_sample_conformal": "In-sample conformal prediction",
    "cv_plus": "CV+",
    "conformal_sets": "Conformal sets of classes",
    "loco": "Leave one covariate out (LOCO)",
    "local_loco": "Local LOCO",
    "variance_importance": "Variance importance",
    "cvc": "Cross-validation with confidence (CVC)",
    "cvc_from_losses": "Cross-validation with confidence (CVC)",
}
_NO_WIDTH = 10_000  # for a file or a pipe


def report(result: xr.Dataset, rows: int) -> None:
    """Print what `result` says, and up to `rows` rows of it."""
    method = result.attrs["method"]
    say(_TITLES.get(method, method), style="bold")
    if "mean_loss" in result:
        sentences, table, length = _comparison(result)
    elif "p_adjusted" in result:
        sentences, table, length = _importance(result)
    elif "label" in result.dims:
        sentences, table, length = _class_sets(result, rows)
    else:
        sentences, table, length = _bands(result, rows)
    for sentence in sentences:
        say(sentence)
    if rows and length:
        _console().print(_fitted_to_the_screen(table[:rows]))
        if length > rows:
            say(f"{rows:,} of {length:,} rows; --csv writes them all.", style="dim")
    facts = {} if "model" in result.dims else {"model": "estimator"}
    facts |= {"engine": "engine", "seed": "random_state"}
    say(", ".join(f"{word} {result.attrs[key]}" for word, key in facts.items() if key in result.attrs), style="dim")


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(_shown(text), style), soft_wrap=not sys.stdout.isatty())


def _bands(result: xr.Dataset, rows: int) -> tuple[list[str], pd.DataFrame, int]:
    count, level = result.sizes["row"], _level(result)
    if "variable" in result.dims:
        sentence = f"For each of {count:,} rows, {level} intervals for the error that each variable saves."
    else:
        aim = "in practice" if result.attrs["method"] == "cv_plus" else "on average"
        sentence = f"Intervals for {count:,} rows, which cover {level} of rows like the training rows, {aim}."
    return [sentence], next(slices(result, rows)), table_length(result)


def _class_sets(result: xr.Dataset, rows: int) -> tuple[list[str], pd.DataFrame, int]:
    labels = result.sizes["label"]
    table = next(slices(result, rows * labels))
    keys = [name for name in table if name not in ("label", "in_set", "p_value")]
    sets = []
    position = np.arange(len(table)) // (table_length(result) // max(result.sizes["row"], 1))
    for _, group in table.groupby([position, *(["alpha"] if "alpha" in table else [])], sort=False):
        sets.append({**group[keys].iloc[0], "set": _names(group.label[group.in_set]) or "(empty)"})
    count = result.sizes["row"]
    share = f"{_level(result)} of rows like the training rows, on average"
    sentence = f"Sets for {count:,} rows, which hold the true class of {share}."
    return [sentence], pd.DataFrame(sets), table_length(result) // labels


def _importance(result: xr.Dataset) -> tuple[list[str], pd.DataFrame, int]:
    table = pd.concat(slices(result))
    if table.empty:
        return ["The model uses no variable."], table, 0
    typical = table.groupby("variable").estimate.transform("median")
    table = table.assign(typical=-typical).sort_values(["typical", "variable"], kind="stable").drop(columns="typical")
    alpha = float(result.attrs["alpha"])
    # The p-values are one-sided, so for one split the verdict follows the two-sided intervals that are printed.
    repeated = "p_combined" in table
    helpful = table.variable[table.p_combined <= alpha if repeated else table.lower > 0].unique()
    rule = f"combined p at most {alpha:g}" if repeated else "interval above zero"
    count = result.sizes["variable"]
    if len(helpful):
        verdict = (
            f"{len(helpful):,} of {count:,} variables help{'s' * (len(helpful) == 1)} the model: {_names(helpful)}"
        )
    else:
        verdict = "No tested variable is shown to help the model, given the others"
    meaning = f"Estimates are the rise in error without the variable, with {_level(result)} intervals."
    return [f"{verdict} ({rule}).", meaning], table, len(table)


def _comparison(result: xr.Dataset) -> tuple[list[str], pd.DataFrame, int]:
    table = pd.concat(slices(result)).sort_values(["in_set", "mean_loss"], ascending=[False, True], kind="stable")
    sentences = [
        f"{table.in_set.sum():,} of {len(table):,} models could be the best, with {_level(result)} confidence.",
        f"Least loss: {result['best'].item()}.",
    ]
    if "complexity" in table and table.complexity[table.in_set].notna().any():
        sentences.append(f"Simplest in the set: {result['simplest'].item()}.")
    hidden = [name for name in table if name.startswith("param_") or (table[name].isna() | (table[name] == "")).all()]
    return sentences, table.drop(columns=hidden), len(table)


def _level(result: xr.Dataset) -> str:
    alphas = np.atleast_1d(result["alpha"] if "alpha" in result.coords else result.attrs["alpha"])
    return " or ".join(f"{100 * (1 - alpha):.10g}%" for alpha in alphas)


def _names(labels: Iterable[object]) -> str:
    return first_few([str(label) for label in labels])


def _fitted_to_the_screen(frame: pd.DataFrame) -> Table:
    """Draw the table, giving up what matters least before a label has to be folded."""
    console = _console()

    def fits(table: Table) -> bool:
        return console.measure(table, options=console.options.update_width(_NO_WIDTH)).maximum <= console.width

    if "model" in frame and not fits(_drawn(frame)):
        calls = frame.model.astype("str").str.extract(r"^(\w+)\((.+)\)$")
        if calls[0].nunique(dropna=False) == 1 and calls[0].notna().all():
            frame = frame.assign(model=calls[1]).rename(columns={"model": calls[0].iloc[0]})
    table = _drawn(frame)
    return table if fits(table) else _drawn(frame, without="standard_error")


def _drawn(frame: pd.DataFrame, without: str | None = None) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = []
    for name, column in frame.items():
        if name == without:
            continue
        is_number = column.dtype.kind in "iuf"
        table.add_column(
            Text(_shown(name)), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
        columns.append(_cells(column, frame))
    for cells in zip(*columns, strict=True):
        table.add_row(*(Text(_shown(cell)) for cell in cells))
    return table


def _cells(column: pd.Series, frame: pd.DataFrame) -> list[str]:
    if column.name == "in_set":
        return ["yes" if member else "no" for member in column]
    if column.dtype.kind != "f" or column.name in ("row", "alpha"):
        return ["" if pd.isna(cell) else str(cell) for cell in column]
    # Enough decimals to tell the ends of an interval apart, though they be 1,000,000 ± 1.
    if column.name in ("prediction", "estimate", "lower", "upper") and "lower" in frame:
        scales = (frame.upper - frame.lower).to_numpy()
    elif column.name in ("mean_loss", "standard_error"):
        scales = frame.standard_error.to_numpy()
    else:
        scales = np.empty(0)
    scales = scales[np.isfinite(scales) & (scales > 0)]
    decimals = max(0, 2 - math.floor(math.log10(np.median(scales)))) if len(scales) else None
    form = f",.{decimals}f" if decimals is not None and decimals <= 8 and np.median(scales) < 1e12 else ".4g"
    return [
        "" if math.isnan(cell) else format(cell, ".3g" if str(column.name).startswith("p_") else form)
        for cell in column
    ]


def _shown(text: object) -> str:
    """Return text that this terminal can show, and will not act on."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _NO_WIDTH, force_jupyter=False)
