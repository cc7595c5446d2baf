"""The options of each command."""

import argparse
import codecs
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias, TypeVar

from daskconform import __version__
from daskconform.cli import messages
from daskconform.cli.catalogue import SHORT_NAMES

_Commands: TypeAlias = "argparse._SubParsersAction[_Parser]"
_Value = TypeVar("_Value")

_LOSSES = ("squared", "absolute", "poisson", "gamma", "log", "brier", "zero_one", "auc")
_LOSS_HELP = f"{', '.join(_LOSSES)}, or pinball:QUANTILE"
_WITH_A_SAVED_MODEL = {
    *("command", "saved", "trust", "new", "alpha", "csv", "plot", "rows", "store", "overwrite", "id", "na", "decimal"),
    *("thousands", "date_format", "delimiter", "encoding", "no_header", "new_sheet", "new_skip_rows"),
    *("new_skip_footer", "plan", "scheduler", "workers", "quiet", "debug"),
}
_EXIT_CODES = """exit codes:
  0    done
  1    the run failed: a fit, the store, the cluster or memory
  2    the options or the data cannot be used as given
  3    show: the run is not finished
  130  stopped by Ctrl-C (143 by SIGTERM); the same command resumes"""


@dataclass
class ModelRequest:
    """One `--model`, with the text of the `--param` and `--grid` options that belong to it."""

    name: str = ""
    param: list[str] = field(default_factory=list)
    grid: list[str] = field(default_factory=list)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        messages.error(f"{message} (see {self.prog} --help)")
        self.exit(2)


