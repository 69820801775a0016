"""Whatever the bytes, the reader answers with a result or an InputError.

FUZZ=100 runs a hundred times as many cases.
"""

import csv
import gzip
import io
import os
import random
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastaba import InputError, load, read_table
from mastaba.files.options import Options
from mastaba.files.reading import read_training_table
from mastaba.workflow.evaluation import evaluate
from mastaba.workflow.prediction import predict

ROUNDS = int(os.environ.get("FUZZ", "1"))
WORDS = """0 1 -1 +1 007 1.5 1,5 1,234 1.234 1e400 1e-400 -inf nan NA None ? - 5% $5 (5) 5- 4+ . , ; | : # é
2023-01-05 03/04/2023 13/01/23 0000-00-00 9999-12-31 31.02.2023 12:30 1:2 true no Total =1
東 ٣ ² { [ ] " "" \0 \ufeff"""
CELLS = [*WORDS.split(), "", " ", "\n", "\r", "\t", "9" * 30, "5 kg", "1 Jan 2023 25:61", "5 \\E"]
OPTIONS = [
    *[{}] * 8,
    *({"header": header} for header in (True, False)),
    *({"separator": sign} for sign in " ;"),
    {"decimal": ","},
    {"date_order": "ymd"},
    {"missing": ["1", "no"]},
    {"encoding": "utf-16"},
    {"keep_case": True},
    {"ids": "plan"},
]


def _containers(table):
    parquet, book = io.BytesIO(), io.BytesIO()
    table.to_parquet(parquet, compression=None)
    table.to_excel(book, index=False)
    return {
        "csv": table.to_csv(index=False).encode(),
        "european": table.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", quoting=1).encode("cp1252"),
        "utf-16": table.to_csv(sep="\t").encode("utf-16"),
        "gzip": gzip.compress(table.to_csv().encode(), mtime=0),
        "json": table.to_json(orient="records", lines=True, date_format="iso").encode(),
        "libsvm": b"+1 1:0.5 3:2\n-1 2:1e3 # remark\n" * 5,
        "parquet": parquet.getvalue(),
        "xlsx": book.getvalue(),
    }


def _damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.randrange(len(content) + 1)
        new = chance.choice([b"", chance.randbytes(1), chance.choice(CELLS).encode(), content[at : at + 40]])
        content[at : at + chance.choice([0, 1, len(new), len(new), 20, 10**6 * (chance.random() < 0.2)])] = (
            new
        )
    return bytes(content)


def _damaged_inside(archive, chance):
    """A checksum would stop any damage to the archive itself."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, _damaged(source.read(name), chance) if "sheet1" in name else source.read(name)
            )
    return copy.getvalue()


def _answers(path, model, options):
    """How many ways into the reader gave a result."""
    results = 0
    for read in (
        lambda: read_table(path, **options),
        lambda: read_training_table(path, "churned", Options(**options)),
        lambda: predict(model, path, "out.csv", **options),
        lambda: evaluate(model, path, **options).as_dict(),
    ):
        with suppress(InputError):
            read()
            results += 1
    return results


@pytest.mark.parametrize("form", ["csv", "european", "utf-16", "gzip", "json", "libsvm", "parquet", "xlsx"])
def test_damaged_files(form, customers, write, model_path):
    chance, content, model = random.Random(form), _containers(customers[:14])[form], load(model_path)
    assert _answers(write(content), model, {}) >= 2
    for _ in range(8 * ROUNDS):
        damage = _damaged_inside if form == "xlsx" and chance.random() < 0.7 else _damaged
        _answers(write(damage(content, chance)), model, chance.choice(OPTIONS))


def test_tables_of_awkward_cells(customers, write, model_path):
    chance, model, results = random.Random(0), load(model_path), 0
    for _ in range(40 * ROUNDS):
        table = customers[: chance.choice([1, 2, 5, 30])].astype(str)
        for name in chance.sample(list(table), chance.choice([1, 1, 2, 7])):
            cells, share = chance.sample(CELLS, chance.choice([1, 2, 5])), chance.choice([0.1, 1])
            table[name] = [chance.choice(cells) if chance.random() < share else cell for cell in table[name]]
        text = io.StringIO()
        lines = [list(table)] * (chance.random() < 0.9) + table.to_numpy().tolist()
        csv.writer(text, delimiter=chance.choice(",,;\t|")).writerows(lines)
        results += _answers(write(text.getvalue()), model, chance.choice(OPTIONS))
    assert results > 40 * ROUNDS


@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=30),
    style=st.sampled_from([",.", ".,", " ,", "\xa0,", "'.", "_."]),
    money=st.sampled_from(["{}", "${}", "{} €", "EUR {}", "{}%"]),
    negative=st.sampled_from(["-{}", "−{}", "({})"]),
    separator=st.sampled_from(",;\t|"),
)
def test_any_spelling_of_a_number_reads_back(tmp_path_factory, cents, style, money, negative, separator):
    def spelt(amount):
        digits = f"{abs(amount) / 100:,.2f}".translate(str.maketrans(",.", style)).replace("_", "")
        return (negative if amount < 0 else "{}").format(money.format(digits))

    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame({"name": "a", "amount": map(spelt, cents)}).to_csv(path, sep=separator, index=False)
    np.testing.assert_array_equal(read_table(path).amount, np.array(cents) / 100)


@given(
    days=st.lists(st.integers(-7000, 29000), max_size=20),
    form=st.sampled_from(
        ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%a, %B %d, %Y", "%d%b%Y"]
    ),
    clock=st.sampled_from(["", " %H:%M", " %I:%M:%S %p"]),
)
def test_any_spelling_of_a_date_reads_back(tmp_path_factory, days, form, clock):
    stamps = pd.to_datetime([24, *days], unit="D") + pd.Timedelta(
        minutes=(17 * sum(days)) % 1440 * bool(clock)
    )
    path = tmp_path_factory.getbasetemp() / "dates.csv"
    pd.DataFrame({"name": "a", "day": stamps.strftime(form + clock)}).to_csv(path, index=False)
    assert read_table(path).day.tolist() == stamps.tolist()


@given(
    texts=st.lists(st.text('ab,;"\n\t| é', min_size=1, max_size=6), min_size=2, max_size=12),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_in_an_id_reads_back(tmp_path_factory, texts, separator, ending):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    table = pd.DataFrame({"key": [f"x{text}x" for text in texts], "size": 0.5, "kind": "k"})
    table.to_csv(path, sep=separator, index=False, lineterminator=ending)
    assert read_table(path, ids="key").key.tolist() == table.key.tolist()
