"""Rows laid out for the tiles, and kernel values between two sets of them."""

import threading
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mastaba.engine import tiles
from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled
from mastaba.engine.lanes import BYTES, CACHE_LINE, padded
from mastaba.engine.threads import checkpoint, spans, thread_map

KINDS = ("linear", "poly", "sigmoid", "rbf", "exponential", "manhattan")  # in the order that `tiles` has
BY_DISTANCE = KINDS[tiles.RBF :]

# Costs are counted in dense multiply-adds, as measured.
_SPARSE_CELL_COST = 3.2
_FORMULA_COST = 16
_WORTH_A_THREAD = 8e6
_LONGEST_CALL = 4e9  # a small part of a second, so that Ctrl-C is seen

_NO_COLUMNS = np.empty(0, np.int32)


class Formula(NamedTuple):
    """linear: x·y; poly: (γ x·y + coef0)^degree; sigmoid: tanh(γ x·y + coef0); rbf: exp(-γ ‖x − y‖²);

    exponential: exp(-γ (√(‖x − y‖² + coef0) − √coef0)), which grows from Laplace's kernel towards the
    Gaussian with coef0; manhattan: exp(-γ ‖x − y‖₁).
    """

    kind: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1


def less_centre(matrix: Array, centre: Array, dtype: Any) -> Array:
    """Rounded to `dtype` only after centring."""
    return np.subtract(matrix, centre, np.empty(matrix.shape, dtype), casting="same_kind")


class Points:
    """Rows less a centre, in one precision, as a dense or a CSR matrix."""

    def __init__(self, matrix: Matrix, centre: Any, dtype: Any, sparse: bool) -> None:
        """A sparse `matrix` must be canonical, and stays sparse only with `sparse` and no centre."""
        self.count, self.width = matrix.shape
        self.dtype, self.sparse = np.dtype(dtype), sparse
        if sparse and centre is None and sp.issparse(matrix):
            data, columns, starts = dense(matrix.data, dtype), matrix.indices, matrix.indptr
        else:
            matrix = matrix.toarray() if sp.issparse(matrix) else matrix
            if centre is not None:
                matrix = less_centre(matrix, centre, dtype)
            data, columns = dense(matrix, dtype).ravel(), _NO_COLUMNS
            starts = np.arange(0, (self.count + 1) * self.width, self.width)
            if sparse:
                data, columns = _compress(data, np.count_nonzero(data != 0), starts)
        self.half_norms = np.empty(self.count, dtype)
        self.arrays = data, dense(columns, np.int32), dense(starts, np.int64), self.half_norms
        tiles.fill_half_norms(data, self.arrays[2], self.half_norms)
        self.cost = _FORMULA_COST + len(data) / max(self.count, 1) * (_SPARSE_CELL_COST if sparse else 1)
        lanes = BYTES // self.dtype.itemsize
        self.panel_rows = (
            min(self.width, lanes * int(np.diff(starts).max(initial=0))) if sparse else self.width
        )

    def keep_columns(self, kept: Array) -> None:
        """Number the sorted columns `kept` from 0. All others share one number, which `kept` never meets."""
        data, columns, starts, half_norms = self.arrays
        places = np.searchsorted(kept, columns)
        places[np.append(kept, -1)[places] != columns] = len(kept)
        self.arrays, self.width = (data, places.astype(np.int32), starts, half_norms), len(kept) + 1

    @property
    def every(self) -> Array:
        return np.arange(self.count)


