"""One table, saved in the ways that people save it, reads and predicts as the plain CSV does."""

import bz2
import gzip
import io
import lzma
import sys
import threading
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.datasets import dump_svmlight_file

from mastaba import InputError, load, read_table
from mastaba.columns.plan import MOST_COLUMNS
from mastaba.engine.threads import ahead
from mastaba.files.options import Options
from mastaba.files.reading import read_training_table
from mastaba.files.source import LONGEST_CELL, TableWarning
from mastaba.workflow.prediction import predict
from mastaba.workflow.training import train


def csv(table, **options):
    return table.to_csv(index=False, **options)


def saved(save, **options):
    buffer = io.BytesIO()
    save(buffer, **options)
    return buffer.getvalue()


def zipped(buffer, text):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", text)


def dollars(table):
    return table.assign(spend=table.spend.map("${:,.2f}".format))


FORMS = {
    "european": lambda t: csv(t, sep=";", decimal=",", date_format="%d.%m.%Y").encode("cp1252"),
    "american": lambda t: csv(dollars(t), date_format="%m/%d/%Y").encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "old mac": lambda t: csv(t, lineterminator="\r"),
    "pipes": lambda t: csv(t, sep="|", quoting=1),
    "colons": lambda t: csv(t, sep=":"),
    "aligned": lambda t: t.to_string(index=False),
    "spaces": lambda t: csv(t, quoting=1).replace(",", ", "),
    "title": lambda t: "Customers, March\n\n" + csv(t).replace("\n", "\n,,,,,,\n\n", 3),
    "sep line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "joined files": lambda t: csv(t[:90]) + "\ufeff" + csv(t[90:]),
    "reversed": lambda t: csv(t.iloc[:, ::-1]),
    "shouting": lambda t: csv(t).replace("Plus", "PLUS", 5).replace("yes", "Yes", 5),
    "decomposed": lambda t: csv(t).replace("á", "a\u0301", 30),
    "gzip": lambda t: gzip.compress(csv(t).encode()),
    "bzip2": lambda t: bz2.compress(csv(t).encode()),
    "xz": lambda t: lzma.compress(csv(t).encode()),
    "zstd": lambda t: pa.compress(csv(t).encode(), "zstd", asbytes=True),
    "zip": lambda t: saved(zipped, text=csv(t)),
    "parquet": lambda t: saved(t.to_parquet),
    "xlsx": lambda t: saved(t.to_excel, index=False, startrow=2, startcol=1),
    "json lines": lambda t: t.to_json(orient="records", lines=True, date_format="iso"),
    "json array": lambda t: t.to_json(orient="records", date_format="iso", indent=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_same_table(form, customers, write, model_path):
    path = write(FORMS[form](customers), "no-ending")
    table = read_training_table(path, "churned", Options())
    assert table.labels.tolist() == customers.churned.tolist()
    assert table.job.ids == ("customer_id",)
    assert table.features.to_dict("list") == customers.drop(columns=["customer_id", "churned"]).to_dict(
        "list"
    )
    model, predicted = load(model_path), predict(model_path, path)
    assert predicted.customer_id.tolist() == customers.customer_id.tolist()
    np.testing.assert_allclose(predicted.probability_yes, model.predict_proba(customers)[:, 1])


def test_standard_input_may_be_compressed(customers, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"](customers))))
    assert read_table("-").spend.tolist() == customers.spend.tolist()


def test_open_files_and_odd_dataframes_are_read():
    assert read_table(io.StringIO("a;b\né;1,5\n")).iloc[0].tolist() == ["é", 1.5]
    table = read_table(pd.DataFrame({"band": pd.cut([1, 9], [0, 5, 10]), "mixed": [1, "2"]}))
    assert table.to_dict("list") == {"band": ["(0, 5]", "(5, 10]"], "mixed": [1, 2]}


def test_giving_up_on_a_file_does_not_wait_for_the_block_ahead():
    released, finished = threading.Event(), []

    def blocks():
        yield "first"
        finished.append(released.wait(5))

    reader = ahead(blocks(), threads=2)
    assert next(reader) == "first"
    reader.close()
    assert not finished
    released.set()


def test_a_blank_line_in_one_column_is_counted(write):
    with pytest.warns(TableWarning, match="1 empty row"):
        assert read_table(write("a\n1\n\n2\n")).a.tolist() == [1, 2]


def test_json_records_may_differ_and_nest(write):
    table = read_table(write('{"a": 1, "b": {"c": true}}\n{"d": "x", "a": null, "b": {"c": false}}\n'))
    assert table.astype(object).fillna("gap").to_dict("list") == {
        "a": [1, "gap"],
        "b.c": ["True", "False"],
        "d": ["gap", "x"],
    }


def test_an_accent_far_down_settles_the_encoding(write):
    path = write(("a,b\n" + "plain,1\n" * 30_000 + "café,2\n").encode("cp1252"))
    assert read_table(path).a.iloc[-1] == "café"


def test_encoding_and_separator_can_be_named(write):
    path = write("市@n\n東京@1\n大阪@2\n".encode("shift_jis"))
    assert read_table(path, encoding="shift_jis", separator="@")["市"].tolist() == ["東京", "大阪"]


@pytest.mark.parametrize("header", [None, False])
def test_columns_without_a_header_are_numbered_from_one(header, customers, write):
    table = read_table(write(csv(customers, header=False)), header=header)
    assert list(table) == list("1234567")
    assert table["6"].tolist() == customers.spend.tolist()


def test_a_model_of_numbered_columns_predicts_rows_without_the_target(customers, write):
    table = customers[["plan", "churned", "months", "spend"]]
    model = train(write(csv(table, header=False)), "2", method="pfw").model
    without = predict(model, write(csv(table.drop(columns="churned"), header=False), "new.csv"))
    pd.testing.assert_frame_equal(without, predict(model, "table.csv"))


def test_the_sheet_is_found_or_named(customers, write):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"remark": ["Read me"]}).to_excel(book, sheet_name="Notes", index=False)
        customers.to_excel(book, sheet_name="Data", index=False)
    with pytest.warns(TableWarning, match="Read the sheet 'Data'.*'Notes'"):
        assert len(read_table("book.xlsx")) == len(customers)
    assert (
        list(read_table("book.xlsx", sheet="notes")) == list(read_table("book.xlsx", sheet="1")) == ["remark"]
    )
    with pytest.raises(InputError, match=r"no sheet 'Other'.*'Notes', 'Data'"):
        read_table("book.xlsx", sheet="Other")


def test_merged_cells_fill_their_rows_and_jottings_are_left_out(write):
    book = openpyxl.Workbook()
    for row in [[], ["group", "x", "y"], *(["uv"[at // 10], at / 2, "ab"[at % 2]] for at in range(20))]:
        book.active.append([None, *row])
    for cells in ("B3:B12", "B13:B22"):
        book.active.merge_cells(cells)
    book.active["E9"] = "ask Finance"
    table = read_training_table(write(saved(book.save)), "y", Options())
    assert table.features.group.tolist() == ["u"] * 10 + ["v"] * 10
    assert list(table.features) == ["group", "x"]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_is_padded_to_the_width_of_the_model(zero_based, write):
    random = np.random.default_rng(0)
    X = (random.normal(size=(60, 4)) * (random.random((60, 4)) < 0.7)).round(3)
    dump_svmlight_file(X, np.where(X[:, 1] > 0, 1, -1), "train", zero_based=zero_based)
    training = train("train", method="pfw")
    np.testing.assert_allclose(training.table.features.toarray(), X)
    X[:, [0, 3]] = 0
    dump_svmlight_file(X, np.ones(60), "test", zero_based=zero_based)
    np.testing.assert_allclose(predict(training.model, "test").iloc[:, 1:], training.model.predict_proba(X))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "The file is empty"),
        ("a,b\n", "has no rows"),
        ("a,b\n1,2\n\n3\n4,5\n", "line 4: The row has 1 cell and the table 2 columns: '3'"),
        ('a,b\n"x\ny",2\n3,4,5\n6,7\n8,9\n', "line 4: The row has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n', "line 3: A quotation mark is not closed"),
        ("a,b\n1,é\n".encode() + b"2,x\n" * 40_000 + b"3,\xe9\n", "line 40003: It is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding utf-16-le"),
        (gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "cannot be unpacked"),
        (b"PAR1 and no more", "damaged Parquet"),
        ('{"a": 1}\n{"a": \n', "line 2: It is not valid JSON"),
        ("1 1:2\n-1 2:x\n", "line 2: '2:x' is not index:number"),
        ("1 1:2\n-1 2:1 2:3\n", "line 2: The index 2 occurs twice"),
        (f"1 {MOST_COLUMNS + 1}:2\n", "the limit is 20,000"),
        (("1," * MOST_COLUMNS + "1\n") * 3, "20,001 columns, and the limit is 20,000"),
        (
            "a,b\n" + "1,x\n" * 200 + f"2,{'x' * (LONGEST_CELL + 1)}\n",
            "line 202: .* limit of 1,000,000 bytes",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_names_the_cause_and_the_place(content, message, write):
    with pytest.raises(InputError, match=message):
        read_table(write(content))


def test_skipped_rows_are_counted(write):
    with pytest.warns(TableWarning) as notes:
        table = read_table(write("Sales\na,b\n1,x\n,\n2,y\na,b\n3,z\n"))
    assert table.a.tolist() == [1, 2, 3]
    for words in ("1 line above the table", "1 empty row", "1 repeat of the header"):
        assert any(words in str(note.message) for note in notes)
