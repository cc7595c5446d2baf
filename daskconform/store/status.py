"""Looking at a run, and stopping it, from any process."""

import html
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from daskconform.errors import StoreError
from daskconform.store.attempts import Attempt, latest, may_be_alive
from daskconform.store.layout import RUN
from daskconform.store.location import Location
from daskconform.store.runs import is_finished, read_manifest

_ADVICE = {
    "complete": "Open it with dc.open_result.",
    "running": "Wait for it, or stop it with dc.cancel.",
    "submitted": "It is waiting for a worker. If its cluster is gone, repeat the call.",
}


@dataclass(frozen=True, repr=False)
class Status:
    """The state of the run in a store.

    Attributes
    ----------
    state : {"submitted", "running", "complete", "failed", "interrupted", "cancelled"}
    stage, done, total
        What the run was last doing, and how many of that stage's fits or tasks were finished.
    error
        Why it failed.
    updated
        When the run last reported.
    """

    store: str
    method: str
    state: str
    stage: str | None = None
    done: int = 0
    total: int = 0
    error: str | None = None
    updated: datetime | None = None

    @property
    def complete(self) -> bool:
        return self.state == "complete"

    def _sentences(self) -> list[str]:
        progress = f" ({self.stage}: {self.done:,} of {self.total:,})" if self.stage else ""
        advice = _ADVICE.get(self.state, "Repeat the same call, with the same store, to resume it.")
        return [
            f"{self.method} in {self.store}: {self.state}{progress}.",
            *filter(None, [self.error]),
            advice,
        ]

    def __repr__(self) -> str:
        return " ".join(self._sentences())

    def _repr_html_(self) -> str:
        first, *others = map(html.escape, self._sentences())
        bar = f'<progress value="{self.done}" max="{self.total}" style="width:20em"></progress><br>' * bool(
            self.stage
        )
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{first}</b><br>{bar}{"<br>".join(others)}</div>'
        )


def status(store: Any) -> Status:
    """The state and progress of the run in ``store``, a path or URL. It needs no cluster."""
    location = Location(store)
    if RUN not in location.names():
        raise StoreError(f"There is no daskconform run at {location}.")
    manifest = read_manifest(location)
    _, record = latest(location)
    method = manifest.method if manifest else "A run"
    updated = datetime.fromtimestamp(record.get("time", time.time()), UTC)
    if is_finished(location):
        return Status(str(location), method, "complete", updated=updated)
    state = record.get("state", "interrupted")
    if state == "complete" or (state == "running" and not may_be_alive(record)):
        state = "interrupted"
    progress = {name: record[name] for name in ("stage", "done", "total", "error") if name in record}
    return Status(str(location), method, state, updated=updated, **progress)


def cancel(store: Any) -> Status:
    """Stop the run in ``store`` within a few seconds, wherever it runs. Its finished work is kept."""
    found = status(store)
    if not found.complete and found.state != "cancelled":
        location = Location(store)
        attempt = Attempt.after(location, latest(location)[0], "cancelled", None)
        attempt.report("cancelled", stage=found.stage, done=found.done, total=found.total)
    return status(store)
