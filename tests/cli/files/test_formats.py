"""Folders, globs, URLs, Parquet, Delta Lake, Excel and Zarr."""

import decimal
import functools
import http.server
import pickle
import threading
import zipfile
from datetime import date, datetime

import dask.dataframe as dd
import deltalake
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from fsspec.implementations.dirfs import DirFileSystem
from pandas.testing import assert_frame_equal

from daskconform.cli.files import locations
from daskconform.cli.files.cells import ColumnFormat
from daskconform.cli.files.options import ReadOptions
from daskconform.cli.files.summary import check_text_columns, summarise
from daskconform.cli.files.table import read_files
from daskconform.errors import InputError

TEXT = pd.StringDtype("pyarrow", np.nan)
FRAME = pd.DataFrame(
    {
        "city": pd.array(["Bern", "Basel", None] * 40, TEXT),
        "n": np.arange(120.0),
        "sold": pd.date_range("2024-01-01", periods=120, unit="us"),
    }
)


def read(path, **options):
    table = read_files(str(path), ReadOptions(**options))
    frame = table.frame.compute(scheduler="sync")
    assert (frame.dtypes == table.frame.dtypes).all()
    return frame if "id" in options else frame.reset_index(drop=True)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_folder_and_glob_keep_the_order_in_which_rows_were_written(tmp_path, suffix):
    folder = tmp_path / "sales [2024]"
    folder.mkdir()
    for n in range(12):
        getattr(FRAME[10 * n : 10 * n + 10], f"to_{suffix}")(folder / f"part.{n}.{suffix}", index=False)
    getattr(FRAME[:0], f"to_{suffix}")(folder / f"part.12.{suffix}", index=False)
    for other in ("_SUCCESS", "README.md", f".part.0.{suffix}"):
        (folder / other).write_text("not data")
    assert_frame_equal(read(folder), FRAME)
    assert_frame_equal(read(tmp_path / "sales*" / f"part.*.{suffix}"), FRAME)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_with_other_columns_are_refused(tmp_path, suffix):
    getattr(FRAME, f"to_{suffix}")(tmp_path / f"a.{suffix}", index=False)
    getattr(FRAME.rename(columns={"n": "m"}), f"to_{suffix}")(tmp_path / f"b.{suffix}", index=False)
    with pytest.raises(InputError, match=f"b.{suffix}.*'m'"):
        read(tmp_path)


@pytest.mark.parametrize("row_group_size", [1, 7, 120])
def test_partitions_are_small_whatever_the_row_groups(tmp_path, monkeypatch, row_group_size):
    monkeypatch.setattr(locations, "PARTITION_BYTES", 400)
    FRAME.to_parquet(tmp_path / "a.parquet", row_group_size=row_group_size)
    assert read_files(str(tmp_path), ReadOptions()).frame.map_partitions(len).compute().max() <= 2 * 400 / 24
    assert_frame_equal(read(tmp_path), FRAME)


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("row_group_size", [7, 60, None], ids=["small row groups", "sliced row groups", "zarr"])
def test_a_bad_cell_is_named_by_its_row(tmp_path, monkeypatch, row_group_size):
    monkeypatch.setattr(locations, "PARTITION_BYTES", 100)
    cells = np.array(["1"] * 100 + ["many"] + ["2"] * 19)
    if row_group_size:
        pd.DataFrame({"n": cells}).to_parquet(tmp_path / "a", row_group_size=row_group_size)
    else:
        zarr.save_group(tmp_path / "a", n=cells)
    with pytest.raises(InputError, match="a, row 101, column 'n': 'many' is not a number"):
        read(tmp_path / "a", number=("n",))


