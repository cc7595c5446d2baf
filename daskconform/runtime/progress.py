"""One progress bar for a run, in a terminal or a notebook."""

import sys
import threading
import time
import warnings
from typing import Any

from tqdm import TqdmWarning

_QUIET_SECONDS = 0.5  # a shorter call shows no bar unless one is asked for
_REFRESH_SECONDS = 0.2
_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} {unit} [{elapsed}<{remaining}]{postfix}"


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def _is_watched() -> bool:
    return _in_notebook() or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """Counts the work of the graph being computed, whether or not it shows a bar."""

    def __init__(self, title: str, show: bool | None) -> None:
        self.stage, self.done, self.total = "starting", 0, 0
        self.step = self.steps = 0
        self.advanced_at = time.monotonic()
        self.waiting_for = ""  # what holds up a run that has stopped advancing
        self._title, self._unit = title, "tasks"
        self.shown, self._forced = _is_watched() if show is None else show, bool(show)
        self._next_draw = time.monotonic() + (0 if show else _QUIET_SECONDS)
        self._bar: Any = None
        self._is_stale = False  # whether the bar still counts an earlier graph
        self._drawing = threading.Lock()  # the watchdog draws too

    def begin(self, stage: str, total: int, unit: str) -> None:
        self.stage, self.done, self.total, self._unit = stage, 0, total, unit
        self._is_stale = self._bar is not None  # resetting the bar draws it, so that waits for the next drawing
        self.advance(0)

    def advance(self, count: int) -> None:
        self.done += count
        self.advanced_at, self.waiting_for = time.monotonic(), ""
        self._refresh()

    def wait_for(self, awaited: str) -> None:
        """Say what the run waits for, until it advances."""
        self.waiting_for = awaited
        self._refresh()

    def _refresh(self) -> None:
        if self.shown and time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + _REFRESH_SECONDS
            with self._drawing:
                if self.shown:  # and not closed meanwhile
                    self._draw()

    def report(self) -> dict[str, Any]:
        """For a store's record of the run."""
        counts = {"done": int(self.done), "total": int(self.total), "step": self.step, "steps": self.steps}
        return {"stage": self.stage, "unit": self._unit, "waiting_for": self.waiting_for, **counts}

    def _draw(self) -> None:
        label = f"{self._title}{f' {self.step}/{self.steps}' * bool(self.step)}: {self.stage}"
        if self._bar is None:
            with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # a text bar will do without widgets
                from tqdm.auto import tqdm
            stream = sys.stdout if _in_notebook() else sys.stderr  # Jupyter shows stderr in red, as an error
            self._bar = tqdm(
                total=self.total, leave=self._forced, file=stream, bar_format=_LAYOUT, desc=label, unit=self._unit
            )
        self._bar.desc, self._bar.unit = label, self._unit
        if self._is_stale:
            self._is_stale = False
            self._bar.reset(self.total)
        self._bar.n = self.done
        self._bar.bar_format = "{desc}{postfix}" if self.waiting_for else _LAYOUT  # both would not fit 80 columns
        self._bar.set_postfix_str(self.waiting_for and f"waiting for {self.waiting_for}")

    def close(self) -> None:
        with self._drawing:
            self.shown = False
            if self._bar is not None:
                self._draw()
                self._bar.close()
