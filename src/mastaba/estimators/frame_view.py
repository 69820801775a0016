"""A DataFrame of plain numbers as a matrix, without gathering its columns into a copy."""

from typing import Any

import numpy as np
import pandas as pd

from mastaba.engine.arrays import Array, Matrix
from mastaba.stages.profiles import BLOCK_CELLS

_MOST_COLUMNS = 2048  # past this a block has too few rows to pay for a slice of every column


class ColumnViews:
    """Columns that lie apart in memory. Picking rows gives another; NumPy can turn one into an array."""

    def __init__(self, columns: list[Array]) -> None:
        self.columns, self.shape = columns, (len(columns[0]), len(columns))

    def __getitem__(self, rows: slice | Array) -> "ColumnViews":
        return ColumnViews([column[rows] for column in self.columns])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.columns, dtype or float).T


def matrix_of(frame: pd.DataFrame) -> Matrix:
    """Every column must have a NumPy type of number."""
    if frame.size <= BLOCK_CELLS:
        return frame.to_numpy(float)
    if np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:, 0].to_numpy()):  # it is one array already
        return frame.to_numpy()
    if frame.shape[1] > _MOST_COLUMNS:
        return frame.to_numpy(float)
    return ColumnViews([cells.to_numpy() for _, cells in frame.items()])
