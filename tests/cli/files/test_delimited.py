"""A file as people save it gives the clean file's table, or a message with the option that settles it."""

import gzip
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from daskconform.cli.files import delimited, locations
from daskconform.cli.files.options import ReadOptions
from daskconform.cli.files.summary import check_text_columns, summarise
from daskconform.cli.files.table import read_files
from daskconform.errors import DaskconformWarning, InputError

CLEAN = """sold,city,rooms,area,garden,price
2024-01-31,Zürich,3,1200.5,True,-10.25
2024-02-01,Basel,4,,False,2000.5
2024-03-15,Bern,2,80.25,True,30.5
"""
EXPECTED = pd.DataFrame(
    {
        "sold": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-15"]).as_unit("us"),
        "city": pd.array(["Zürich", "Basel", "Bern"], pd.StringDtype("pyarrow", np.nan)),
        "rooms": [3.0, 4.0, 2.0],
        "area": [1200.5, np.nan, 80.25],
        "garden": pd.array([True, False, True]),
        "price": [-10.25, 2000.5, 30.5],
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content, target="price", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_files(str(path), ReadOptions(**options), target=target)
        frame = table.frame.compute(scheduler="sync")
        assert (frame.dtypes == table.frame.dtypes).all()
        check_text_columns(table, summarise(frame, table.columns))
        return frame if "id" in options else frame.reset_index(drop=True)

    return read


@pytest.fixture
def tiny_partitions(monkeypatch):
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", 1024)
    monkeypatch.setattr(locations, "PARTITION_BYTES", 1024)


def dates(form):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", form, CLEAN)


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "House sales\n\n" + CLEAN,
    "padded title": "Sales,,,,,\n,,,,,\n" + CLEAN,
    "title that names the target": "price;;;;;\nTarget;price;;;;\n" + SEMICOLONS,
    "two header rows": "when,where,size,size,extra,money\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty margin": "".join(f",,{line}\n" for line in ["", *CLEAN.split()]),
    "thousands": SEMICOLONS.replace("1200", "1,200"),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1200", "1\N{NARROW NO-BREAK SPACE}200"),
    "month names": dates(r"\3 \2 \1").replace(" 01 ", " Jan ").replace(" 02 ", " Feb ").replace(" 03 ", " Mar "),
    "twelve-hour clock": dates(r"\2/\3/\1 12:00 AM"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "padding": CLEAN.replace(",", " , ").replace("Basel ", '"Basel"'),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "question mark": CLEAN.replace(",,", ", ?,"),
    "day first": dates(r"\3.\2.\1"),
    "month first": dates(r"\2/\3/\1"),
    "time zones": dates(r"\1-\2-\3T01:00:00+01:00"),
    "typographic minus": CLEAN.replace("-10", "\N{MINUS SIGN}10"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("form", SAME)
def test_form_gives_the_clean_table(read, form):
    assert_frame_equal(read(SAME[form]), EXPECTED)


SETTLED = {
    "totals": (CLEAN + "Total,,9,1280.75,,2020.75\n", "--skip-footer 1", {"skip_footer": 1}),
    "footnote": (CLEAN + "Source: the city\n\n", "--skip-footer N", {"skip_footer": 1}),
    "dash": (CLEAN.replace(",,", ",-,"), "--na=-", {"na": ("-",)}),
    "spreadsheet error": (CLEAN.replace(",,", ",#DIV/0!,"), "--na '#DIV/0!'", {"na": ("#DIV/0!",)}),
    "quoted decimal commas": (
        re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
        "--decimal ','",
        {"decimal": ","},
    ),
    "windows encoding": (CLEAN.encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
    "spaces": (CLEAN.replace(",", " "), "--delimiter", {"delimiter": " "}),
    "leading zeros": (CLEAN.replace(",3,", ",03,"), "--number rooms", {"number": ("rooms",)}),
}


@pytest.mark.parametrize("form", SETTLED)
def test_message_names_the_option_that_gives_the_clean_table(read, form):
    content, advice, options = SETTLED[form]
    with pytest.raises(InputError, match=re.escape(advice)):
        read(content)
    assert_frame_equal(read(content, **options), EXPECTED)


@pytest.mark.parametrize(
    "cells",
    [
        ["12 kg", "13 kg", "9 kg"],
        ["$1.50", "$2.00", "$3.10"],
        ["CHF 12", "CHF 9", "CHF 7"],
        ["5%", "7%", "8%"],
        ["(12.5)", "3", "4-"],
        ["1", "2", *["unknown"] * 20],
        ["10²", "3", "4"],
        ["10:30", "11:45", "12:00"],
    ],
)
def test_numbers_are_never_taken_for_categories(read, cells):
    content = "size,price\n" + "".join(f"{cell},1\n" for cell in cells)
    with pytest.raises(InputError, match=r"column 'size'.*--text size"):
        read(content)
    assert read(content, text=("size",))["size"].tolist() == cells


def test_codes_ranges_and_yes_no_are_categories(read):
    frame = read("grade,age,ok,price\nA1,18-24,yes,1\nB2,25-34,no,2\n")
    assert frame.iloc[0].tolist() == ["A1", "18-24", "yes", 1.0]


@pytest.mark.parametrize(
    "cells",
    [
        ["1. Single", "2. Married", "3. Widowed"],
        ["1Fam", "2Fam", "2fmCon"],
        ["0-39g", "40-79g", "120+"],
        ["1.5Fin", "2Story"],
        ["<18", "18-64", "65+"],
        ["1st", "2nd", "1990s"],
    ],
)
def test_names_that_start_with_digits_are_categories(read, cells):
    assert read("kind,price\n" + "".join(f"{cell},1\n" for cell in cells)).kind.tolist() == cells


def test_a_value_is_not_taken_for_the_header(read):
    assert len(read("a,b,y\n1,y,2\nn,y,3\n", target="y", text=("a",))) == 2
    with pytest.raises(InputError, match="no column 'Bern'"):
        read(CLEAN, target="Bern")


def test_backslash_escapes(read):
    assert read('note,price\n"a \\"b\\" c, d",1\nplain,2\n').note.tolist() == ['a "b" c, d', "plain"]


@pytest.mark.parametrize("content", [CLEAN, SEMICOLONS.replace(".", ",")])
def test_no_header(read, content):
    body = content.partition("\n")[2]
    with pytest.raises(InputError, match="--no-header"):
        read(body)
    assert_frame_equal(read(body, target="column6", no_header=True).set_axis(EXPECTED.columns, axis=1), EXPECTED)


def test_new_rows_without_a_header_may_lack_the_target(tmp_path):
    options = ReadOptions(no_header=True)
    (tmp_path / "old.csv").write_text("1,2,3\n")
    old = read_files(str(tmp_path / "old.csv"), options, target="column1")

    def new(content):
        (tmp_path / "new.csv").write_text(content)
        table = read_files(str(tmp_path / "new.csv"), options, like=replace(old, columns=old.columns[1:]))
        return table.frame.compute().to_dict("list")

    assert new("5,6\n") == new("4,5,6\n") == {"column2": [5], "column3": [6]}
    with pytest.raises(InputError, match="with or without the target"):
        new("3,4,5,6\n")


def test_a_comma_before_three_digits_is_ambiguous(read):
    content = "size;price\n1,234;1\n5,678;2\n"
    with pytest.raises(InputError, match="--decimal ',' or --thousands ','"):
        read(content)
    assert read(content, decimal=",")["size"].tolist() == [1.234, 5.678]
    assert read(content, thousands=",")["size"].tolist() == [1234, 5678]


def test_a_point_before_three_digits_is_ambiguous_between_semicolons(read):
    content = "size;price\n1.234;1\n950;2\n"
    with pytest.raises(InputError, match=r"--decimal '\.' or --thousands '\.'"):
        read(content)
    assert read(content, thousands=".")["size"].tolist() == [1234, 950]
    assert read(content, decimal=".")["size"].tolist() == [1.234, 950]


def test_decimal_commas_in_every_cell_are_no_separators(read):
    assert read("size;price\n1,5;2,5\n3,5;4,5\n").to_numpy().tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_day_and_month_are_not_guessed(read):
    content = "sold,price\n01/02/2024,1\n03/04/2024,2\n"
    with pytest.raises(InputError, match="--date-format %d/%m/%Y or --date-format %m/%d/%Y"):
        read(content)
    assert read(content, date_format="%m/%d/%Y").sold.dt.month.tolist() == [1, 3]


def test_cells_beyond_the_sample_are_checked(read):
    rows = "count,sparse,sold,price\n" + "1,,2024-01-31,2\n" * 80_000
    assert read(rows + "2.5,7,2024-01-31,NA\n").iloc[-1, :2].tolist() == [2.5, 7]
    with pytest.raises(InputError, match="row 80,001 below the header, column 'count': 'many' is not a number"):
        read(rows + "many,7,2024-01-31,2\n")
    with pytest.raises(InputError, match="--encoding cp1252"):
        read((rows + "1,é,2024-01-31,2\n").encode("cp1252"))
    with pytest.raises(InputError, match="'2024-02-31' is not a date"):
        read(rows + "1,7,2024-02-31,2\n")


@pytest.mark.parametrize("bad", ["many,1", "1,2,3"])
def test_a_bad_row_of_a_later_partition_is_found_from_its_message(read, tiny_partitions, bad):
    content = "n,price\n" + "".join(f"{n},1\n" for n in range(700)) + f"{bad}\n" + "1,1\n" * 300
    with pytest.raises(InputError) as error:
        read(content)
    row, byte = map(int, re.search(r"row (\d+) after byte (\d+)", str(error.value).replace(",", "")).groups())
    assert content[byte:].split("\n")[row] == bad


def test_names_match_whatever_their_case_and_padding(read):
    frame = read(" ID ,Size ,note, PRICE\n007,1,a,2\nNA,3,b,4\n", id="id", drop=("Note",))
    assert frame.to_dict("index") == {"007": {"Size": 1, "PRICE": 2}, "NA": {"Size": 3, "PRICE": 4}}


def test_a_number_can_mark_a_missing_value(read):
    assert read("size,price\n-999.0,1\n2,1\n", na=("-999",))["size"].isna().tolist() == [True, False]


def test_an_unnamed_first_column_is_no_feature(read):
    with pytest.warns(DaskconformWarning, match="row labels"):
        assert_frame_equal(read(EXPECTED.to_csv()), EXPECTED)


def test_two_spellings_of_a_category_draw_a_warning(read):
    with pytest.warns(DaskconformWarning, match="'BASEL', 'Basel'"):
        read(CLEAN.replace("Bern", "BASEL"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "no column 'price'.*'a', 'b'"),
        ("a,a,price\n1,2,3\n", "2 columns named 'a'"),
        ("Price,PRICE\n1,2\n", "could be any of"),
        ("a,price\n1,2\n3,4,5\n6,7\n", "row 2 below the header: Expected 2 columns, got 3: 3,4,5"),
        ("Title\n\na,price\n1,2\n3,4\n - ,5\n", "row 3 below the header, column 'a': it looks like numbers"),
        ('price,note\n1,a\n2,"b\n3,c\n', "never closed"),
    ],
)
def test_broken_file_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("order", [["note", "n", "price"], ["n", "note", "price"], ["n", "price", "note"]])
def test_partitions_are_cut_between_rows(tmp_path, tiny_partitions, order, line_end):
    rng = np.random.default_rng(0)
    notes = ["plain", "two\nlines", 'a "quote", a comma', "é\n\nand, more\nlines", 'say, "hi"\nnow']
    frame = pd.DataFrame({"note": rng.choice(notes, 1000), "n": np.arange(1000.0), "price": rng.random(1000)})
    frame[order].to_csv(tmp_path / "notes.csv", index=False, lineterminator=line_end)
    table = read_files(str(tmp_path / "notes.csv"), ReadOptions(), target="price")
    assert table.frame.npartitions > 10
    assert_frame_equal(
        table.frame.compute(scheduler="sync").reset_index(drop=True), frame[order], check_exact=True, check_dtype=False
    )


def test_compressed_file_is_read_in_parts_up_to_a_limit(tmp_path, tiny_partitions, monkeypatch):
    path = tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(("n,price\n" + "".join(f"{n},1\n" for n in range(1000))).encode()))
    frame = read_files(str(path), ReadOptions()).frame
    assert frame.npartitions > 3
    assert frame.compute().n.tolist() == list(range(1000))
    monkeypatch.setattr(delimited, "LARGEST_COMPRESSED", 1000)
    with pytest.raises(InputError, match="compressed text"):
        read_files(str(path), ReadOptions())


def test_new_rows_are_read_as_the_training_rows_were(tmp_path):
    (tmp_path / "old.csv").write_text("sold;city;area;price\n31/01/2024;Bern;1,5;2\n")
    (tmp_path / "new.csv").write_text("AREA;extra;City;Sold\n1,250;x;;01/02/2024\n")
    old = read_files(str(tmp_path / "old.csv"), ReadOptions())
    features = replace(old, columns=old.columns[:-1])
    frame = read_files(str(tmp_path / "new.csv"), ReadOptions(), like=features).frame.compute()
    assert list(frame) == ["sold", "city", "area"]
    assert (frame.sold[0], frame.area[0], frame.city.dtype) == (pd.Timestamp("2024-02-01"), 1.25, EXPECTED.city.dtype)
    (tmp_path / "new.csv").write_text("sold;area\n01/02/2024;1\n")
    with pytest.raises(InputError, match="no column 'city'"):
        read_files(str(tmp_path / "new.csv"), ReadOptions(), like=features)
