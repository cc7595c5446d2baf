"""A description of the training files, by which new files are read. A saved model keeps it as JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from daskconform.cli.files.cells import ColumnFormat
from daskconform.cli.files.options import ReadOptions
from daskconform.cli.files.summary import MAX_LEVELS, ColumnSummary
from daskconform.cli.files.table import TableColumns

_SAVED_OPTIONS = ("id", "na", "decimal", "thousands", "date_format", "delimiter", "encoding", "no_header")
_SAVED_FORMAT = ("name", "kind", "date_format", "decimal", "thousands")

Summaries: TypeAlias = dict[str, ColumnSummary]


@dataclass(frozen=True)
class TrainingFiles:
    """What new files are read by and compared with. `table` has the features, and the column `time` if there is one.

    `unused_dates` are dates that are no features, which `unused_summaries` reads when it is called.
    """

    options: ReadOptions
    table: TableColumns
    summaries: Summaries
    time: str | None
    unused_dates: list[ColumnFormat]
    unused_summaries: Callable[[], Summaries]

    def to_json(self) -> dict[str, Any]:
        """As a saved model holds it: the names here are a stored format."""

        def described(columns: list[ColumnFormat], summaries: Summaries) -> list[dict[str, Any]]:
            return [_column_to_json(own, summaries[own.name]) for own in columns if own.name in summaries]

        return {
            "options": {name: getattr(self.options, name) for name in _SAVED_OPTIONS},
            "columns": described(self.table.columns, self.summaries),
            "unused_dates": described(self.unused_dates, self.unused_summaries() if self.unused_dates else {}),
            "names": self.table.names,
            "target": self.table.target,
            "time": self.time,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        columns, dates = (
            [ColumnFormat(**{name: own[name] for name in _SAVED_FORMAT}) for own in saved[key]]
            for key in ("columns", "unused_dates")
        )
        summaries = {own["name"]: _summary_from_json(own) for own in saved["columns"] + saved["unused_dates"]}
        options = ReadOptions(**saved["options"] | {"na": tuple(saved["options"]["na"])})
        table = TableColumns(columns, saved["names"], saved["target"])
        return cls(options, table, summaries, saved["time"], dates, lambda: summaries)


def _column_to_json(column: ColumnFormat, found: ColumnSummary) -> dict[str, Any]:
    """So many values that they may label the rows are left out."""
    levels = found.levels if len(found.levels) <= MAX_LEVELS else None
    summary = {"missing": found.missing, "levels": levels, "dates": [str(found.earliest), str(found.latest)]}
    return {name: getattr(column, name) for name in _SAVED_FORMAT} | summary


def _summary_from_json(saved: dict[str, Any]) -> ColumnSummary:
    earliest, latest = np.array(saved["dates"], dtype="datetime64[us]")
    levels = [""] * (MAX_LEVELS + 1) if saved["levels"] is None else saved["levels"]
    return ColumnSummary([], saved["missing"], levels=levels, earliest=earliest, latest=latest)
