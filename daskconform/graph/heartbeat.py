"""A run's hold on its store: it reports progress there, and stops if it is cancelled or replaced."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from daskconform.errors import StoreError
from daskconform.graph.run import Run
from daskconform.store import attempts
from daskconform.store.attempts import Attempt, SupersededError
from daskconform.store.location import redact


@contextmanager
def reporting(run: Run, attempt: Attempt) -> Iterator[None]:
    def report(state: str, **more: Any) -> None:
        progress = run.progress
        attempt.report(state, stage=progress.stage, done=progress.done, total=progress.total, **more)

    def beat() -> None:
        while not ended.wait(attempts.BEAT_SECONDS):
            try:
                report("running")
            except SupersededError as error:
                run.abort(error)
                return
            except StoreError:
                continue  # if the outage lasts, the run's own writes will say so

    ended = threading.Event()
    thread = threading.Thread(target=beat, name="daskconform-heartbeat", daemon=True)
    thread.start()
    outcome: dict[str, str] = {"state": "interrupted"}
    try:
        yield
        outcome = {"state": "complete"}
    except Exception as error:
        outcome = {"state": "failed", "error": redact(f"{type(error).__name__}: {error}")[:2000]}
        raise
    finally:
        ended.set()
        thread.join()
        with suppress(StoreError):  # the error that ended the run is the one to show
            report(**outcome)
