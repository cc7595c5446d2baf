"""Finished work of an unfinished run: arrays in ``.npz`` files, and JSON records that say what they are."""

import io
import json
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskconform.errors import StoreError
from daskconform.store.attempts import Attempt


@dataclass(frozen=True)
class Checkpoints:
    """One folder of saved work, usable from any worker. Save arrays first, then the record that names them."""

    attempt: Attempt
    folder: str

    def within(self, name: str) -> "Checkpoints":
        return Checkpoints(self.attempt, f"{self.folder}/{name}")

    def save_arrays(self, arrays: Mapping[str, np.ndarray]) -> str:
        buffer, file = io.BytesIO(), f"{uuid.uuid4().hex}.npz"
        np.savez(buffer, allow_pickle=False, **arrays)
        self.attempt.write(f"{self.folder}/{file}", buffer.getvalue())
        return file

    def load_arrays(self, file: str) -> dict[str, np.ndarray]:
        content = self.attempt.location.read(f"{self.folder}/{file}")
        try:
            with np.load(io.BytesIO(content or b""), allow_pickle=False) as arrays:
                return dict(arrays)
        except (EOFError, ValueError, zipfile.BadZipFile):
            self.attempt.check()
            raise StoreError(
                f"The saved work {file} in {self.attempt.location} is missing or damaged. "
                f"Delete the folder {self.folder} there, and repeat the call."
            ) from None

    def save_record(self, record: Any, name: str | None = None) -> None:
        self.attempt.write(f"{self.folder}/{name or uuid.uuid4().hex}.json", json.dumps(record).encode())

    def record(self, name: str) -> Any:
        return self.attempt.location.read_record(f"{self.folder}/{name}.json") or None

    def records(self) -> list[Any]:
        names = [name[:-5] for name in self.attempt.location.names(self.folder) if name.endswith(".json")]
        return [record for record in self.attempt.location.each(self.record, names) if record is not None]
