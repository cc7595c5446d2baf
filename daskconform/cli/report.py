"""A result in words and a small table."""

import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskconform.analysis.titles import TITLES
from daskconform.cli.messages import printable
from daskconform.cli.tabular import slices, table_length
from daskconform.data.schema import first_few

_NO_WIDTH = 10_000  # for a file or a pipe
_WHY_EMPTY = (
    "Either the penalty is too strong for the scale of the target (try a smaller --param alpha), "
    "or no variable is related to the target."
)
_CORRECTIONS = {"bonferroni": "Bonferroni's", "holm": "Holm's", "fdr": "the false discovery"}

Findings = tuple[list[str], pd.DataFrame, int]
"""Sentences, at least the first rows of a table, and the length of the whole table."""


def report(result: xr.Dataset, rows: int, caveat: str = "", checks: Sequence[str] = ()) -> None:
    """Print what `result` says, and up to `rows` rows of it.

    A `caveat` says why its coverage cannot be promised, and `checks` are sentences on how it did.
    """
    method = result.attrs["method"]
    say(TITLES.get(method, method), style="bold")
    if "mean_loss" in result:
        sentences, table, length = _comparison(result)
    elif "p_adjusted" in result:
        sentences, table, length = _importance(result)
    elif "label" in result.dims:
        sentences, table, length = _class_sets(result, rows, caveat)
    else:
        sentences, table, length = _bands(result, rows, caveat)
    if "row" not in result.dims and str(target := result.attrs.get("target")).startswith("log("):
        sentences.append(f"Losses are on the scale of {target}.")
    for sentence in [*sentences, *checks]:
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


def _bands(result: xr.Dataset, rows: int, caveat: str) -> Findings:
    count, level = result.sizes["row"], _level(result)
    if result.attrs["method"] == "rolling_conformal":
        ahead = f"{result.horizon:,} step{'s' * (result.horizon > 1)} ahead"
        sentences = [f"Intervals for {count:,} rows, {ahead}, which cover {level} of each series in the long run."]
        if "n_new_rows" not in result.attrs:  # the first rows only train, and have no band
            sentences.append("Each row has the interval that it would have had at its time. The last rows are shown.")
            return (
                sentences,
                next(slices(result.isel(row=slice(max(count - rows, 0), None))))[-rows:],
                table_length(result),
            )
    elif "variable" in result.dims:
        sentences = [f"For each of {count:,} rows, {level} intervals for the absolute error that each variable saves."]
    else:
        sentences = [f"Intervals for {count:,} rows{_coverage(result, 'cover', caveat)}."]
        first = result.prediction[:1000].to_numpy() if "prediction" in result else np.empty(0)
        if len(first) > 2 and (first == first[0]).all():
            sentences.append(f"The first {len(first):,} rows all get the same prediction, as from an empty fit.")
    return sentences, next(slices(result, rows)), table_length(result)


def _coverage(result: xr.Dataset, verb: str, caveat: str) -> str:
    if caveat:
        return f". {caveat}, so the {_level(result)} guarantee does not apply"
    aim = "in practice" if result.attrs["method"] == "cv_plus" else "on average"
    if "delta" in result.attrs:
        aim = f"with probability {1 - result.attrs['delta']:g} over the calibration rows"
    rows = (
        "rows of new groups like the training groups" if "n_groups" in result.attrs else "rows like the training rows"
    )
    return f", which {verb} {_level(result)} of {rows}, {aim}"


def _class_sets(result: xr.Dataset, rows: int, caveat: str) -> Findings:
    labels = result.sizes["label"]
    table = next(slices(result, rows * labels))
    keys = [name for name in table if name not in ("label", "in_set", "p_value")]
    sets = []
    position = np.arange(len(table)) // (table_length(result) // max(result.sizes["row"], 1))
    for _, group in table.groupby([position, *(["alpha"] if "alpha" in table else [])], sort=False):
        sets.append({**group[keys].iloc[0], "set": _names(group.label[group.in_set]) or "(empty)"})
    sentence = f"Sets for {result.sizes['row']:,} rows{_coverage(result, 'hold the true class of', caveat)}."
    return [sentence], pd.DataFrame(sets), table_length(result) // labels