def test_one_column_of_the_lazy_table(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    assert read_files(str(tmp_path), ReadOptions()).frame["n"].compute().tolist() == FRAME.n.tolist()


def test_parquet_types(tmp_path):
    columns = {
        "count": pa.array([1, None]),
        "money": pa.array([decimal.Decimal("1.25"), None]),
        "flag": pa.array([True, None]),
        "zip": pa.array(["8001", "NA"]).dictionary_encode(),
        "day": pa.array([19753, None], pa.date32()),
        "key": pa.array([2**62 + 1, 2]),
        "tags": pa.array([[1], []]),
    }
    pq.write_table(pa.table(columns), tmp_path / "data")
    with pytest.raises(InputError, match="--drop tags"):
        read(tmp_path / "data")
    frame = read(tmp_path / "data", drop=("tags",), id="key")
    assert frame.loc[str(2**62 + 1)].tolist() == [1.0, 1.25, True, "8001", pd.Timestamp("2024-01-31")]
    assert frame.loc["2"].isna().tolist() == [True, True, True, False, True]


def test_numbers_stored_as_text_in_parquet_are_not_categories(tmp_path):
    pd.DataFrame({"size": ["1.5", "2", "NA"]}).to_parquet(tmp_path / "a.parquet")
    table = read_files(str(tmp_path), ReadOptions())
    with pytest.raises(InputError, match="--number size"):
        check_text_columns(table, summarise(table.frame, table.columns))
    np.testing.assert_array_equal(read(tmp_path, number=("size",))["size"], [1.5, 2, np.nan])


def test_a_pandas_index_is_read_only_on_request(tmp_path):
    dd.from_pandas(FRAME, npartitions=2).to_parquet(tmp_path / "plain")
    assert_frame_equal(read(tmp_path / "plain"), FRAME)
    FRAME.set_index("n").to_parquet(tmp_path / "named.parquet")
    assert list(read(tmp_path / "named.parquet")) == ["city", "sold"]
    assert read(tmp_path / "named.parquet", id="n").index[-1] == "119"


def test_folders_named_key_equals_value_are_columns(tmp_path):
    frame = pd.DataFrame({"n": [1.0, 2.0], "year": [2023, 2024], "city": ["St. Gallen", "a/b"]})
    frame.to_parquet(tmp_path, partition_cols=["year", "city"])
    assert_frame_equal(read(tmp_path), frame.astype({"year": float, "city": TEXT}))


def test_csv_files_in_key_equals_value_folders(tmp_path):
    for n, folder in enumerate(["month=09/day=2024-09-30/city=Bern", "month=10/day=2024-10-01/city=New%20York"]):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part.csv").write_text(f"n;m\n{n},5;1\n")
    expected = [[0.5, 1, 9, pd.Timestamp("2024-09-30"), "Bern"], [1.5, 1, 10, pd.Timestamp("2024-10-01"), "New York"]]
    assert read(tmp_path).to_numpy().tolist() == read(tmp_path / "*/*/*/*.csv").to_numpy().tolist() == expected


@pytest.mark.parametrize("form", ["csv", "day first", "date32", "int96", "xlsx"])
def test_the_year_9999(run, form):
    days = [
        date(2024, 1, 31),
        date(2024, 3, 1),
        date(9999, 12, 31),
        date(1500, 1, 1) if form != "xlsx" else date.max,
    ] * 10
    y = np.arange(40.0)
    counts = pd.DataFrame({"end": [(day - date(1970, 1, 1)).days for day in days], "y": y})
    counts.to_csv("counts.csv", index=False)
    table = pa.table({"end": days, "y": y})
    if form == "xlsx":
        counts.assign(end=days).to_excel("dates", index=False, engine="openpyxl")
    elif form in ("csv", "day first"):
        counts.assign(end=days if form == "csv" else [f"{day:%d.%m.%Y}" for day in days]).to_csv("dates", index=False)
    elif form == "date32":
        pq.write_table(table, "dates")
    else:
        times = pa.table({"end": table["end"].cast(pa.timestamp("us")), "y": y})
        pq.write_table(times, "dates", use_deprecated_int96_timestamps=True, store_schema=False)
    line = "--target y --model ridge --seed 0 --csv -"
    expected = run(f"predict counts.csv --new counts.csv {line}").table
    assert_frame_equal(run(f"predict dates --new dates {line}").table, expected)


def test_parquet_text_without_a_utf8_mark(tmp_path):
    pq.write_table(pa.table({"city": ["Zürich".encode(), None], "blob": [b"\xff", b""]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="column 'blob'"):
        read(tmp_path)
    assert read(tmp_path, drop=("blob",)).city.fillna("").tolist() == ["Zürich", ""]


def test_a_delta_table_is_read_as_it_is_now(tmp_path):
    rows = pa.table({"n": np.arange(100.0), "city": ["St. Gallen", "a/b"] * 50})
    deltalake.write_deltalake(tmp_path, rows, partition_by="city")
    deltalake.DeltaTable(tmp_path).delete("n < 10")
    later = pa.table({"n": [100.0], "city": ["Bern"], "added": [datetime(2024, 1, 31)]})
    deltalake.write_deltalake(
        tmp_path, later.cast(later.schema.set(2, pa.field("added", pa.date32()))), mode="append", schema_mode="merge"
    )
    frame = read(tmp_path).sort_values("n")
    assert frame.n.tolist() == list(range(10, 101))
    assert frame.city.tolist() == ["St. Gallen", "a/b"] * 45 + ["Bern"]
    assert frame.added.count() == 1
    for inside in ("*/*.parquet", "city=Bern"):
        with pytest.raises(InputError, match="keep deleted rows"):
            read(tmp_path / inside)


def test_a_delta_table_whose_files_may_hold_deleted_rows_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"n": [1]}), configuration={"delta.enableDeletionVectors": "true"})
    with pytest.raises(InputError, match="deletionVectors"):
        read(tmp_path)


def test_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Sales by city"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Sold", index=False, startrow=2, startcol=1)
        book.sheets["Sold"]["A1"] = "Sales"
    assert_frame_equal(read_files(str(path), ReadOptions(), target="n").frame.compute(), FRAME)
    assert read(path, sheet="sold", id="n").index[-1] == "119"
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.to_excel(book, sheet_name="Listed", index=False)
    for sheet in (None, "Absent"):
        with pytest.raises(InputError, match=r"'Notes', 'Sold', 'Listed'\. Choose one with --sheet"):
            read_files(str(path), ReadOptions(sheet=sheet), target="n")


