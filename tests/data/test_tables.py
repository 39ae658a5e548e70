"""Tables as spreadsheets and scripts really save them."""

import datetime
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import close

from cljax import data

X = np.random.default_rng(0).integers(-9000, 900_000, (30, 2)) / 100
Y = np.array(["ant", "bee, large", "émeu"])[np.arange(30) % 3]
CLEAN = data.Dataset(X, Y)


def table(delimiter=",", number="{:.2f}".format, end="\n", before="", after="", head=True):
    rows = [["größe", "b", "kind"]] * head + [
        [*map(number, x), y] for x, y in zip(X, Y, strict=True)
    ]
    quoted = ([f'"{c}"' if delimiter in c else c for c in row] for row in rows)
    return "".join(before + delimiter.join(row) + after + end for row in quoted)


def german(x):
    return f"{x:,.2f}".translate(str.maketrans(",.", ".,"))


def read(tmp_path, text, name="t.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return data.read(tmp_path / name, **options)


FILES = {
    "plain.csv": table(),
    "excel.csv": table(end="\r\n").encode("utf-8-sig"),
    "windows.CSV": table(end="\r\n").encode("cp1252"),
    "old mac.csv": table(end="\r"),
    "unicode.txt": table("\t", end="\r\n").encode("utf-16"),
    "tabs.tsv": table("\t"),
    "german.csv": table(";", german).encode("cp1252"),
    "french.csv": table(";", lambda x: german(x).replace(".", "\u202f") + "\xa0€"),
    "sheets.csv": table(",", german),
    "accounts.csv": table(number=lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})"),
    "percent.csv": table(number="{:.0%}".format),
    "scientific.csv": table(number="{:.8E}".format),
    "hint.csv": "sep=|\r\n" + table("|"),
    "margins.csv": ",,,,,\n" + table(before=",", after=",,") + ",,,,,\n\n,,,,,\n\n",
    "spaces.csv": table(number=" {:.2f} ".format, after=" ", delimiter=";", end="\n\n"),
    "title.csv": "Insects,,\n,,\n" + table(),
    "comment.csv": "# Insects\r\n\r\n" + table(end="\r\n"),
    "spaced quotes.csv": table(";", ' "{:.2f}"'.format),
    "no last newline.csv": table().strip(),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "a line of spaces.csv": table().replace("\n", "\n   \n", 3) + " \t\n",
    "aligned.data": table("  ", "{:9.2f}".format, before=" ", after=" ").replace(
        "bee, large", '"bee, large"'
    ),
    "a title with cells.csv": "Insects, 2024\nExported;today\n\n" + table(";"),
    "trailing minus.csv": table(number=lambda x: f"{abs(x):.2f}" + "-" * bool(x < 0)),
    "minus.csv": table(number=lambda x: f"{x:.2f}".replace("-", "−")),
    "pandas.csv": "".join(
        f"{i - 1 if i else ''},{r}\n" for i, r in enumerate(table().splitlines())
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_clean_data(name, tmp_path):
    dataset = read(tmp_path, FILES[name], name, label="Kind")
    assert (dataset.y_train == CLEAN.y_train).all() and (dataset.y_test == CLEAN.y_test).all()
    close([dataset.x_train, dataset.x_test], [CLEAN.x_train, CLEAN.x_test])


@pytest.mark.parametrize(
    ("cell", "value"), [("−1.5", -1.5), ("€5", 5), ("£7", 7), ("5\xa0%", 0.05)]
)
def test_valid_utf8_is_utf8_however_little_of_it_there_is(cell, value, tmp_path):
    dataset = read(tmp_path, f"a,y,split\n{cell},u,train\n{cell},v,train\n2,u,test\n")
    assert dataset.x_train.tolist() == [[value]] * 2


@pytest.mark.parametrize("delimiter", ";\t|")
def test_decimal_commas_need_no_header(delimiter, tmp_path):
    text = table(delimiter, lambda x: f"{x:.2f}".replace(".", ","), head=False)
    dataset = read(tmp_path, text.replace("bee, large", "bee"))
    close(dataset.x_train, CLEAN.x_train)


@pytest.mark.parametrize("note", ['5" nail', '"two\nlines\n, or three"', '"a ""b"", c"', "it's"])
def test_quotes_within_a_cell_lose_no_row(note, tmp_path):
    rows = "".join(f"{i / 2},{note},{i % 2}\n" for i in range(151))
    dataset = read(tmp_path, f"a,note,y\n{rows}")
    assert sorted([*dataset.x_train[:, 0], *dataset.x_test[:, 0]]) == [i / 2 for i in range(151)]


def test_parquet_gives_the_clean_data(tmp_path):
    kinds = pa.array(Y).dictionary_encode()
    columns = {"__index_level_0__": range(30), "pair": X.tolist(), "kind": kinds}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert data.read(tmp_path / "t.parquet").checksum() == CLEAN.checksum()
    with pytest.raises(ValueError, match="cut short or is no Parquet"):
        read(tmp_path, (tmp_path / "t.parquet").read_bytes()[:-20], "t.parquet")
    pq.write_table(pa.table({"a": [1.5, None, 2], "y": [0, 1, 1]}), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="row 2, column 'a': an empty cell is not a number"):
        data.read(tmp_path / "t.parquet")


def test_shards_of_parquet_keep_their_split_and_their_times(tmp_path):
    moments = pa.array([10**9, 10**9 + 1], pa.timestamp("s", "Asia/Tokyo"))
    for i, name in enumerate(["train-0-of-2", "train-1-of-2", "test-0-of-1"]):
        columns = {"a": [i, i], "at": moments, "on": [True, False], "label": [0, 1]}
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    dataset = data.read(tmp_path)
    assert dataset.x_train[:, 0].tolist() == [0, 0, 1, 1]
    assert dataset.x_test.tolist() == [[2, 10**9, 1], [2, 10**9 + 1, 0]]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S%z", "%d.%m.%Y", "%d/%m/%Y %H:%M:%S"),
        *("%m/%d/%y", "%m/%d/%Y %I:%M %p", "%d-%b-%Y", '"%B %d, %Y"'),
    ],
)
def test_dates_are_seconds(form, tmp_path):
    zone = datetime.timezone(datetime.timedelta(hours=2 if "%z" in form else 0))
    days = [datetime.datetime(2024, 2, 10 + i, 13 * ("%M" in form), tzinfo=zone) for i in range(6)]
    rows = (f"{day:{form}},{i % 2},{'train' if i else 'test'}\n" for i, day in enumerate(days))
    dataset = read(tmp_path, "day,y,split\n" + "".join(rows))
    assert dataset.x_train.ravel().tolist() == [day.timestamp() for day in days[1:]]