class _ForLatestModel(argparse.Action):
    """`--param` and `--grid` belong to the `--model` before them, or else to the first."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        models = namespace.models = namespace.models or [ModelRequest()]
        if flag != "--model":
            (models[-1].param if flag == "--param" else models[-1].grid).append(value)
        elif models[-1].name:
            models.append(ModelRequest(value))
        else:
            models[-1].name = value


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse `argv`, or exit as argparse does."""
    parser = _Parser(
        prog="daskconform",
        description="Prediction intervals, variable importance and model selection with guarantees,\n"
        "for any scikit-learn model, on files of any size. Start with: daskconform demo",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"daskconform {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for add in (_add_demo, _add_predict, _add_fit, _add_loco, _add_cvc, _add_show):
        add(commands).add_argument("--debug", action="store_true", help="show the traceback of an error")
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if args.command == "predict":
        _check_source_of_model(commands.choices["predict"], args)
    return args


def _check_source_of_model(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """`predict` either fits its model or loads it."""
    needed = {"DATA": args.data, "--target": args.target, "--model": args.models and args.models[0].name}
    if args.saved is None:
        if missing := [name for name, value in needed.items() if not value]:
            parser.error(f"the following arguments are required: {', '.join(missing)}")
        if args.trust:
            parser.error("--trust is only for --from")
        return
    changed = [name for name, value in vars(args).items() if value != parser.get_default(name)]
    if settled := [name for name in changed if name not in _WITH_A_SAVED_MODEL]:
        flag = {"data": "DATA", "models": "--model"}.get(settled[0], f"--{settled[0].replace('_', '-')}")
        parser.error(f"{flag} cannot be given with --from, whose model is already fitted")
    if not args.saved or not args.new:
        parser.error("--from needs a saved model and --new, the rows to predict")


def _command(commands: _Commands, name: str, summary: str, usage: str, *examples: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        usage=f"daskconform {name} {usage}",
        prog=f"daskconform {name}",
        epilog="examples:\n" + "\n".join(f"  daskconform {name} {example}" for example in examples),
    )


def _add_demo(commands: _Commands) -> argparse.ArgumentParser:
    summary = "run all three analyses on a small data set, on a local cluster"
    parser = _command(commands, "demo", summary, "[--out DIR]", "--out demo")
    help_out = "the folder for stores and pictures (default: %(default)s)"
    parser.add_argument("--out", default="daskconform-demo", metavar="DIR", help=help_out)
    parser.add_argument("--overwrite", action="store_true", help="replace different runs that are stored there")
    return parser


def _add_predict(commands: _Commands) -> argparse.ArgumentParser:
    parser = _command(
        commands,
        "predict",
        "give new rows prediction intervals, or sets of classes",
        "DATA --target COLUMN --new DATA --model MODEL [options]\n"
        "       daskconform predict --from MODEL.zarr --new DATA [options]",
        "sold.csv --target price --new listed.csv --model ridge --csv bands.csv",
        "s3://lab/sold/ --target price --new s3://lab/listed/ --model forest \\\n"
        "      --max-train-rows 500000 --store s3://lab/bands.zarr",
        "--from model.zarr --new listed.csv --csv bands.csv",
    )
    group = _add_data_and_model(parser, required=False)
    add = group.add_argument
    add("--from", dest="saved", metavar="MODEL.zarr", help="a model that fit saved, in place of DATA and --model")
    add("--trust", action="append", default=[], metavar="TYPE", help="for --from: may be loaded too (repeatable)")
    add("--new", metavar="DATA", help="the rows to predict; with --time, by default those of DATA, as of their time")
    _add_method(group)
    return _add_common(parser, has_new_rows=True)


def _add_fit(commands: _Commands) -> argparse.ArgumentParser:
    parser = _command(
        commands,
        "fit",
        "fit and calibrate a model, and save it for predict --from",
        "DATA --target COLUMN --model MODEL --save MODEL.zarr [options]",
        "sold.csv --target price --model boosting --log-target --save model.zarr",
    )
    group = _add_data_and_model(parser)
    group.add_argument("--save", required=True, metavar="MODEL.zarr", help="a path or URL")
    group.add_argument("--overwrite", action="store_true", help="replace a model that is saved there")
    _add_method(group)
    return _add_common(parser, has_result=False)


def _add_method(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--method", choices=["split", "full", "cv+"], default="split", help="(default: split)")
    add("--alpha", type=_shares, help="the error rate, or several: 0.1,0.05 (default: 0.1)")
    add("--split", type=_share, metavar="SHARE", help="for split: the training share (default: 0.5)")
    add("--cv", type=_folds, metavar="FOLDS", help="for cv+: a number, or loo for jackknife+ (default: 10)")
    add(
        "--score",
        choices=["absolute", "normalized", "quantiles", "signed", "lac", "aps", "raps"],
        help="the widths of normalized and quantiles follow the noise; signed may be lopsided (default: absolute). "
        "For classes, the sets of aps and raps follow each row's doubt (default: lac)",
    )
    add("--delta", type=_share, help="for split: the chance that coverage, given the calibration rows, falls short")
    add("--by", metavar="COLUMN", help="cover each value of this feature apart; with --time, each series")
    add(
        "--bounds",
        type=_bounds,
        metavar="LOW,HIGH",
        help="the values that the target can take; one end may be left out",
    )
    add("--start", type=_start, metavar="WHEN", help="for --time: the first time to predict, or a share (default: 0.5)")
    add("--refits", type=_whole(1), metavar="N", help="for --time: how often to refit (default: 10)")
    add("--horizon", type=_whole(1), metavar="N", help="for --time: steps ahead (default: 1, or those of --new)")
    add("--by-class", action="store_true", default=None, help="for classes: cover each class apart")


def _add_loco(commands: _Commands) -> argparse.ArgumentParser:
    parser = _command(
        commands,
        "loco",
        "test how much each variable helps a model, by leaving it out",
        "DATA --target COLUMN --model MODEL [options]",
        "sold.csv --target price --model lasso --param alpha=0.1 --store loco.zarr",
    )
    group = _add_data_and_model(parser)
    add = group.add_argument
    add("--alpha", type=_share, help="the error rate, over all variables together (default: 0.1)")
    add("--cv", type=_folds, metavar="FOLDS", help="the folds, each of which is held out in turn (default: 5)")
    add("--split", type=_share, metavar="SHARE", help="use one split, with this training share")
    add(
        "--test",
        choices=["z", "sign", "wilcoxon"],
        help="z is for the mean rise in loss; sign for its median and wilcoxon, on one split (default: z)",
    )
    add("--correction", choices=["bonferroni", "holm", "fdr", "none"], help="for many variables (default: bonferroni)")
    add("--loss", type=_loss, help=f"{_LOSS_HELP} (default: absolute, or log for classes)")
    add("--variable", action="append", default=[], metavar="COLUMN", help="test just this one (repeatable)")
    add("--together", action="append", default=[], metavar="NAME=COLUMN,COLUMN", help="test as one (repeatable)")
    choice = group.add_mutually_exclusive_group().add_argument
    for name, meaning in [
        ("correlated", "test together the columns whose rank correlations pass 0.9"),
        ("selected", "test just the variables that the fit uses, on one split"),
    ]:
        choice(f"--{name}", action="store_const", const=name, dest="variables", help=meaning)
    add("--repeats", type=_whole(1), metavar="N", help="combine N independent splits")
    return _add_common(parser)


def _add_cvc(commands: _Commands) -> argparse.ArgumentParser:
    parser = _command(
        commands,
        "cvc",
        "find every model that could be the best, by cross-validation with confidence",
        "DATA --target COLUMN --model MODEL [--grid NAME=VALUES] [--model ...] [options]",
        "sold.csv --target price --model lasso --grid alpha=0.01,0.1,1 --store cvc.zarr",
        "sold.csv --target price --model ridge --grid alpha=log:0.01:100:20 \\\n"
        "      --model tree --grid max_depth=1..8 --model forest",
    )
    add = _add_data_and_model(parser).add_argument
    add(
        "--grid",
        action=_ForLatestModel,
        dest="models",
        metavar="NAME=VALUES",
        help="values to compare for the --model before it: 1,2,5 or 1..8 or log:FIRST:LAST:COUNT (repeatable)",
    )
    add("--alpha", type=_share, help="the chance of leaving out the best model (default: 0.05)")
    add("--cv", type=_folds, metavar="FOLDS", help="a number, or the training share of one split (default: 5)")
    add("--loss", type=_loss, help=f"{_LOSS_HELP} (default: squared, or log for classes)")
    add("--race", action="store_true", default=None, help="stop fitting the models that are far behind")
    add("--bootstrap", type=_whole(1), dest="n_bootstrap", metavar="N", help="draws (default: 1000)")
    add("--on-error", choices=["raise", "exclude"], help="exclude goes on without a model whose fit fails")
    return _add_common(parser)


def _add_show(commands: _Commands) -> argparse.ArgumentParser:
    parser = _command(
        commands,
        "show",
        "print, plot or export a stored result, or give the state of an unfinished run",
        "STORE [--plot FILE.png] [--csv FILE.csv]",
        "cvc.zarr --plot cvc.png",
        "s3://lab/bands.zarr --csv bands.csv",
    )
    parser.add_argument("store", metavar="STORE", help="a path or URL")
    _add_outputs(parser)
    parser.add_argument("--overwrite", action="store_true", help="let --csv replace any file")
    return parser


def _add_data_and_model(parser: argparse.ArgumentParser, *, required: bool = True) -> argparse._ArgumentGroup:
    parser.add_argument(
        "data",
        nargs=None if required else "?",
        metavar="DATA",
        help="CSV, Excel, Parquet, Delta Lake or Zarr: a file, folder, glob or URL",
    )
    group = parser.add_argument_group("analysis")
    add = group.add_argument
    add("--target", required=required, metavar="COLUMN", help="the column to predict")
    add(
        "--model",
        required=required,
        action=_ForLatestModel,
        dest="models",
        metavar="MODEL",
        help=f"{', '.join(SHORT_NAMES)}, or an import path such as sklearn.linear_model.HuberRegressor",
    )
    add("--param", action=_ForLatestModel, dest="models", metavar="NAME=VALUE", help="of the model (repeatable)")
    add("--classify", action="store_true", help="the target's numbers are classes (text always is)")
    add(
        "--log-target",
        action="store_true",
        help="fit log(target); bands are mapped back, and losses are not",
    )
    add("--groups", metavar="COLUMN", help="rows with one label, such as a patient's, are dependent")
    add("--time", metavar="COLUMN", help="dates or numbers that order the rows: no fit sees the future")
    add("--weight", metavar="COLUMN", help="weighs the rows in fits and in mean losses")
    return group


def _add_outputs(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("results")
    group.add_argument("--csv", metavar="FILE", help="write the whole table there; - is standard output")
    group.add_argument("--plot", metavar="FILE", help="draw the result there: .png, .svg or .pdf")
    group.add_argument("--rows", type=_whole(0), default=20, metavar="N", help="rows to print (default: 20)")
    return group


def _add_common(
    parser: argparse.ArgumentParser, *, has_new_rows: bool = False, has_result: bool = True
) -> argparse.ArgumentParser:
    if has_result:
        add = _add_outputs(parser).add_argument
        add("--store", metavar="OUT.zarr", help="keep the result at this path or URL; the same command resumes it")
        add("--overwrite", action="store_true", help="replace a different run in --store, and any file at --csv")

    add = parser.add_argument_group("columns").add_argument
    add("--id", metavar="COLUMN", help="labels the rows, and is no feature")
    for flag, meaning in [
        ("--drop", "is no feature"),
        ("--text", "holds categories, whatever they look like"),
        ("--number", "holds numbers"),
        ("--date", "holds dates"),
    ]:
        add(flag, action="append", default=[], metavar="COLUMN", help=f"{meaning} (repeatable)")
    add("--skip-missing-target", action="store_true", help="leave out the rows that have no target")

    add = parser.add_argument_group("reading (needed only when a message asks)").add_argument
    add("--na", action="append", default=[], metavar="VALUE", help="also marks a missing value (repeatable)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--thousands", choices=[".", ",", "'", " "], metavar="MARK", help="a point, comma, apostrophe or space")
    add("--date-format", metavar="FORM", help="such as %%d/%%m/%%Y")
    add("--delimiter", type=_delimiter, metavar="MARK", help="one character, or tab")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--skip-rows", type=_whole(0), metavar="N", help="lines above the header of DATA")
    add("--skip-footer", type=_whole(0), metavar="N", help="lines below the table of DATA")
    add("--no-header", action="store_true", help="the columns have no names: call them column1, column2, ...")
    add("--sheet", metavar="NAME", help="of the workbook DATA (default: the one with the target)")
    if has_new_rows:
        add("--new-sheet", metavar="NAME", help="of the workbook --new")
        add("--new-skip-rows", type=_whole(0), metavar="N", help="lines above the header of --new")
        add("--new-skip-footer", type=_whole(0), metavar="N", help="lines below the table of --new")

    group = parser.add_argument_group("running")
    add = group.add_argument
    add("--seed", type=_whole(0), metavar="N", help="(default: that of the run in --store, else a new one)")
    add("--max-train-rows", type=_whole(1), metavar="N", help="each fit sees at most N rows, drawn at random")
    add("--engine", choices=["auto", "refit"], help="refit forbids shortcuts")
    if has_result:
        add("--plan", action="store_true", help="print the fits, tasks and memory needed, and fit nothing")
    choice = group.add_mutually_exclusive_group().add_argument
    choice("--scheduler", metavar="ADDRESS", help="of a Dask cluster (default: Dask's own setting, if any)")
    choice("--workers", type=_whole(0), metavar="N", help="local processes; 0 is threads (default: what is faster)")
    add("--quiet", action="store_true", help="no progress bar and no notes")
    return parser


def _checked(expected: str, read: Callable[[str], _Value], fits: Callable[[_Value], bool]) -> Callable[[str], _Value]:
    def convert(text: str) -> _Value:
        try:
            if fits(value := read(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return convert


def _whole(least: int) -> Callable[[str], int]:
    return _checked(f"a whole number from {least} up", int, lambda number: number >= least)


def _start(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _shares(text: str) -> float | list[float]:
    return [_share(part) for part in text.split(",")] if "," in text else _share(text)


_share = _checked("a number between 0 and 1", float, lambda number: 0 < number < 1)
_bounds = _checked(
    "LOW,HIGH, of which one may be left out",
    lambda text: tuple(float(end) if end.strip() else None for end in text.split(",")),
    lambda ends: len(ends) == 2,
)
_folds = _checked(
    "2 or more folds, loo, or a share between 0 and 1",
    lambda text: text if text == "loo" else int(text) if text.isdigit() else float(text),
    lambda cv: isinstance(cv, str) or (cv >= 2 if isinstance(cv, int) else 0 < cv < 1),
)
_loss = _checked(
    _LOSS_HELP,
    lambda text: float(text.removeprefix("pinball:")) if text.startswith("pinball:") else text,
    lambda loss: 0 < loss < 1 if isinstance(loss, float) else loss in _LOSSES,
)
_delimiter = _checked(
    "one ASCII character, or tab",
    lambda text: "\t" if text in ("tab", r"\t") else text,
    lambda mark: len(mark) == 1 and mark.isascii() and mark not in '"\r\n',
)
_encoding = _checked(
    "an encoding, such as cp1252", lambda text: codecs.lookup(text).name, lambda name: bool("a".encode(name))
)
