"""What a column is taken to hold, and how its cells are spelt."""

import numpy as np
import pandas as pd
import pytest

from mastaba import InputError, read_table
from mastaba.files.options import Options
from mastaba.files.reading import read_training_table
from mastaba.files.source import TableWarning
from mastaba.workflow.prediction import predict
from mastaba.workflow.training import train

MEASURED = [f"{at * 1.37:.2f}" for at in range(40)]


@pytest.fixture
def column(write):
    """Writes the cells beside another column and a target."""

    def column(cells, name="x", separator=",", path="table.csv"):
        table = pd.DataFrame({name: cells, "other": np.arange(len(cells)) % 3})
        return write(table.assign(y=np.arange(len(cells)) % 2).to_csv(sep=separator, index=False), path)

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "5,678.5"], [1234, 5678.5]),
        (["1,234", "5,5"], [1.234, 5.5]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["$1,234", "$12,500"], [1234, 12500]),
        (["12,34,567", "1,000.5"], [1234567, 1000.5]),
        ([" $-   ", " $(4.50)", "-$5.00", "$-3"], [0, -4.5, -5, -3]),
        (["12.5%", "7 %", "0"], [12.5, 7, 0]),
        (["5-", "−2", "+3", "1e3", ".5"], [-5, -2, 3, 1000, 0.5]),
        (["1", "NA", "n/a", "?", "-", "NULL", "None", "#DIV/0!", ""], [1, *[np.nan] * 8]),
        ([f"{at}.5 kg" for at in range(20)], np.arange(20) + 0.5),
        (["500", *(f"1.{at}0" for at in range(10, 30))], [500, *range(1100, 1300, 10)]),
        (["0", "1", "7"] * 99, [0, 1, 7] * 99),
        (["1", "", "12"] * 99, [1, np.nan, 12] * 99),
        (["1", "?", "0"] * 99, [1, np.nan, 0] * 99),
        (["4", "05", "6"], [4, 5, 6]),
    ],
)
def test_numbers(cells, values, column):
    np.testing.assert_array_equal(read_table(column(cells)).x, values)


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["03/04/2023", "25/04/2023"], "2023-04-03"),
        (["3/4/23", "4/25/23"], "2023-03-04"),
        (["03.04.2023", "05.06.2023"], "2023-04-03"),
        (["20230304", "", "19991231"], "2023-03-04"),
        (["March 4th, 2023", "0000-00-00"], "2023-03-04"),
        (["2023-03-04T10:00:00+02:00", "2023-03-05"], "2023-03-04 08:00"),
    ],
)
def test_dates(cells, first, column):
    assert read_table(column(cells)).x[0] == pd.Timestamp(first)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", ["1", "2", "3", "4+"] * 10, "category"),
        ("x", [*map(str, range(19)), "19+"] * 2, "category"),
        ("x", ["02139", "10001"] * 20, "category"),
        ("x", ["1.2.3", "1.10.2"] * 20, "category"),
        ("x", ["TRUE", "false"] * 20, "category"),
        ("zip", [str(10_000 + 7 * at) for at in range(40)], "category"),
        ("store_id", ["1", "2", "3", "4"] * 10, "category"),
        ("order date", ["45322", "45400.5"] * 20, "date"),
        ("salary", ["45322", "45400"] * 20, "number"),
        ("x", ["20230304", "20231304"] * 20, "number"),
        ("x", ["7"] * 40, "constant"),
        ("x", ["NA"] * 40, "empty"),
        ("x", ["7", ""] * 20, "number"),
        ("amount_paid", [str(7**at % 99_991) for at in range(40)], "number"),
        ("x", [str(at * 7 % 40) for at in range(40)], "ID"),
        ("CustomerNumber", [str(1000 + 7 * at) for at in range(40)], "ID"),
        ("x", [f"user{at}@example.org" for at in range(40)], "ID"),
    ],
)
def test_kinds(name, cells, kind, column):
    assert read_training_table(column(cells, name), "y", Options()).kinds[name] == kind


def test_options_overrule_the_kinds(customers, write):
    options = Options(ids="area", drop="joined", keep="customer_id", category="months")
    kinds = read_training_table(write(customers), "churned", options).kinds
    assert list(kinds.values()) == ["category", "dropped", "category", "ID", "category", "number", "target"]


def test_a_stray_word_is_an_error_until_an_option_settles_it(column):
    path = column([*MEASURED[:5], "twelve", *MEASURED[6:]])
    with pytest.raises(
        InputError, match=r"line 7: Column 'x' .* 'twelve'.*--missing 'twelve'.*--category 'x'"
    ):
        read_table(path)
    assert read_table(path, missing="twelve").x.isna().tolist() == [at == 5 for at in range(40)]
    assert read_table(path, category="x").x[5] == "twelve"


@pytest.mark.parametrize(
    ("cells", "option", "answer", "first"),
    [
        (["1,234", "5,678"], "decimal", ",", 1.234),
        (["1,234", "5,678"], "decimal", ".", 1234),
        (["03/04/2023", "05/06/2023"], "date_order", "mdy", pd.Timestamp("2023-03-04")),
    ],
)
def test_doubt_is_an_error_that_names_the_option(cells, option, answer, first, column):
    with pytest.raises(InputError, match=f"line 2: '{cells[0]}'.*--{option.replace('_', '-')}"):
        read_table(column(cells))
    assert read_table(column(cells), **{option: answer}).x[0] == first


