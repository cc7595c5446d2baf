"""Looking at a run, and stopping it, from any process."""

import html
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from dask.utils import format_time

from daskconform.errors import StoreError
from daskconform.store.attempts import SILENT_SECONDS, Attempt, latest, observe
from daskconform.store.layout import RUN
from daskconform.store.location import Location, StoreLike
from daskconform.store.runs import is_finished, read_manifest

_PROGRESS = ("stage", "done", "total", "unit", "step", "steps")
_RESUME = "Repeat the same call, with the same store, to resume it."
_ADVICE = {
    "complete": "Open it with dc.open_result.",
    "running": "Wait for it, or stop it with dc.cancel.",
    "submitted": "It starts when a worker is free. Follow it with dc.status.",
    "failed": "Mend the cause and repeat the call. If that changes the call, pass overwrite=True.",
}


@dataclass(frozen=True, repr=False)
class Status:
    """The state of the run in a store.

    Attributes
    ----------
    state : {"submitted", "running", "complete", "failed", "interrupted", "cancelled"}
    stage, done, total, unit
        What the run was last doing, and how many of that stage's fits or tasks were finished.
    step, steps
        How far the run was through the stages of its plan.
    waiting_for
        What holds up a running run that has stopped advancing, such as a long fit or a paused worker.
    error
        Why it failed.
    updated
        When the run last reported, by its own machine's clock.
    """

    store: str
    method: str
    state: str
    stage: str | None = None
    done: int = 0
    total: int = 0
    error: str | None = None
    updated: datetime | None = None
    unit: str = "tasks"
    step: int = 0
    steps: int = 0
    waiting_for: str = ""

    @property
    def complete(self) -> bool:
        return self.state == "complete"

    def _sentences(self) -> list[str]:
        step = f"stage {self.step} of {self.steps}, " if self.step else ""
        progress = f" ({step}{self.stage}: {self.done:,} of {self.total:,} {self.unit})" if self.total else ""
        sentences = [f"{self.method} in {self.store}: {self.state}{progress}."]
        if self.waiting_for:
            sentences.append(f"It is waiting for {self.waiting_for}.")
        if self.error:
            sentences.append(self.error.rstrip(".") + ".")
        age = 0 if self.updated is None else (datetime.now(UTC) - self.updated).total_seconds()
        if age > SILENT_SECONDS and self.state not in ("complete", "running"):
            sentences.append(f"Last heard from {format_time(age)} ago.")
            if self.state == "submitted":
                return [*sentences, "No worker has started it. If its cluster is gone, repeat the call."]
        return [*sentences, _ADVICE.get(self.state, _RESUME)]

    def __repr__(self) -> str:
        return " ".join(self._sentences())

    def _repr_html_(self) -> str:
        first, *others = map(html.escape, self._sentences())
        bar = f'<progress value="{self.done}" max="{self.total}" style="width:20em"></progress><br>' * bool(self.total)
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{first}</b><br>{bar}{"<br>".join(others)}</div>'


def status(store: StoreLike) -> Status:
    """The state and progress of the run in ``store``, a path or URL. It needs no cluster."""
    location = Location(store)
    if RUN not in location.names():
        raise StoreError(f"There is no daskconform run at {location}.")
    manifest = read_manifest(location)
    record, alive = (latest(location)[1], False) if is_finished(location) else observe(location)
    method = manifest.method if manifest else "A run"
    updated = datetime.fromtimestamp(record.get("time", time.time()), UTC)
    if is_finished(location):
        return Status(str(location), method, "complete", updated=updated)
    state = record.get("state", "interrupted")
    if state == "complete" or (state == "running" and not alive):
        state = "interrupted"
    progress = {name: record[name] for name in (*_PROGRESS, "error") if name in record}
    waiting_for = record.get("waiting_for", "") if state == "running" else ""
    return Status(str(location), method, state, updated=updated, waiting_for=waiting_for, **progress)


def cancel(store: StoreLike) -> Status:
    """Stop the run in ``store`` within a few seconds, wherever it runs. Its finished work is kept."""
    found = status(store)
    if found.state not in ("complete", "failed", "cancelled"):
        location = Location(store)
        progress = {name: getattr(found, name) for name in _PROGRESS}
        Attempt.after(location, latest(location)[0], "cancelled", None, **progress)
    return status(store)
