"""One-line notes, warnings and errors on standard error."""

import re
import sys
from collections.abc import Callable

# Control characters, line separators, and the marks that reorder what follows them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# The library words its advice for Python.
_AS_OPTIONS = {
    "overwrite=True": "--overwrite",
    "max_train_rows=": "--max-train-rows ",
    "variables='selected'": "--selected",
    "cv cannot be given with split": "--cv cannot be given with --split",
    "cv cannot be given with repeats": "--cv cannot be given with --repeats",
    "cv cannot be given with": "--cv cannot be given with",
    "the variable 'error'": "the column 'error'",
    "dc.Pinball(q) or a function of its predictions": "or 'pinball:QUANTILE'",
    "X_new": "--new",
    "the same call": "the same command",
    "repeat the call": "repeat the command",
}
_KEYWORD = re.compile(r"""(?<![\w(])(?<!, )(on_error|engine|loss|test)=["'](\w+)["']""")


def printable(text: object) -> str:
    """Spell out the characters that a terminal would act on."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def for_command_line(text: str) -> str:
    """Put a message of the library on one line, with its advice as options."""
    for keyword, flag in _AS_OPTIONS.items():
        text = text.replace(keyword, flag)
    text = re.sub(r"\b(of|on|along) X(?=[ ,]|\.( |$))", r"\1 DATA", text)
    text = _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2]}", text)
    return printable(re.sub(r"\s*\n\s*", " ", text.strip()))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def error(text: str) -> None:
    note(f"daskconform: error: {for_command_line(text)}")


def warning_printer() -> Callable[..., None]:
    """Return a `warnings.showwarning` that prints each once, though a thousand fits give it with other figures."""
    seen = set()

    def show(message: Warning | str, category: type[Warning], *_: object) -> None:
        text = for_command_line(str(message))
        gist = text if category.__module__.startswith("daskconform") else re.sub(r"[-+.\de]+", "", text)
        if gist not in seen:
            seen.add(gist)
            note(f"daskconform: warning: {text}")

    return show
