"""CSV files, as ranges of bytes that are cut between rows and parsed by Arrow."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.utils import infer_compression

from daskconform.cli.files import locations
from daskconform.cli.files.locations import FileLayout, FilePartition, TableFile
from daskconform.cli.files.options import ReadOptions, listed, matches, quoted, tidy
from daskconform.errors import InputError

SAMPLE_BYTES = 2**20
LONGEST_ROW = 2**23
LARGEST_COMPRESSED = 2**30
"""The most text in one compressed file: each of its partitions decompresses all that comes before."""
LARGEST_UNSPLIT = 2**28
"""The most text in an encoding whose line ends are not single bytes, such as UTF-16. It is one partition."""

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_TOTALS = ("total", "totals", "grand total", "grand totals", "sum")


def open_csv(files: list[TableFile], options: ReadOptions, wanted: Sequence[str]) -> FileLayout:
    """Open CSV files with the same columns. The `wanted` names show which line is the header."""
    files = [file for file in files if file.size] or files
    lines = _first_lines(files[0], options.encoding, SAMPLE_BYTES)
    first = CsvFile.sniffed(files[0], lines, options, wanted)
    names = [name or f"column{n + 1}" for n, name in enumerate(first.header)]
    if options.headers and not (names := next((h for h in options.headers if len(h) == len(names)), [])):
        raise InputError(f"With --no-header, {files[0].label} needs the same columns, with or without the target.")
    body = "".join(lines[first.header_lines :]).encode()
    sample = first.parse(body, is_last=len(body) < SAMPLE_BYTES // 4, is_sample=True)
    with ThreadPoolExecutor(16) as pool:
        parsers = [first, *pool.map(first.sibling, files[1:])]
        sizes = list(pool.map(CsvFile.text_size, parsers))
    # One-digit numbers grow fourfold in memory; long ones shrink, but their text is held meanwhile.
    growth = 8 * sample.num_columns * sample.num_rows / max(len(body), 1)
    step = max(locations.PARTITION_BYTES / max(2, growth), 2 * first.overlap)
    partitions = []
    for parser, size in zip(parsers, sizes, strict=True):
        count = max(1, round(size / step)) if parser.can_split else 1
        starts = [size * n // count for n in range(count)]
        for start, stop in zip_longest(starts, starts[1:]):
            landmark = f" after byte {start:,}" if start else "" if options.no_header else " below the header"
            partitions.append(FilePartition(parser.file, partial(parser.read, start, stop, names), 0, landmark))
    # An unnamed column is the index that pandas or R wrote, or an empty margin.
    unnamed = [n for n, name in enumerate(first.header) if not name and not options.no_header]
    row_labels = {names[n] for n in unnamed if n == 0 or not _is_filled(sample[n]).any()}
    cells = dict(zip(names, sample.columns, strict=True))
    return FileLayout(names, cells, row_labels, partitions, int(sum(sizes) * max(1, growth)), first.delimiter)


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """Return the position of the header among a table's first rows, and how many `wanted` names it has.

    Titles fill few cells. A row below the first well-filled one can be the header only if it holds no number.
    """
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = np.median([count for count in filled if count] or [0])
    first, *later = [n for n, count in enumerate(filled) if 2 * count > usual] or [0]
    later = [n for n in later if not any(_NUMBER.fullmatch(cell.strip()) for cell in rows[n])]
    names = {tidy(name).casefold() for name in wanted}
    found = {n: len(names & {tidy(cell).casefold() for cell in rows[n]}) for n in [first, *later] if rows}
    return max(found.items(), key=lambda item: item[1], default=(0, 0))


@dataclass(frozen=True)
class CsvFile:
    """How one file's text is cut into cells. A range of it is read with `overlap` bytes more, to end its last row."""

    file: TableFile
    options: ReadOptions
    delimiter: str
    escape: str | None
    header: list[str]
    header_lines: int
    overlap: int

    @classmethod
    def sniffed(cls, file: TableFile, lines: list[str], options: ReadOptions, wanted: Sequence[str]) -> "CsvFile":
        """Choose the delimiter under which the header has the `wanted` names, and the rows have its width."""
        skip = options.skip_rows or 0
        if not any(line.strip() for line in lines[skip:]):
            raise InputError(f"{file.label} is empty{' below the skipped rows' * bool(skip)}.")
        escape = "\\" if any(re.search(r'\\"[^"\r\n,;\t|]', line) for line in lines if "\\" in line) else None
        overlap = min(max(SAMPLE_BYTES // 4, 16 * max(map(len, lines))), 2 * LONGEST_ROW)
        readings = []
        for delimiter in options.delimiter or "\t;|,":
            rows, ends = _records(lines[skip:], delimiter, escape, 100)
            # Without a header to show where the table starts, no filled row may be passed over.
            first = next((n for n, row in enumerate(rows) if "".join(row).strip()), 0)
            is_fixed = options.no_header or options.skip_rows is not None
            at, found = find_header(rows[first : first + 1 if is_fixed else None], wanted)
            at += first
            header = ["" if options.no_header else tidy(name) for name in rows[at]] if rows else []
            regular = np.mean([len(row) == len(header) for row in rows[at:] if row] or [False])
            header_lines = skip if options.no_header or not rows else skip + ends[at]
            merit = found, len(header) > 1, regular, -at, delimiter == "," and len(header) < 2
            readings.append((merit, cls(file, options, delimiter, escape, header, header_lines, overlap)))
        return max(readings, key=lambda reading: reading[0])[1]

    def sibling(self, file: TableFile) -> "CsvFile":
        """Open another file of the same table."""
        lines = _first_lines(file, self.options.encoding, 2**14)
        other = self.sniffed(file, lines, replace(self.options, delimiter=self.delimiter), self.header)
        if [name.casefold() for name in other.header] != [name.casefold() for name in self.header]:
            raise InputError(
                f"{file.label} has the columns {listed(other.header)}, but {self.file.label} has "
                f"{listed(self.header)}. A table's files need the same header; choose them with a glob."
            )
        return replace(other, escape=self.escape or other.escape, overlap=self.overlap)

    @property
    def can_split(self) -> bool:
        return "a\n".encode(self.options.encoding).removeprefix(codecs.BOM_UTF8) == b"a\n"

    def text_size(self) -> int:
        """Return the bytes of text, once decompressed."""
        limit, size = LARGEST_COMPRESSED if self.can_split else LARGEST_UNSPLIT, self.file.size
        is_compressed = infer_compression(self.file.path) or self.file.url.startswith("zip://")
        if is_compressed:
            with self.file.open() as stream:
                size = 0
                while size <= limit and (chunk := stream.read(2**22)):
                    size += len(chunk)
        if size > limit and (is_compressed or not self.can_split):
            raise InputError(
                f"{self.file.label} holds over {limit >> 20:,} MB of "
                f"{'compressed' if self.can_split else self.options.encoding} text, which cannot be read in parts. "
                "Save it as plain UTF-8, as several files, or as Parquet."
            )
        return size

    def read(self, start: int, stop: int | None, names: list[str], wanted: list[str]) -> pa.Table:
        """Return the `wanted` columns of the rows that start between two offsets. A `stop` of None is the end."""
        with self.file.open() as stream:
            stream.seek(start)
            data = stream.read() if stop is None else stream.read(stop - start + self.overlap)
        data = data[self._next_row(data, 0) if start else 0 : stop and self._next_row(data, stop - start)]
        if self.options.encoding != "utf-8":
            data = data.decode(self.options.encoding).encode()
        if start == 0 and (above := re.match(rb"(?:[^\r\n]*(?:\r\n?|\n|\Z)){%d}" % self.header_lines, data)):
            data = data[above.end() :]
        return self.parse(data, is_last=stop is None).rename_columns(names).select(wanted)

    def parse(self, data: bytes, *, is_last: bool, is_sample: bool = False) -> pa.Table:
        """Cut UTF-8 text into cells of text, leaving out empty rows and the footer."""
        blank, delimiter = b"\r\n \t" + self.delimiter.encode(), re.escape(self.delimiter.encode())
        for _ in range((self.options.skip_footer or 0) * is_last):
            data = data.rstrip(blank)
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        if self.delimiter != " " and not self.escape and b' "' in data and re.search(delimiter + rb' +"', data):
            # Arrow honours only a quote that starts its cell.
            data = re.sub(rb"(?<![^\r\n" + delimiter + rb']) *("[^"]*(?:""[^"]*)*")', rb"\1", data)

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            # The sample may end inside a quoted cell. Its rows are checked when their partition is read.
            return "skip" if is_sample or not row.text.encode().strip(blank) else "error"

        names = [str(n) for n in range(len(self.header))]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                escape_char=self.escape or False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        filled = np.zeros(table.num_rows, dtype=bool)
        for column in table.columns:
            filled |= filled.all() or _is_filled(column)
        table = table if filled.all() else table.filter(filled)
        if table.num_rows and not is_sample:
            self._check_last_row(table, data[-1024:].rstrip(blank).endswith(b'"'), is_last)
        return table

    def _check_last_row(self, table: pa.Table, ends_in_quote: bool, is_last: bool) -> None:
        cells = [column[-1].as_py() or "" for column in table.columns]
        # An open quote in the last column swallows the rows below it without making any row ragged.
        if re.search("[\r\n]", cells[-1]) and not ends_in_quote:
            raise InputError(f"{self.file.label} opens a quote that is never closed: {quoted(cells[-1])}")
        n, first = next((n, cell) for n, cell in enumerate(cells) if cell.strip() or n == len(cells) - 1)
        may_be_total = is_last and self.options.skip_footer is None and matches(first.strip(": "), _TOTALS)
        if may_be_total and pc.sum(pc.equal(table[n], first)).as_py() == 1:
            raise InputError(
                f"The last row of {self.file.label} starts with {quoted(first)}, like a row of totals. "
                "Pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it."
            )

    def _next_row(self, data: bytes, offset: int) -> int:
        """Find the first row that starts after `offset`. Neighbouring ranges see the same bytes, and agree.

        A line end may lie inside a quoted cell, so whole rows must follow it. Were that to mislead, the
        range before would end in a ragged row or an open quote, which is an error.
        """
        window = data[offset : offset + self.overlap]
        lines = window.splitlines(keepends=True)
        if len(lines) < 2:
            raise InputError(f"{self.file.label} has a row of over {self.overlap:,} bytes. Use Parquet for it.")
        text = [line.decode("latin-1") for line in lines[:-1]] if b'"' in window else []
        for n in range(1, len(text)):
            rows = list(filter(None, _records(text[n : n + 1000], self.delimiter, self.escape, 4)[0]))
            # A first cell that ends in a lone quote is the tail of a quoted cell.
            if all(len(row) == len(self.header) and not (row[0][-1:] == '"' and row[0].count('"') % 2) for row in rows):
                return offset + sum(map(len, lines[:n]))
        return offset + len(lines[0])


def _records(lines: list[str], delimiter: str, escape: str | None, limit: int) -> tuple[list[list[str]], list[int]]:
    """Return the cells of the first `limit` rows, and the number of lines up to the end of each."""
    reader = csv.reader(lines, delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " ")
    rows, ends = [], []
    with suppress(csv.Error):  # A very long cell ends the look.
        for row in islice(reader, limit):
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _first_lines(file: TableFile, encoding: str, size: int) -> list[str]:
    """Return whole lines of about `size` characters in all, and at least eight if there are as many."""
    lines: list[str] = []
    with file.open() as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
        while (size > 0 or len(lines) < 8) and (line := text.readline(LONGEST_ROW)):
            if len(line) == LONGEST_ROW:
                raise InputError(f"{file.label} has a line of over {LONGEST_ROW >> 20} MB. Is it a CSV file?")
            lines.append(line)
            size -= len(line)
    return lines


def _is_filled(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.invert(pc.utf8_is_space(cells)).fill_null(False).to_numpy()
