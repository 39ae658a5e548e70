"""Tables as spreadsheets and scripts really save them."""

import gzip

import numpy as np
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
    "pandas.csv": "".join(
        f"{i - 1 if i else ''},{r}\n" for i, r in enumerate(table().splitlines())
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_clean_data(name, tmp_path):
    dataset = read(tmp_path, FILES[name], name, label="Kind")
    assert (dataset.y_train == CLEAN.y_train).all() and (dataset.y_test == CLEAN.y_test).all()
    close([dataset.x_train, dataset.x_test], [CLEAN.x_train, CLEAN.x_test])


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
        ("a y\n1 0\n2 1\n3 1\n", "commas, semicolons or tabs"),
        ("\n", "is empty"),
        (b"PK\x03\x04\x00\x00\x81\x90", "Save it as CSV"),
        ("id,y\n1,0\n2,1\n3,1\n", "no column of inputs"),
    ],
)
def test_a_fault_or_an_ambiguity_is_named_with_its_place(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
