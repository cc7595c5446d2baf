"""Who may write to a store.

Each try at a run creates the next numbered record, which only one process can do, and rewrites it every few
seconds. The highest number owns the store. Every other write first checks that its attempt still does.
"""

import os
import socket
import time
import uuid
from dataclasses import dataclass
from typing import Any

import psutil

from daskconform.errors import StoreError
from daskconform.store.layout import ATTEMPTS
from daskconform.store.location import Location

BEAT_SECONDS = 2.0
SILENT_SECONDS = 12.0


class SupersededError(StoreError):
    """The run was cancelled, or another call took over its store."""


def _path(number: int) -> str:
    return f"{ATTEMPTS}/{number}.json"


def latest(location: Location) -> tuple[int, dict[str, Any]]:
    """The number and record of the newest attempt: -1 and an empty record if there is none."""
    numbers = [int(name[:-5]) for name in location.names(ATTEMPTS) if name.endswith(".json")]
    return (max(numbers), location.read_json(_path(max(numbers))) or {}) if numbers else (-1, {})


def may_be_alive(record: dict[str, Any]) -> bool:
    if record.get("state") != "running" or time.time() - record["time"] > SILENT_SECONDS:
        return False
    try:
        return record["host"] != socket.gethostname() or psutil.Process(record["pid"]).status() != "zombie"
    except psutil.NoSuchProcess:
        return False


@dataclass(frozen=True)
class Attempt:
    location: Location
    number: int
    token: str
    submission: str | None

    @classmethod
    def begin(cls, location: Location, state: str, submission: str | None = None) -> "Attempt":
        """Own the store, unless a live run does."""
        number, record = latest(location)
        deadline = time.monotonic() + SILENT_SECONDS
        while may_be_alive(record) and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 8)
            last_heard = record["time"]
            number, record = latest(location)
            if record.get("state") == "running" and record["time"] != last_heard:
                raise _busy(location)
        return cls.after(location, number, state, submission)

    @classmethod
    def after(cls, location: Location, number: int, state: str, submission: str | None) -> "Attempt":
        attempt = cls(location, number + 1, uuid.uuid4().hex, submission)
        if not location.write_json(_path(attempt.number), attempt._record(state), exclusive=True):
            raise _busy(location)
        return attempt

    def _record(self, state: str, **progress: Any) -> dict[str, Any]:
        where = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        return {"state": state, "token": self.token, "submission": self.submission, **where, **progress}

    def check(self) -> None:
        """Raise unless this attempt is visible from here and still the newest."""
        if (later := self.location.read_json(_path(self.number + 1))) is not None:
            why = "was cancelled" if later["state"] == "cancelled" else "was taken over by another call"
            raise SupersededError(f"The run in {self.location} {why}. Its finished work is kept.")
        if (self.location.read_json(_path(self.number)) or {}).get("token") != self.token:
            raise StoreError(
                f"The store {self.location} is not the same place on {socket.gethostname()} as where the run "
                "began, or was deleted. Use a URL such as s3://bucket/run.zarr, or a disk that every worker mounts."
            )

    def write(self, name: str, content: bytes) -> None:
        self.check()
        self.location.write(name, content)

    def report(self, state: str, **progress: Any) -> None:
        self.check()
        self.location.write_json(_path(self.number), self._record(state, **progress))


def _busy(location: Location) -> StoreError:
    return StoreError(
        f"Another run is writing to {location} now. Follow it with dc.status, stop it with dc.cancel, "
        "or use another store."
    )