def _importance(result: xr.Dataset) -> Findings:
    table = pd.concat(slices(result))
    if table.empty or result.attrs.get("n_variables_used") == 0:
        return [f"The fit is empty: it uses no variable, so none can be tested. {_WHY_EMPTY}"], table, 0
    typical = table.groupby("variable").estimate.transform("median")
    table = table.assign(typical=-typical).sort_values(["typical", "variable"], kind="stable").drop(columns="typical")
    alpha, correction = float(result.attrs["alpha"]), result.attrs.get("correction")
    if "p_combined" in table:
        helps, rule = table.p_combined <= alpha, f"combined p at most {alpha:g}"
    elif correction in ("holm", "fdr"):
        helps, rule = table.p_adjusted <= alpha, f"p at most {alpha:g} after {_CORRECTIONS[correction]} correction"
    else:  # The p-values are one-sided, so the verdict follows the two-sided intervals that are printed.
        helps, rule = table.lower > 0, "interval above zero"
    helpful, count = table.variable[helps].unique(), result.sizes["variable"]
    verdict = "No tested variable is shown to help the model, given the others"
    if len(helpful):
        verdict = (
            f"{len(helpful):,} of {count:,} variables help{'s' * (len(helpful) == 1)} the model: {_names(helpful)}"
        )
    folds = f", over {result.attrs['n_folds']:,} folds" if "n_folds" in result.attrs else ""
    jointly = "hold for all the variables at once" if correction in _CORRECTIONS else "hold for one variable at a time"
    sentences = [
        f"{verdict} ({rule}).",
        f"Estimates are the {result.estimate.long_name}{folds}. The {_level(result)} intervals {jointly}.",
    ]
    if "may_be_masked" in table:
        masked, strongest = table.may_be_masked.astype(bool), table.correlation.abs().max()
        partners = [f"{name} ({r:.2f})" for name, r in zip(table.correlated_with, table.correlation, strict=True)]
        table = table.drop(columns=["may_be_masked", "correlated_with", "correlation"])
        if masked.any():
            table["correlated_with"] = np.where(masked, partners, "")
            sentences.append(
                "May be masked by a correlated variable, and so matter more than shown: "
                f"{_names(table.variable[masked].unique())}. "
                f"Test them as one with {'--correlated or ' if strongest > 0.9 else ''}--together NAME=COLUMN,COLUMN."
            )
    return sentences, table, len(table)


def _comparison(result: xr.Dataset) -> Findings:
    table = pd.concat(slices(result)).sort_values(["in_set", "mean_loss"], ascending=[False, True], kind="stable")
    name = result.attrs.get("loss")
    loss = "1 - AUC" if name == "auc" else f"mean {name} loss" if name else "mean loss"
    kept = table.in_set.sum()
    sentences = [
        f"{kept:,} of {len(table):,} models could be the best by {loss}, with {_level(result)} confidence.",
        f"Least loss: {result['best'].item()}.",
    ]
    if "complexity" in table and table.complexity[table.in_set].notna().any():
        sentences.append(f"Simplest in the set: {result['simplest'].item()}.")
        if (table.complexity == 0).all():
            sentences.append(f"Every fit is empty: it uses no variable. {_WHY_EMPTY}")
    # The bootstrap cannot tell a p-value below one draw's share from zero.
    least = 1 / result.attrs.get("n_bootstrap", math.inf)
    table["p_value"] = [f"<{least:.2g}" if p < least else _p_text(p) for p in table.p_value]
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
        is_number = column.dtype.kind in "iuf" or name == "p_value"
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
    if column.dtype.kind == "M":  # pandas leaves out the time of day if every one is midnight
        return list(column.astype(str).fillna(""))
    if column.dtype.kind != "f" or column.name in ("row", "alpha"):
        return ["" if pd.isna(cell) else str(cell) for cell in column]
    if column.name in ("time", "series"):
        return [f"{cell:.14g}" for cell in column]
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
    if str(column.name).startswith("p_"):
        return [_p_text(p) for p in column]
    # A value far smaller than the others keeps two digits, and is never shown as 0.00.
    smallest = 10.0 ** (1 - decimals) if decimals is not None and form != ".4g" else 0
    return ["" if math.isnan(cell) else format(cell, "#.2g" if 0 < abs(cell) < smallest else form) for cell in column]


def _p_text(p: float) -> str:
    return "" if math.isnan(p) else "<1e-300" if p < 1e-300 else f"{p:.3g}"


def _shown(text: object) -> str:
    """Return text that this terminal can show, and will not act on."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _NO_WIDTH, force_jupyter=False)
