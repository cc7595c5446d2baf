"""A run that the cluster drives by itself, from one long task."""

import json
import time
import uuid

import cloudpickle
from distributed import Client, Reschedule, fire_and_forget, worker_client

from daskconform._compat.cluster import outlives_client, worker_is_closing
from daskconform.errors import ClusterError, StoreError
from daskconform.runtime.executor import Executor
from daskconform.runtime.progress import Progress
from daskconform.store.attempts import Attempt, latest
from daskconform.store.layout import ATTEMPTS, WORK
from daskconform.store.location import Location
from daskconform.store.markers import FitMarkers

FRUITLESS_LOSSES = 4
_LOSSES = f"{ATTEMPTS}/losses.json"


def hand_over(client: Client, driver: bytes, location: Location, submission: str) -> None:
    """Have a worker call the pickled ``driver(client, attempt, markers)``. On return, this client may go."""
    shared = Executor(client, Progress("", False)).share(driver)
    task = client.submit(_drive, shared, location, submission, key=f"drive-{uuid.uuid4().hex}")
    fire_and_forget(task)
    # Tasks go to the scheduler in the background, and a large one takes its time.
    while not outlives_client(client, str(task.key)):
        if task.done():
            task.result()
            return
        time.sleep(0.02)


def _drive(driver: bytes, location: Location, submission: str) -> None:
    """Runs on a worker, and again on another if that one is lost."""
    number, record = latest(location)
    if number < 0:
        raise StoreError(f"The store {location} was deleted, or this worker does not share it.")
    if record.get("submission") != submission:  # cancelled, or taken over
        return
    if record["state"] == "failed":  # the last driver's worker was lost after it had recorded why
        return
    attempt = Attempt.after(location, number, "running", submission)
    try:
        with worker_client() as client:
            if record["state"] == "submitted":
                cloudpickle.loads(driver)(client, attempt, _markers(attempt))
            else:
                # Dask gives up on a task that has lost a few workers, however long it ran between. So use a new one.
                _note_loss(attempt)
                attempt.report("submitted")
                hand_over(client, driver, location, submission)
    except Exception as error:
        if worker_is_closing():
            attempt.end("interrupted")
            raise Reschedule from None
        if latest(location)[1].get("state") != "failed":
            attempt.fail(error)
        raise


def _markers(attempt: Attempt) -> FitMarkers | None:
    """Markers cost each fit a few requests, so they are left only after a loss with nothing more saved."""
    losses = attempt.location.read_record(_LOSSES) or {}
    return FitMarkers(attempt) if losses.get("marking") == attempt.submission else None


def _note_loss(attempt: Attempt) -> None:
    """Give up once several drivers in a row have died with nothing more saved, not even a fit's marker."""
    now = [attempt.submission, attempt.location.count(WORK)]
    earlier = attempt.location.read_record(_LOSSES) or {}
    losses = 1 + (earlier["losses"] if earlier.get("at") == now else 0)
    marking = attempt.submission if losses > 1 else earlier.get("marking")
    attempt.write(_LOSSES, json.dumps({"at": now, "losses": losses, "marking": marking}).encode())
    if losses >= FRUITLESS_LOSSES:
        raise ClusterError(
            f"The worker that drove the run died {losses} times in a row, outside any fit and with no new work "
            "saved, most likely of too little memory. Use larger workers or smaller partitions."
        )