def test_another_column_settles_doubt_in_text_but_not_in_json(write):
    assert read_table(write("a;b\n1.234;2,5\n")).a[0] == 1234
    assert read_table(write('{"a": 1.234, "b": "2,5"}\n')).a[0] == 1.234


def test_doubt_falls_back_on_the_training_file_if_the_separator_matches(customers, write):
    path = write(customers.to_csv(sep=";", decimal=",", date_format="%d/%m/%Y", index=False))
    model = train(path, "churned", method="pfw").model
    row = customers[:1].assign(joined=pd.Timestamp("2023-04-03"), spend=1.234)
    spelt = row.assign(joined="03/04/2023", spend="1,234")
    with pytest.warns(TableWarning, match="as at training") as notes:
        predicted = predict(model, write(spelt.to_csv(sep=";", index=False)))
    assert len(notes) == 2
    assert predicted.probability_yes[0] == pytest.approx(model.predict_proba(row)[0, 1])
    with pytest.raises(InputError, match="--date-order"):
        predict(model, write(spelt))


def test_dates_may_turn_into_numbers_between_files(customers, model_path):
    serials = (customers.joined - pd.Timestamp("1899-12-30")).dt.days
    for cells in serials, customers.joined.dt.strftime("%Y%m%d"):
        predicted = predict(model_path, customers.assign(joined=cells))
        pd.testing.assert_frame_equal(predicted, predict(model_path, customers))


def test_per_cent_and_fractions_are_one_scale(customers, write):
    table = customers.assign(months=customers.months / 100)
    model = train(table, "churned", method="pfw").model
    with pytest.warns(TableWarning, match="% in 'months'"):
        predicted = predict(model, write(table.assign(months=table.months.map("{:.0%}".format))))
    np.testing.assert_allclose(predicted.probability_yes, model.predict_proba(table)[:, 1])


@pytest.mark.parametrize(
    ("cells", "options", "levels"),
    [
        (["Plus"] * 9 + ["PLUS", " plus "], {}, ["Plus"]),
        (["Plus"] * 9 + ["PLUS"], {"keep_case": True}, ["PLUS", "Plus"]),
        (["Polish", "polish"] * 5, {}, ["Polish", "polish"]),
        (["AA"] * 9 + ["Aa", "m", "M", "M", "M"], {}, ["AA", "Aa", "M", "m"]),
        (["New York", "New\xa0 York"] * 5, {}, ["New York"]),
        (["EU", "NA", "SA"], {}, ["EU", "NA", "SA"]),
        (["None", "Low", "NA"], {}, ["Low", "None"]),
    ],
)
def test_words(cells, options, levels, column):
    assert read_table(column(cells), **options).x.cat.categories.tolist() == levels


def test_a_merge_is_reported_and_a_dataframe_has_none(column):
    cells = ["Plus"] * 9 + ["PLUS"]
    with pytest.warns(TableWarning, match=r"merged 'PLUS' into 'Plus'\. --keep-case"):
        read_table(column(cells))
    assert read_table(pd.DataFrame({"x": cells})).x.tolist() == cells


@pytest.mark.parametrize(
    "labels", [["007", "None"], ["NA", "1.50"], ["+1", "-1"], ["A", "a"], ["TRUE", "FALSE"]]
)
def test_labels_keep_their_spelling(labels, column):
    assert read_training_table(column(labels * 10), "x", Options()).labels.tolist() == labels * 10


def test_rows_without_a_label_are_counted_and_skipped(column):
    with pytest.warns(TableWarning, match="Skipped 2 rows with no label, the first at line 4"):
        table = read_training_table(column(["a", "b", "", " ", "a", "b"]), "x", Options())
    assert (table.unlabelled, table.labels.tolist()) == (2, list("abab"))


def test_the_sum_of_the_labels_is_no_class(write):
    path = write("town,x,y\n" + "Ely,2.5,0\nRye,1.5,1\n" * 9 + "Total,36,9\n")
    with pytest.warns(TableWarning, match="'Total', holds totals"):
        assert set(read_training_table(path, "y", Options()).labels) == {0, 1}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (MEASURED, "looks like a measurement"),
        (list(range(18, 70)) * 9, "looks like a measurement"),
        ([f"c{at}" for at in range(40)], "looks like an ID"),
        ([f"c{at}" for at in range(1001)] * 3, "The limit is 1,000 classes"),
        ([f"c{at}" for at in range(10_001)], "10,001 distinct values.*The limit is 1,000"),
        (["a"] * 9, "needs two or more"),
        ([""] * 9, "empty in every row"),
    ],
    ids=range(7),
)
def test_a_target_that_is_no_set_of_classes(cells, message, column):
    with pytest.raises(InputError, match=message):
        read_training_table(column(cells), "x", Options())


def test_many_numbered_classes_are_classes(column):
    for cells, options in ([*range(26)] * 9 + [26], Options()), (MEASURED * 2, Options(category="x")):
        assert len(set(read_training_table(column(cells), "x", options).labels)) == len(set(cells))
