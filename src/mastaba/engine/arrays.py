"""The matrix types that every layer passes around."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D Array, or a SciPy CSR matrix


def dense(matrix: Matrix, dtype: Any = np.float64) -> Array:
    """The one layout that compiled code takes, so that each function compiles once. Copies only if needed."""
    array = np.ascontiguousarray(matrix.toarray() if sp.issparse(matrix) else matrix, dtype)
    return array if array.flags.writeable else array.copy()


def canonical(matrix: Any, dtype: Any = np.float64) -> Matrix:
    """A sparse matrix as our own CSR copy, sorted and without repeats."""
    copy = sp.csr_matrix(matrix.tocsr(), dtype=dtype, copy=True)
    copy.sum_duplicates()
    return copy


def stored(matrix: Any) -> tuple[Array, Array, Array]:
    """A CSR or CSC matrix as compiled code takes it: its cells, their indices, and where each line starts."""
    return dense(matrix.data), dense(matrix.indices, np.int64), dense(matrix.indptr, np.int64)
