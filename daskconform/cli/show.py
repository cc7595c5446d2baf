"""`show`, and the presentation of a result that the other commands share."""

import argparse
import sys
from contextlib import suppress

import pandas as pd
import xarray as xr

import daskconform as dc
from daskconform.cli import export, messages
from daskconform.cli.checking import coverage_found
from daskconform.cli.report import report
from daskconform.errors import InputError, StoreError
from daskconform.estimators.saving.files import read_model
from daskconform.store.location import Location


def show(args: argparse.Namespace) -> int:
    try:
        status = dc.status(args.store)
    except StoreError:
        _refuse_a_model(args.store)
        raise
    if not status.complete:
        progress = f" ({status.stage}: {status.done:,} of {status.total:,})" if status.stage else ""
        advice = "Wait for it." if status.state in ("running", "submitted") else "Repeat its command to resume it."
        lines = [f"{status.method} in {status.store}: {status.state}{progress}.", status.error, advice]
        for line in map(messages.for_command_line, filter(None, lines)):
            print(line, file=sys.stderr if args.csv == "-" else sys.stdout)
        return 3
    export.check_destinations(args.csv, args.plot, overwrite=args.overwrite)
    present(dc.open_result(args.store), args)
    return 0


def _refuse_a_model(store: str) -> None:
    with suppress(StoreError):
        read_model(location := Location(store))
        raise InputError(f"{location} is a saved model, not a result. Give it to daskconform predict --from.")


def present(result: xr.Dataset, args: argparse.Namespace, caveat: str = "", truth: pd.Series | None = None) -> None:
    """Write the files that were asked for, and print the result unless standard output is one of them.

    `truth` has the true value of each predicted row, where that is known.
    """
    checks = []
    if truth is not None:
        result = result.compute()
        checks = coverage_found(result, truth)
    if args.csv:
        export.write_csv(result, args.csv)
    if args.csv != "-":
        report(result, args.rows, caveat, checks)
    if args.plot:
        export.write_plot(result, args.plot, truth if checks else None)
