"""What a user can say about a file. Messages name these by their command-line options."""

import shlex
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from daskconform.data.schema import first_few


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table, where the file alone does not settle it."""

    id: str | None = None
    drop: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    number: tuple[str, ...] = ()
    date: tuple[str, ...] = ()
    na: tuple[str, ...] = ()
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    skip_footer: int | None = None
    no_header: bool = False
    sheet: str | None = None
    headers: tuple[list[str], ...] = ()  # With `no_header`, the one of the right length names the columns.


def tidy(name: str) -> str:
    """Return a column name without padding, with its accents composed."""
    return unicodedata.normalize("NFC", name).strip()


def matches(wanted: str, names: Iterable[str]) -> list[str]:
    """Return the names that `wanted` may stand for: itself, else those that differ only in case."""
    wanted, tidied = tidy(wanted), {name: tidy(name) for name in names}
    exact = [name for name in tidied if tidied[name] == wanted]
    return exact or [name for name in tidied if tidied[name].casefold() == wanted.casefold()]


def option(flag: str, value: str) -> str:
    """Spell an option so that it can be pasted into a shell."""
    # A bare comma or point would read as the message's own punctuation.
    spelled = f"'{value}'" if value in (",", ".") else shlex.quote(value)
    return f"{flag}{'=' if value.startswith('-') else ' '}{spelled}"


def quoted(value: str) -> str:
    """Quote a user's value, or the start of a long one, for a message."""
    return repr(value if len(value) <= 60 else value[:60] + "...")


def listed(values: Iterable[str], limit: int = 12) -> str:
    """Quote the first few of a user's values for a message."""
    return first_few([quoted(value) for value in values], limit)
