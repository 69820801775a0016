"""The column plan: decided once, at training, it turns any table into one matrix of values."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mastaba.columns.cells import KINDS, NUMBER, Column
from mastaba.columns.frames import as_table, records_of
from mastaba.engine.arrays import Matrix
from mastaba.errors import InputError
from mastaba.phrases import listed

MOST_COLUMNS = 20_000
LARGEST_TRAINING_VALUE = 1e150  # its square must still be a number
_FEW_RECORDS = 32  # building a DataFrame costs more than reading this many rows cell by cell


@dataclass(frozen=True)
class ColumnPlan:
    """With `named`, columns are matched by name and extra ones are ignored. Otherwise by position."""

    columns: tuple[Column, ...]
    named: bool

    @classmethod
    def learn(cls, table: Any) -> tuple["ColumnPlan", Matrix]:
        """The plan of a training table, and the table's values."""
        table = as_table(table)
        width = table.shape[1]
        if width > MOST_COLUMNS:
            raise InputError(
                f"The table has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
                "SVC takes sparse matrices of any width."
            )
        named = isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex)
        names = [str(name) for name in table.columns] if named else [f"x{index}" for index in range(width)]
        if len(set(names)) < width:
            raise InputError("Two columns have names that are the same as text.")
        if _all_numbers(table):
            columns = tuple(map(Column, names))
        else:
            table = pd.DataFrame(table)
            columns = tuple(map(Column.learn, names, (cells for _, cells in table.items())))
        plan = cls(columns, named)
        return plan, plan.values(table, largest=LARGEST_TRAINING_VALUE)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == NUMBER for column in self.columns)

    def values(self, table: Any, largest: float = math.inf, owner: str = "the model") -> Matrix:
        """One float per cell, as `Column` defines them. Float arrays are not copied; sparse ones stay so."""
        records = records_of(table) if self.named else None
        if records and len(records) <= _FEW_RECORDS and all(name in records[0] for name in self.names):
            rows = enumerate(records)
            matrix = np.array(
                [[c.value(row.get(c.name), at) for c in self.columns] for at, row in rows], float
            )
        else:
            matrix = self._matrix(self._matched(as_table(table), owner))
        refuse_beyond(largest, matrix, self.names)
        return matrix

    def require_names(self, present: Container[str]) -> None:
        if missing := [name for name in self.names if name not in present]:
            raise InputError(f"The table has no column {listed(missing, show=repr)}.")

    def check(self) -> None:
        if not self.columns or any(column.kind not in KINDS for column in self.columns):
            raise ValueError("a column has an unknown kind")

    def _matched(self, table: Any, owner: str) -> Any:
        if self.named and isinstance(table, pd.DataFrame):
            places = {str(name): place for place, name in enumerate(table.columns.tolist())}
            if list(places) == self.names:
                return table
            self.require_names(places)
            return table.iloc[:, [places[name] for name in self.names]]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return table

    def _matrix(self, table: Any) -> Matrix:
        if self.all_numbers and _all_numbers(table):
            return table.to_numpy(float, na_value=np.nan) if isinstance(table, pd.DataFrame) else table
        frame = pd.DataFrame(table.toarray() if sp.issparse(table) else table)
        matrix = np.empty(frame.shape, order="F")
        for place, (column, (_, cells)) in enumerate(zip(self.columns, frame.items(), strict=True)):
            matrix[:, place] = column.values(cells)
        return matrix


def refuse_beyond(largest: float, matrix: Matrix, names: Sequence[str]) -> None:
    cells = matrix.data if sp.issparse(matrix) else matrix
    if not cells.size:
        return
    extreme = max(float(np.fmax.reduce(cells, None)), -float(np.fmin.reduce(cells, None)))
    if extreme >= largest:
        row, place = (index[0] for index in (abs(matrix) == extreme).nonzero())
        raise InputError(
            f"Column {names[place]!r} has {matrix[row, place]} in row {row}, which is too large "
            "to use. Correct it, or make it a gap."
        )


def _all_numbers(table: Any) -> bool:
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else [table.dtype]
    return all(dtype.kind in "biuf" for dtype in dtypes)
