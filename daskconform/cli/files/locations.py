"""From a path, folder, glob or URL to the files that it stands for."""

import atexit
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote, urlsplit

import aiohttp
import fsspec
import pyarrow as pa
from dask.utils import natural_sort_key
from fsspec.utils import infer_compression

from daskconform.data.urls import holds_password, redact
from daskconform.errors import DaskconformError, InputError

PARTITION_BYTES = 16 * 2**20
"""About what a partition takes in memory. Reading one peaks at a few times that."""

_FORMATS = (
    dict.fromkeys([".csv", ".tsv"], "csv")
    | dict.fromkeys([".parquet", ".parq", ".pq"], "parquet")
    | dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel")
)
_UNREAD_FORMATS = {".json", ".jsonl", ".npy", ".npz", ".feather", ".pkl", ".nc"}
_FOLDER_MARKS = {"zarr.json": "zarr", ".zgroup": "zarr", ".zarray": "zarr", "_delta_log": "delta"}
_ADVICE = {
    "codec can't decode|invalid UTF8 data": "Pass its encoding, such as --encoding cp1252 or --encoding utf-16.",
    "CSV parse error": "Correct the row, or pass --skip-rows N, --skip-footer N or --delimiter.",
}
# Left alone, aiohttp ignores http_proxy and gives up after five minutes.
WEB_OPTIONS = {"client_kwargs": {"trust_env": True, "timeout": aiohttp.ClientTimeout(sock_connect=60, sock_read=900)}}


@dataclass(frozen=True)
class TableFile:
    """The file or folder at `path` on the file system of `url`. `keys` are the columns that its folders name.

    It holds no file system object, so a task that opens it uses the credentials of its own worker.
    """

    url: str
    path: str
    label: str
    size: int = 0
    keys: dict[str, str | None] = field(default_factory=dict)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file's bytes, decompressed."""
        with reading(self.label):
            filesystem, _ = fsspec.url_to_fs(self.url)
            # Without the small block size, each read from S3 fetches 50 MB more than it asks for.
            with (
                filesystem.open(self.path, "rb", block_size=2**18) as stream,
                fsspec.compression.compr[infer_compression(self.path)](stream, mode="rb") as decompressed,
            ):
                yield decompressed


@dataclass(frozen=True)
class FilePartition:
    """Some rows of a file. `read` takes names of columns, and returns those that the file has.

    Messages count rows from the file's start, with `first_row` before these. Where that number is unknown, as within
    a CSV file, they count from a `landmark` such as " after byte 8,000".
    """

    file: TableFile
    read: Callable[[list[str]], pa.Table]
    first_row: int = 0
    landmark: str = ""

    def place(self, row: int) -> str:
        """Say where in the file one of these rows is."""
        return f"{self.file.label}, row {self.first_row + row + 1:,}{self.landmark}"


@dataclass(frozen=True)
class FileLayout:
    """What opening a table's files tells, in any format, before their rows are read.

    `sample` has, for each of the stored `names`, the first cells of a text file, whose `delimiter` is then given,
    or else no cells, in the stored type. `row_labels` names the columns that are read only on request.
    `nbytes` estimates the table's size in memory.
    """

    names: list[str]
    sample: dict[str, pa.ChunkedArray]
    row_labels: set[str]
    partitions: list[FilePartition]
    nbytes: int
    delimiter: str | None = None