def test_without_a_header_no_row_is_lost(tmp_path):
    assert read(tmp_path, table(head=False), label="column3").checksum() == CLEAN.checksum()
    np.savetxt(tmp_path / "n.csv", np.c_[np.arange(30) % 3, X], delimiter=",")
    numbered = data.Dataset(X, np.arange(30) % 3).checksum()
    assert data.read(tmp_path / "n.csv", label="column1").checksum() == numbered
    counted = "0,1,2\n" + (tmp_path / "n.csv").read_text()
    assert read(tmp_path, counted, label=0).checksum() == numbered


def test_text_truth_values_identifiers_and_a_column_of_splits(tmp_path, caplog):
    def row(i):
        colour, truth = ["red", "green", "blue"][i % 3], ["TRUE", "false", "True"][i % 3]
        return f"{i},name {i},{colour},{truth},{['train', 'test', 'val'][i // 6]},{i % 2}.0\n"

    dataset = read(tmp_path, "user_id,name,colour,on,split,Label\n" + "".join(map(row, range(18))))
    for x in (dataset.x_train, dataset.x_test, dataset.x_validation):
        assert x.tolist() == [[0, 0, 1, 1], [0, 1, 0, 0], [1, 0, 0, 1]] * 2
    assert dataset.y_test.tolist() == [0, 1] * 3
    assert all(f"column '{name}'" in caplog.text for name in ("user_id", "name", "colour"))