def pays_sparse(matrix: Matrix, centre: Any = None) -> bool:
    """Whether dot products are quicker over the cells that differ from the centre."""
    if sp.issparse(matrix):
        return matrix.nnz * _SPARSE_CELL_COST < matrix.shape[0] * matrix.shape[1]
    sample = matrix[:: 1 + len(matrix) // 64]
    return np.count_nonzero(sample != (0 if centre is None else centre)) * _SPARSE_CELL_COST < sample.size


def middle(matrix: Array) -> Array:
    """Each column's median over a sample. Outliers do not move it, and a mostly constant column becomes 0."""
    sample = np.sort(matrix[:: 1 + len(matrix) // 64], axis=0)
    return sample[len(sample) // 2].copy()


class Workspace(threading.local):
    """Each thread's memory for one large matrix after another. New pages would cost more than the values."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def empty(self, length: int, dtype: Any) -> Array:
        size = length * np.dtype(dtype).itemsize
        if size > len(self._bytes):
            del self._bytes  # first, so that the two are never held together
            self._bytes = np.empty(size + size // 4, np.uint8)  # pages that stay unused cost nothing
        return self._bytes[:size].view(dtype)


def aligned_matrix(rows: int, columns: int, dtype: Any, workspace: Workspace | None = None) -> Array:
    """Uninitialised, and padded on the right to whole lanes."""
    stride, size = padded(columns, dtype), np.dtype(dtype).itemsize
    room = (workspace or np).empty(rows * stride + CACHE_LINE, dtype)
    start = -room.ctypes.data % CACHE_LINE // size
    return room[start : start + rows * stride].reshape(rows, stride)


def kernel_sum(
    formula: Formula, left: Points, rows: Array, right: Points, others: Array, weights: Array, threads: int
) -> Array:
    """K(left[rows], right[others]) @ weights, in float64. `weights` has a column per target."""
    sums = np.empty((len(rows), weights.shape[1]))
    weights, nothing = dense(weights, left.dtype), np.empty((0, 0), left.dtype)

    def add(span: slice) -> None:
        _sweep(formula, left, rows[span], right, others, weights, sums[span], nothing, 0)

    _spread(add, left, len(rows), len(others) * (right.cost + 2 * weights.shape[1]), threads)
    return sums


def kernel_block(
    formula: Formula,
    left: Points,
    rows: Array,
    right: Points,
    others: Array,
    threads: int,
    workspace: Workspace | None = None,
) -> Array:
    """K(right[others], left[rows]), padded as `aligned_matrix` pads."""
    block = aligned_matrix(len(others), len(rows), left.dtype, workspace)
    weights, sums = np.empty((0, 0), left.dtype), np.empty((0, 0))
    # Copying a value across the diagonal costs about as much as 50 columns do.
    mirrored = left is right and rows is others and right.cost > 80

    def fill(span: slice) -> None:
        first = span.start if mirrored else 0
        _sweep(formula, left, rows[span], right, others[first:], weights, sums, block[first:], span.start)
        if mirrored:
            _mirror(block, span.start, span.stop)

    _spread(fill, left, len(rows), len(others) * right.cost, threads, len(rows) // 128 if mirrored else 1)
    block[:, len(rows) :] = 0
    return block


def _spread(job: Any, left: Points, rows: int, row_cost: float, threads: int, least_parts: int = 1) -> None:
    cost = rows * row_cost
    threads = max(1, min(threads, int(cost / _WORTH_A_THREAD)))
    parts = max(least_parts, threads * (1 + int(cost / threads / _LONGEST_CALL)))
    thread_map(job, spans(rows, parts, BYTES // left.dtype.itemsize), threads)


def _sweep(formula: Formula, left: Points, rows: Array, right: Points, others: Array, *outputs: Any) -> None:
    checkpoint()
    terms = KINDS.index(formula.kind), float(formula.gamma), float(formula.coef0), int(formula.degree)
    slots = left.width if left.sparse else 0
    tiles.sweep(terms, left.arrays, rows, right.arrays, others, slots, left.panel_rows, *outputs)


@compiled
def _mirror(block: Array, start: int, stop: int) -> None:
    """Copy columns `start` to `stop`, below their square, to the rows of the same numbers."""
    for first in range(stop, len(block), 64):
        for row in range(np.uint64(start), np.uint64(stop)):
            for column in range(np.uint64(first), np.uint64(min(first + 64, len(block)))):
                block[row, column] = block[column, row]


@compiled
def _compress(cells: Array, stored: int, starts: Array) -> tuple[Array, Array]:
    """The cells that are not zero, and their columns. `starts` goes from the dense layout to theirs."""
    data, columns = np.empty(stored + 1, cells.dtype), np.empty(stored + 1, np.int32)
    width, at = np.uint64(starts[1]), np.uint64(0)
    for row in range(len(starts) - 1):
        for column in range(width):
            cell = cells[np.uint64(row) * width + column]
            data[at], columns[at] = cell, column
            at += np.uint64(cell != 0)
        starts[row + 1] = at
    return data[:stored], columns[:stored]
