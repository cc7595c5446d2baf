"""Files under a path or URL. Every write is whole or absent, and every failure is a StoreError."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskconform.data.urls import holds_password, redact
from daskconform.errors import InputError, StoreError

StoreLike: TypeAlias = str | os.PathLike[str]
"""A path, or a URL such as ``s3://bucket/run.zarr``."""

_REQUESTS_AT_ONCE = 16


class Location:
    """The folder of a store. It holds the URL alone, so that each process brings its own credentials."""

    def __init__(self, store: StoreLike) -> None:
        if not isinstance(store, str | os.PathLike) or not str(store):
            given = store if isinstance(store, str) else type(store).__name__
            raise InputError(f"store must be a path or a URL, not {given!r}.")
        self.url = os.fspath(store)
        if holds_password(self.url) or re.match(r"(?!file:)\w+://.*\?", self.url):
            raise InputError(
                "The store's URL holds a password or a query, which would travel to the scheduler with every task. "
                "Give credentials to the client and the workers in the environment."
            )
        with self._failing("be reached"):
            self.local = "://" not in self.url or self.url.startswith(("file://", "local://"))
            if self.local:  # absolute, since workers have their own working directory
                self.url = LocalFileSystem._strip_protocol(self.url)
            self._resolve("")

    def __str__(self) -> str:
        return self.url

    def _resolve(self, name: str) -> tuple[Any, str]:
        fs, root = (LocalFileSystem(), self.url) if self.local else fsspec.core.url_to_fs(self.url)
        fs.invalidate_cache()  # other processes write here too
        return fs, f"{root.rstrip('/')}/{name}".rstrip("/") or "/"

    @contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each file system has exceptions of its own
            raise StoreError(
                f"The store {self} could not {action}: {type(error).__name__}: {redact(str(error)).rstrip('.')}. "
                "Any finished work in it is kept: mend the cause and repeat the call."
            ) from None

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """``function`` of each item, for work that mostly waits for this store."""
        if self.local:
            return list(map(function, items))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))

    def read(self, name: str) -> bytes | None:
        with self._failing("be read"), suppress(FileNotFoundError, NotADirectoryError):
            fs, path = self._resolve(name)
            return bytes(fs.cat_file(path))
        return None

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        with self._failing(f"be read, since {name} is damaged"):
            return None if content is None else json.loads(content)

    def read_record(self, name: str) -> Any:
        """JSON that the run can do without: a file cut short, as by a power cut, reads as ``{}``."""
        content = self.read(name)
        with suppress(ValueError):
            return None if content is None else json.loads(content)
        return {}

    def names(self, folder: str = "") -> list[str]:
        """What a folder holds; for a file, its own name."""
        with self._failing("be listed"), suppress(FileNotFoundError, NotADirectoryError):
            fs, path = self._resolve(folder)
            entries = fs.ls(path, detail=True)
            # In a bucket, an empty object may stand for the folder itself.
            inside = [entry for entry in entries if self.local or entry["size"] or entry["name"].rstrip("/") != path]
            return sorted(entry["name"].rstrip("/").rsplit("/", 1)[-1] for entry in inside)
        return []

    def count(self, folder: str) -> int:
        """How many files a folder holds, at any depth."""
        with self._failing("be listed"):
            fs, path = self._resolve(folder)
            return len(fs.find(path))

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        with self._failing("be written"):
            fs, path = self._resolve(name)
            if not self.local:
                fs.pipe_file(path, content)
                return
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with whole_file(Path(path)) as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())

    def create(self, name: str, content: bytes) -> bool:
        """Write a file that does not exist, and say whether this call did. A reader may meet it half written."""
        try:
            with self._failing("be written"):
                fs, path = self._resolve(name)
                if self.local:
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "xb") as file:
                        file.write(content)
                else:
                    fs.pipe_file(path, content, mode="create")
        except StoreError:
            # Servers word the refusal in their own ways, and a request that was sent twice refuses itself.
            if not (found := self.read(name)):
                raise
            return found == content
        return True

    def move(self, name: str, new_name: str) -> None:
        with self._failing("be written"):
            (fs, path), (_, new_path) = self._resolve(name), self._resolve(new_name)
            if self.local:
                Path(new_path).parent.mkdir(parents=True, exist_ok=True)
                os.replace(path, new_path)
            else:
                fs.cp_file(path, new_path)
                fs.rm_file(path)

    def remove(self, name: str) -> None:
        """A file, or a folder with all in it. fsspec's ``rm`` would read ``*`` or ``[`` in the path as a pattern."""
        with self._failing("be cleared"), suppress(FileNotFoundError):
            fs, path = self._resolve(name)
            if not self.local:
                self.each(fs.rm_file, fs.find(path))
            elif os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a local file that appears whole or not at all."""
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