@contextmanager
def reading(label: str, landmark: str = "") -> Iterator[None]:
    """Name the file in whatever a file system, decompressor or parser raises. They share no base class.

    `landmark` is that of the `FilePartition` being read, from which Arrow counts its rows.
    """
    try:
        yield
    except (DaskconformError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{label} does not exist. On a cluster, every worker must reach it by this name.") from error
    except Exception as error:
        advice = next((f". {advice}" for sign, advice in _ADVICE.items() if re.search(sign, str(error))), "")
        cause = re.sub(r"Row #(\d+)", lambda row: f"row {int(row[1]):,}{landmark}", redact(str(error), globs=True))
        raise InputError(f"Cannot read {label}: {cause or repr(error)}{advice}") from error


def locate(url: str, label: str) -> tuple[str, list[TableFile]]:
    """Return the format of the table at `url`, and its files in the order of their rows."""
    is_web = url.startswith(("http://", "https://"))
    if is_web and _suffix(urlsplit(url).path) != ".zarr":
        # Fetched once: the server may not serve ranges, and a signed address must stay out of the tasks.
        copy = temporary_path("".join(PurePosixPath(unquote(urlsplit(url).path)).suffixes[-2:]))
        fsspec.filesystem("http", encoded=True, **WEB_OPTIONS).get_file(url, copy)
        return locate(copy, label)
    if any(holds_password(link) or (link.startswith("http") and redact(link) != link) for link in url.split("::")):
        raise InputError(
            f"The URL of {label} holds credentials, which would travel to the scheduler with every task. "
            "Give them to the client and the workers in the environment."
        )
    if is_web:
        return "zarr", [TableFile(url, url, label)]
    if os.path.exists(url) and not (os.path.isfile(url) or os.path.isdir(url)):
        raise InputError(f"{label} is a pipe or device, and the data are read several times. Save it.")
    url = url if "://" in url else os.path.abspath(os.path.expanduser(url))  # Workers may run in another folder.
    filesystem, root = fsspec.url_to_fs(url)
    is_glob = glob.has_magic(root) and not os.path.exists(root)
    if is_glob:
        found = filesystem.glob(root, detail=True)
        root = re.split(r"[*?\[]", root)[0].rpartition("/")[0]
    elif filesystem.isfile(root):
        file = TableFile(url, root, label, filesystem.size(root))
        return _format_of(file), [file]
    elif mark := next((mark for mark in _FOLDER_MARKS if filesystem.exists(f"{root}/{mark}")), None):
        return _FOLDER_MARKS[mark], [TableFile(url, root, label)]
    else:
        filesystem.info(root)  # Unlike `find`, this tells a refusal from an absence.
        found = filesystem.find(root, detail=True)
    return _among(found, url, root, label, is_glob)


def _among(found: dict[str, dict], url: str, root: str, label: str, is_glob: bool) -> tuple[str, list[TableFile]]:
    """As `locate`, given fsspec's details of all that a glob matches, or that the folder `root` holds."""
    filesystem, _ = fsspec.url_to_fs(url)
    log = re.sub(r"(/[^/]*=[^/]*)*/?$", "", root) + "/_delta_log"
    if filesystem.exists(log) or any(re.search(r"/(_delta_log|\.hoodie)/|/metadata/.*\.avro$", p) for p in found):
        raise InputError(
            f"{label} has files of a Delta Lake, Iceberg or Hudi table, which keep deleted rows. "
            "Name a Delta Lake table's own folder, or save the table as plain Parquet."
        )
    files = [
        TableFile(url, path, path, filesystem.size(path) if info.get("islink") else info["size"], _keys(path, root))
        # part.2 before part.10, which is the order in which Dask and Spark wrote their rows.
        for path, info in sorted(found.items(), key=lambda item: (natural_sort_key(item[0]), item[0]))
        # The likes of _SUCCESS, _temporary/ and .DS_Store are no data.
        if info["type"] != "directory" and not re.search(r"(^|/)[_.][^/=]*(/|$)", path.removeprefix(root))
    ]
    formats = {_FORMATS.get(_suffix(file.path), "") for file in files} & {"csv", "parquet"}
    if formats and not is_glob:  # A folder may hold other files too. Hive and Athena write Parquet with no suffix.
        files = [
            file
            for file in files
            if _FORMATS.get(_suffix(file.path)) in formats or (not _suffix(file.path) and _format_of(file) == "parquet")
        ]
    if not files:
        raise InputError(f"No file matches {label}." if is_glob else f"The folder {label} holds no data file.")
    if len(formats) > 1:
        raise InputError(f"{label} has both CSV and Parquet files. Choose with a glob, such as '*.parquet'.")
    return formats.pop() if formats else _format_of(files[0]), files


def temporary_path(suffix: str) -> str:
    """Return the path of a file that is removed when the program ends."""
    folder = tempfile.mkdtemp(prefix="daskconform-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return str(Path(folder, "table" + re.sub(r"[^\w.]", "", suffix)))


def _keys(path: str, root: str) -> dict[str, str | None]:
    """Read the folders named `key=value` below `root`. A month, day or hour loses its leading zero."""
    pairs = re.findall(r"([^/=]+)=(?:0(?=\d/))?([^/]*)/", path.removeprefix(root))
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _suffix(path: str) -> str:
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if infer_compression(path) else name).suffix


def _format_of(file: TableFile) -> str:
    suffix = _suffix(file.path)
    if suffix in _UNREAD_FORMATS:
        raise InputError(f"{file.label} is a {suffix} file. Save the table as CSV, Parquet or Zarr.")
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    with file.open() as stream:
        return {b"PAR1": "parquet", b"PK\x03\x04": "excel"}.get(stream.read(4), "csv")
