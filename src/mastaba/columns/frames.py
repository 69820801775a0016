"""Brings each kind of table that users pass to one of three: a DataFrame, a 2-D array or a CSR matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import check_array

from mastaba.engine.arrays import Array, canonical
from mastaba.errors import InputError


def records_of(table: Any) -> Any:
    """The rows of a list of dicts, or of one dict of single cells. None for any other table."""
    if isinstance(table, Mapping) and not sp.issparse(table):
        first = next(iter(table.values()), None)
        return None if hasattr(first, "__len__") and not isinstance(first, str) else [table]
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):
        return table
    return None


def as_table(table: Any) -> Any:
    """A DataFrame if the columns have names or types of their own, else an array of floats or objects."""
    if isinstance(table, np.ndarray) and table.ndim == 2 and table.size and table.dtype.char in "fd":
        return np.asarray(table)
    if records := records_of(table):
        table = pd.DataFrame(list(records))
    elif isinstance(table, Mapping) and not sp.issparse(table):
        table = pd.DataFrame(table)
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        table = table if isinstance(table, pd.DataFrame) else _from_arrow(table)
    if isinstance(table, pd.DataFrame):
        return _checked_frame(table)
    if isinstance(table, list | tuple):
        table = np.array(table, object)  # NumPy would turn the numbers beside a string into strings
    table = check_array(table, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    if sp.issparse(table):
        return canonical(table)
    return table.astype(float) if table.dtype.kind in "biuf" else table


def rows_of(table: Any, rows: Array) -> Any:
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def _from_arrow(table: Any) -> pd.DataFrame:
    import pyarrow as pa

    arrow = table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    return arrow.to_pandas(date_as_object=False)


def _checked_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if 0 in frame.shape:
        raise InputError(f"The table has {frame.shape[0]} rows and {frame.shape[1]} columns.")
    if not frame.columns.is_unique:
        raise InputError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame
