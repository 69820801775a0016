"""What one column holds, and each of its cells as a number."""

import datetime as dt
import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from mastaba.engine.arrays import Array
from mastaba.errors import InputError

NUMBER, CATEGORY, DATE = KINDS = ("number", "category", "date")
MOST_LEVELS = 10_000  # rarer values share one code, so that memory does not grow with them
_FEW_LEVELS = 256  # past this many values, one that occurs once is an ID and is not kept
_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64(0, "s")
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "timedelta", "empty"}


@dataclass(frozen=True)
class Column:
    """A number stays itself, a date counts days from 1970, and a gap is NaN.

    A category is its index in `levels`, commonest first. Any other value is `len(levels)`.
    """

    name: str
    kind: str = NUMBER
    levels: tuple[str, ...] = ()

    @classmethod
    def learn(cls, name: str, cells: pd.Series) -> "Column":
        kind = _kind_of(cells)
        if kind != CATEGORY:
            return cls(name, kind)
        codes, distinct = _factorize(cells)
        counts: dict[str, int] = {}
        for cell, count in zip(distinct, np.bincount(codes[codes >= 0]).tolist(), strict=True):
            level = level_of(cell)
            counts[level] = counts.get(level, 0) + count
        least = 1 if len(counts) <= _FEW_LEVELS else 2
        kept = sorted((-count, level) for level, count in counts.items() if count >= least)
        return cls(name, kind, tuple(level for _, level in kept[:MOST_LEVELS]))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_of_numbers(self) -> dict[str, int]:
        """Other readers turn the postcode 02139 into the number 2139."""
        digits = {level: code for level, code in reversed(self._codes.items()) if level.isdigit()}
        return {level.lstrip("0") or "0": code for level, code in digits.items()} | self._codes

    def value(self, cell: Any, row: int) -> float:
        """One cell as a number. `row` only places an error."""
        if cell is None or cell is pd.NA or cell is pd.NaT or (np.isscalar(cell) and cell != cell):
            return math.nan
        if self.kind == CATEGORY:
            codes = self._codes if isinstance(cell, str) else self._codes_of_numbers
            return codes.get(level_of(cell), len(self.levels))
        try:
            if self.kind == DATE:
                return _days(cell)
            return (
                pd.Timedelta(cell) / _DAY if isinstance(cell, dt.timedelta | np.timedelta64) else float(cell)
            )
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"Column {self.name!r} held {self.kind}s at training, but row {row} has {cell!r:.80}."
            ) from None

    def values(self, cells: pd.Series) -> Array:
        """Every cell as a number."""
        storage = cells.dtype.kind
        if self.kind == NUMBER and storage in "biuf":
            return cells.to_numpy(float, na_value=np.nan)
        if self.kind == DATE and storage == "M":
            return (pd.to_datetime(cells, utc=True).dt.tz_localize(None).to_numpy() - _EPOCH) / _DAY
        codes, distinct = _factorize(cells)
        first_rows = np.zeros(len(distinct) + 1, int)
        first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
        return np.array([*map(self.value, distinct, first_rows.tolist()), math.nan])[codes]


def level_of(cell: Any) -> str:
    """The name of a category. 7 and 7.0 are one, since a gap turns a column of integers into floats."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)


def factorize(cells: Any) -> tuple[Array, Any]:
    """`pd.factorize`. Without the added gap, pandas 2 would compare text only up to a NUL."""
    if cells.dtype != object:
        return pd.factorize(cells)
    codes, distinct = pd.factorize(np.append(cells, np.array([None])))
    return codes[:-1], distinct


def _factorize(cells: pd.Series) -> tuple[Array, list[Any]]:
    try:
        codes, distinct = factorize(cells)
    except (TypeError, NotImplementedError):  # lists and dicts in cells
        codes, distinct = factorize(cells.map(str, na_action="ignore"))
    return codes, distinct.tolist()


def _kind_of(cells: pd.Series) -> str:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return CATEGORY
    if cells.dtype.kind == "c":
        raise InputError(f"Column {cells.name!r} is complex. Complex data not supported.")
    if cells.dtype.kind in "biufmM":
        return DATE if cells.dtype.kind == "M" else NUMBER
    found = infer_dtype(cells)
    if found.startswith("mixed"):  # None beside NaT or NaN, or True beside 2
        cells = cells.dropna()
        found = "floating" if all(isinstance(c, Real | Decimal) for c in cells) else infer_dtype(cells)
    return NUMBER if found in _NUMERIC else DATE if found.startswith("date") else CATEGORY


def _days(cell: Any) -> float:
    if isinstance(cell, str):
        cell = dt.datetime.fromisoformat(cell)  # any other spelling could be read two ways
    if not isinstance(cell, dt.date | np.datetime64):
        raise TypeError
    return float((pd.Timestamp(cell).to_datetime64() - _EPOCH) / _DAY)