def test_codes_stay_apart_and_a_row_of_totals_gets_a_warning(tmp_path, caplog):
    rows = "".join(f"{i},{label}\n" for i, label in enumerate(["01", "1", "1.0"] * 2))
    assert read(tmp_path, f"a,y\n{rows}").classes == ["01", "1", "1.0"]
    read(tmp_path, f"a,y\n{rows}15,Total\n")
    assert "'Total' has only one example" in caplog.text


def test_a_folder_of_tables_has_its_columns_matched_by_name(tmp_path, caplog):
    (tmp_path / "train.csv").write_text("a,b,y\n1,u,0\n2,v,1\n3,v,1\n4,u,0\n")
    (tmp_path / "test.csv").write_text("y,b,a\n1,v,5\n0,v,6\n")
    (tmp_path / "valid.csv").write_text("a,b\n1,u\n2,v\n")
    dataset = data.read(tmp_path)
    assert (dataset.x_test.tolist(), dataset.y_test.tolist()) == ([[5, 1], [6, 1]], [1, 0])
    assert "valid.csv has no column 'y'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,0\n2,1\n3,1\n", "label=COLUMN, one of: a, b"),
        ("y,class\n1,0\n2,1\n3,1\n", "does not say which column"),
        ("a,y\n1,0\n\n,1\n3,1\n", "row 4, column 'a': an empty cell is not a number"),
        ("a,y\n1,0\n#DIV/0!,1\n3,1\n", "row 3, column 'a': '#DIV/0!'"),
        ("a,y\n1,0\nNA,1\nNA,1\nNA,0\n", "row 3, column 'a': 'NA' is not a number"),
        ("a,y\n1,0\ninf,1\n3,1\n", "'inf' is not a number"),
        ("a,y\n1,0\n1e39,1\n3,1\n", "too large"),
        ("a,y\n1,0\n2,\n3,1\n", "row 3, column 'y': an empty cell is a missing label"),
        ("a;y\n1.234;0\n987;1\n3;1\n", "decimals or thousands"),
        ("a;y\n1.5;0\n2,5;1\n3;1\n", "decimal comma among points"),
        ("a,b,y\n1,2,0\n2,3,1\n3,4", "cut short"),
        ('a,y\n1,0\n2,1\n3,"1\n4,0\n', "row 4: a quote is never closed"),
        ("a,y\n1,u\n2,v\na,y\n3,v\n", "row 4, column 'a'"),
        ("a,a,y\n1,2,0\n2,3,1\n3,4,1", "two columns named 'a'"),
        ("a,y\n", "needs rows"),
        ("a:y\n1:0\n2:1\n3:1\n", "commas, semicolons, tabs or spaces"),
        ("a,b,y\n1,2,0\n1,2\n3,4,1\n5,6,1\n", "row 3 has 2 of 3 cells"),
        ("a,b,y\n1,2,0\n\n1,2,3,4\n3,4,1\n5,6,1\n", "row 4 has 4 of 3 cells"),
        ("1,0\n1,2,0\n3,4,1\n5,6,1\n", "row 1 has 2 of 3 cells"),
        ("a,y\n01/02/2024,0\n03/04/2024,1\n", "row 2, column 'a': '01/02/2024' may have the day"),
        ("\n", "is empty"),
        (b"PK\x03\x04\x00\x00\x81\x90", "Save it as CSV"),
        ("id,y\n1,0\n2,1\n3,1\n", "no column of inputs"),
    ],
)
def test_a_fault_or_an_ambiguity_is_named_with_its_place(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
