"""The column plan gives each cell one number, whichever way the table arrives."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

from mastaba import InputError
from mastaba.columns.labels import encode_labels
from mastaba.columns.plan import ColumnPlan

FRAME = pd.DataFrame(
    {
        "size": [1.5, None, 3],
        "postcode": ["02139", "10115", "10115"],
        "member": pd.array([True, None, False]),
        "day": pd.to_datetime(["1970-01-03", None, "1971-01-01"]),
    }
)
PLAN, VALUES = ColumnPlan.learn(FRAME)


def test_kinds_and_values():
    assert [column.kind for column in PLAN.columns] == ["number", "category", "number", "date"]
    np.testing.assert_equal(VALUES, [[1.5, 1, 1, 2], [np.nan, 0, np.nan, np.nan], [3, 0, 0, 365]])


@pytest.mark.parametrize("table", [FRAME.to_dict("records"), FRAME.iloc[:, ::-1].assign(extra=1)])
def test_columns_are_matched_by_name(table):
    np.testing.assert_equal(PLAN.values(table), VALUES)


@pytest.mark.parametrize(("postcode", "code"), [(2139, 1), (10115.0, 0), ("2139", 2), ("new", 2)])
def test_a_code_that_another_reader_made_a_number_is_still_known(postcode, code):
    row = {"size": 1, "postcode": postcode, "member": True, "day": dt.date(1970, 1, 2)}
    assert PLAN.values(row).tolist() == PLAN.values(pd.DataFrame([row])).tolist() == [[1, code, 1, 1]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.drop(columns="day"), "no column 'day'"),
        (FRAME.assign(size=["1", "2", "big"]), "'size' held numbers.*row 2 has 'big'"),
        (FRAME.assign(day="03/04/2023"), "'day' held dates.*row 0"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(table, message):
    with pytest.raises(InputError, match=message):
        PLAN.values(table)


def test_values_that_occur_once_among_many_are_not_kept():
    plan, _ = ColumnPlan.learn(pd.DataFrame({"id": [*map(str, range(100_000)), "7"]}))
    assert plan.columns[0].levels == ("7",)


def test_text_that_differs_only_after_a_nul_stays_apart():
    words = np.array(["a\0b", "a\0c", "a", "a\0b"], object)
    assert encode_labels(words, 4)[1].tolist() == [1, 2, 0, 1]
    assert ColumnPlan.learn(pd.DataFrame({"word": words}, dtype=object))[1].ravel().tolist() == [0, 2, 1, 0]