def test_a_file_within_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("p.csv", FRAME.to_csv(index=False))
    for url in (f"zip://p.csv::{tmp_path}/a.zip", f"zip://*.csv::{tmp_path}/a.zip", tmp_path / "a.zip"):
        assert_frame_equal(read(url), FRAME)


class Hosted(DirFileSystem):
    """Takes its host from the URL and leaves it out of its paths, as the file systems of Azure and HDFS do."""

    def __init__(self, host):
        super().__init__(f"/{host}", fsspec.filesystem("memory"))

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": url.split("/")[2]}

    @classmethod
    def _strip_protocol(cls, url):
        return url.split("/", 3)[3] if "://" in url else url


def test_a_url_keeps_its_account_and_host():
    fsspec.register_implementation("hosted", Hosted, clobber=True)
    FRAME.to_csv("memory://box@account/sales/a.csv", index=False)
    assert_frame_equal(read("hosted://box@account/sales"), FRAME)
    assert_frame_equal(read("hosted://box@account/sales/a.csv"), FRAME)


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_written_by_xarray(tmp_path, monkeypatch, zarr_format):
    monkeypatch.setattr(locations, "PARTITION_BYTES", 1000)
    dataset = xr.Dataset(
        {"X": (("row", "feature"), np.arange(240).reshape(120, 2)), "sold": ("row", FRAME.sold.to_numpy())},
        {"feature": ["a", "b"], "row": np.arange(120)},
    ).chunk(row=7)
    dataset.assign(city=("row", FRAME.city.fillna("").to_numpy(object))).to_zarr(
        tmp_path / "data", zarr_format=zarr_format
    )
    expected = FRAME.assign(a=2 * FRAME.n, b=2 * FRAME.n + 1)
    assert_frame_equal(read(tmp_path / "data"), expected[["a", "b", "city", "sold"]])


def test_plain_zarr(tmp_path):
    values = np.arange(6.0).reshape(3, 2)
    zarr.save_array(tmp_path / "array.zarr", values)
    assert_frame_equal(read(tmp_path / "array.zarr"), pd.DataFrame(values, columns=["0", "1"]))
    zarr.save_group(tmp_path / "group.zarr", X=values, y=values[:, 0])
    assert list(read(tmp_path / "group.zarr")) == ["X_0", "X_1", "y"]
    zarr.save_group(tmp_path / "ragged.zarr", X=values, y=values[0])
    with pytest.raises(InputError, match="not a table"):
        read(tmp_path / "ragged.zarr")


def test_a_summary_does_not_depend_on_the_partitions():
    frame = FRAME.assign(n=FRAME.n.where(FRAME.n < 119, np.inf))
    columns = [ColumnFormat("city", "text"), ColumnFormat("n", "number"), ColumnFormat("sold", "date")]
    found = summarise(dd.from_pandas(frame, npartitions=7), columns)
    assert repr(found) == repr(summarise(frame, columns))  # NaT does not equal itself.
    assert (found["n"].rows, found["n"].infinite, found["city"].missing) == (120, 1, 40)
    assert found["city"].levels == ["Basel", "Bern"]


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def test_a_signed_web_address_stays_out_of_the_graph_and_of_messages(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        try:
            table = read_files(f"{address}/a.parquet?signature=hunter2", ReadOptions())
            with pytest.raises(InputError, match=r"b\.csv does not exist") as absent:
                read_files(f"{address}/b.csv?signature=hunter2", ReadOptions())
            with pytest.raises(InputError, match="holds credentials") as refused:
                read_files(f"{address}/a.zarr", ReadOptions())
        finally:
            server.shutdown()
    assert_frame_equal(table.frame.compute(), FRAME)
    assert b"hunter2" not in pickle.dumps(table)
    assert "hunter2" not in f"{absent.value}{refused.value}"


class ProxyHandler(QuietHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"asked,n\n{self.path},1\n".encode())


def test_a_download_goes_through_the_proxy_and_may_take_long(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("http_proxy", address)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        try:
            # A proxy is asked for the whole URL, and a server for the path alone.
            assert read(f"{address}/a.csv").asked[0] == f"{address}/a.csv"
        finally:
            server.shutdown()
    assert locations.WEB_OPTIONS["client_kwargs"]["timeout"].total is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.csv", "does not exist"),
        ("absent*.csv", "No file matches"),
        ("empty", "holds no data file"),
        ("book.xlsx", "Cannot read .*book.xlsx"),
        ("a.json", "Save the table as CSV"),
        ("broken.parquet", "Cannot read .*broken.parquet"),
        (".", "both CSV and Parquet"),
    ],
)
def test_unusable_path_is_named(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    for file in ("book.xlsx", "broken.parquet", "a.csv", "a.json"):
        (tmp_path / file).write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)
