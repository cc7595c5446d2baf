"""Files under a path or URL. Every write is whole or absent, and every failure is a StoreError."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskconform.errors import InputError, StoreError


def redact(text: str) -> str:
    """Text without the passwords and signatures that a URL in it may carry."""
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^/\s@]*@", "://", text))


class Location:
    """Holds the URL alone, so that each process brings its own credentials."""

    def __init__(self, store: Any) -> None:
        if not isinstance(store, str | os.PathLike) or not str(store):
            raise InputError(f"store must be a path or a URL, not {type(store).__name__}.")
        self.url = str(store)
        with self._failing("be reached"):
            fs, path = fsspec.core.url_to_fs(self.url)
        self.local = isinstance(fs, LocalFileSystem)
        if self.local:
            self.url = path  # absolute, since workers have their own working directory

    def __str__(self) -> str:
        return redact(self.url)

    def _resolve(self, name: str) -> tuple[Any, str]:
        fs, root = (LocalFileSystem(), self.url) if self.local else fsspec.core.url_to_fs(self.url)
        fs.invalidate_cache()  # other processes write here too
        return fs, f"{root.rstrip('/')}/{name}".rstrip("/")

    @contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each file system has exceptions of its own
            raise StoreError(
                f"The store {self} could not {action}: {type(error).__name__}: {redact(str(error))}. "
                "Any finished work in it is kept: mend the cause and repeat the call."
            ) from None

    def read(self, name: str) -> bytes | None:
        with self._failing("be read"), suppress(FileNotFoundError, NotADirectoryError):
            fs, path = self._resolve(name)
            return bytes(fs.cat_file(path))
        return None

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        with self._failing(f"be read, since {name} is damaged"):
            return None if content is None else json.loads(content)

    def names(self, folder: str = "") -> list[str]:
        """What a folder holds; for a file, its own name."""
        with self._failing("be listed"), suppress(FileNotFoundError, NotADirectoryError):
            fs, path = self._resolve(folder)
            entries = fs.ls(path, detail=True)
            inside = [entry for entry in entries if entry["name"].rstrip("/") != path or entry["size"]]
            return sorted(entry["name"].rstrip("/").rsplit("/", 1)[-1] for entry in inside)
        return []

    def write(self, name: str, content: bytes, *, exclusive: bool = False) -> bool:
        """With ``exclusive``, write only a file that does not exist, and say whether this call did."""
        with self._failing("be written"):
            fs, path = self._resolve(name)
            try:
                if self.local:
                    _write_whole(Path(path), content, exclusive)
                else:
                    fs.pipe_file(path, content, mode="create" if exclusive else "overwrite")
            except FileExistsError:
                if not exclusive:
                    raise
                return False
        return True

    def write_json(self, name: str, value: Any, *, exclusive: bool = False) -> bool:
        return self.write(name, json.dumps(value).encode(), exclusive=exclusive)

    def remove(self, name: str) -> None:
        with self._failing("be cleared"), suppress(FileNotFoundError):
            fs, path = self._resolve(name)
            fs.rm(path, recursive=True)


def _write_whole(path: Path, content: bytes, exclusive: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(content)
        (os.link if exclusive else os.replace)(draft, path)
    finally:
        draft.unlink(missing_ok=True)
