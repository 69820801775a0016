"""The kernel matrix of some training rows, as the solver sees it: blocks and sums."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.jit import compiled
from mastaba.engine.points import (
    BY_DISTANCE,
    Formula,
    Points,
    Workspace,
    aligned_matrix,
    kernel_block,
    kernel_sum,
    middle,
    pays_sparse,
)
from mastaba.engine.threads import spans, thread_map

SINGLE_ROUNDING = 2.0**-23
_WORST_SINGLE_ERROR = 2e-3  # of one kernel value; past it, float32 is not even a good start
_WIDE = 1 << 16  # columns, past which the unused ones are worth leaving out
_WORST_GROWTH = 1e6  # a row farther out than this is alone, and its kernel values are exactly 0 or 1
_CACHED_ROWS = 3500  # a stored matrix of this many rows is still read quickly, row by row
# To read a stored value and to store one, as `Points.cost` counts: up to that size, and past it.
_MEMORY_COSTS = {True: (8, 60), False: (60, 150)}


class Kernel(ABC):
    """Row numbers count from 0 within the kernel. `rows` maps them to the data that it was made from."""

    rows: Array
    dtype: np.dtype[Any]
    cost: float  # of computing one value in a sum
    is_block = False  # the block of all rows is there already

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, rows: Array) -> Self:
        part = copy(self)
        part.rows, part.is_block = self.rows[rows], False
        return part

    @abstractmethod
    def block(self, rows: Array, threads: int) -> Array:
        """K[rows, rows], padded as `aligned_matrix` pads."""

    @abstractmethod
    def sum(self, rows: Array, others: Array, weights: Array, threads: int) -> Array:
        """K[rows, others] @ weights, in float64."""

    @abstractmethod
    def rounding(self) -> Array:
        """The size of the rounding error in each row's values."""

    @abstractmethod
    def precise(self) -> "Kernel":
        """The same kernel in float64."""


class Source:
    """A matrix of rows, laid out once per precision, and the layout that other rows need to meet them."""

    def __init__(self, matrix: Matrix, formula: Formula) -> None:
        self.sparse = sp.issparse(matrix) and pays_sparse(matrix)
        self.matrix = matrix.toarray() if sp.issparse(matrix) and not self.sparse else matrix
        self.centre = self.columns = None
        if self.sparse and matrix.shape[1] > max(matrix.nnz, _WIDE):
            self.columns = np.unique(matrix.indices)
        elif not self.sparse:
            movable = formula.kind in (*BY_DISTANCE, "linear")  # a shift changes the intercept at most
            self.centre = middle(self.matrix) if movable and len(self.matrix) else None
            self.sparse = pays_sparse(self.matrix, self.centre)
        self._points: dict[Any, Points] = {}

    def points(self, dtype: Any) -> Points:
        if dtype not in self._points:
            self._points[dtype] = self.points_of(self.matrix, dtype)
        return self._points[dtype]

    def points_of(self, matrix: Matrix, dtype: Any) -> Points:
        with np.errstate(over="ignore"):
            points = Points(matrix, self.centre, dtype, self.sparse)
        if self.columns is not None:
            points.keep_columns(self.columns)
        return points


class Computed(Kernel):
    """Computes each value when it is needed, so memory is linear in rows."""

    def __init__(self, source: Source, formula: Formula, dtype: Any, rows: Array | None = None) -> None:
        self.source, self.formula, self.points = source, formula, source.points(dtype)
        self.rows = self.points.every if rows is None else rows
        self.dtype, self.cost = self.points.dtype, self.points.cost

    def block(self, rows: Array, threads: int, workspace: Workspace | None = None) -> Array:
        rows = self.rows[rows]
        return kernel_block(self.formula, self.points, rows, self.points, rows, threads, workspace)

    def sum(self, rows: Array, others: Array, weights: Array, threads: int) -> Array:
        left, right = (self.points, self.rows[rows]), (self.points, self.rows[others])
        return kernel_sum(self.formula, *left, *right, weights[:, None], threads)[:, 0]

    def rounding(self) -> Array:
        return float(np.finfo(self.dtype).eps) * error_growth(self.formula, self.points.half_norms[self.rows])

    def precise(self) -> Kernel:
        return type(self)(self.source, self.formula, np.float64, self.rows)


class LinearKernel(Computed):
    """Sums through the weight vector, at the cost of reading each row once."""

    def __init__(self, source: Source, formula: Formula, dtype: Any, rows: Array | None = None) -> None:
        super().__init__(source, formula, dtype, rows)
        self.cost = 0.0

    def sum(self, rows: Array, others: Array, weights: Array, threads: int) -> Array:
        points = self.source.points(np.float64)
        return _linear_sum(*points.arrays[:3], self.rows[rows], self.rows[others], weights, points.width)


class Stored(Kernel):
    """A whole symmetric matrix in memory: the user's own, or `origin`'s values, kept to be read again."""

    def __init__(self, matrix: Array, origin: Kernel | None = None) -> None:
        self.matrix, self.origin = matrix, origin
        self.rows, self.dtype, self.cost = np.arange(len(matrix)), matrix.dtype, 0.0
        self.is_block = origin is not None and len(matrix) <= _CACHED_ROWS

    @staticmethod
    def pays(kernel: Kernel, values: float, cache_bytes: float) -> bool:
        """Whether storing costs less than it saves on so many values. Those computed so far are the guess."""
        size, (reading, storing) = len(kernel) ** 2, _MEMORY_COSTS[len(kernel) <= _CACHED_ROWS]
        saving = values * (kernel.cost - reading)
        return size * kernel.dtype.itemsize <= cache_bytes and saving > size * (kernel.cost / 2 + storing)

    @classmethod
    def as_block(cls, kernel: Computed, threads: int, workspace: Workspace) -> "Stored":
        """For pair steps on all rows at once, however many. It lasts until `workspace` is used again."""
        stored = cls(kernel.block(np.arange(len(kernel)), threads, workspace), kernel)
        stored.is_block = True
        return stored

    @classmethod
    def of(cls, kernel: Kernel, threads: int) -> "Stored":
        return cls(kernel.block(np.arange(len(kernel)), threads), kernel)

    def block(self, rows: Array, threads: int) -> Array:
        if self.is_block and len(rows) == len(self):
            return self.matrix
        block, rows = aligned_matrix(len(rows), len(rows), self.dtype), self.rows[rows]
        parts = spans(len(rows), min(threads, len(rows) // 256))
        thread_map(lambda span: _gather(self.matrix, rows[span], rows, block[span]), parts, threads)
        return block

    def sum(self, rows: Array, others: Array, weights: Array, threads: int) -> Array:
        sums, others = np.zeros(self.matrix.shape[1]), self.rows[others]
        parts = spans(len(sums), min(threads, len(sums) * len(others) // 500_000), 64)
        thread_map(
            lambda span: _add_rows(self.matrix, others, weights, span.start, sums[span]), parts, threads
        )
        return sums[self.rows[rows]]

    def rounding(self) -> Array:
        if self.origin is None:
            return np.finfo(self.dtype).eps * np.abs(self.matrix.diagonal()[self.rows])
        return self.origin.subset(self.rows).rounding()

    def precise(self) -> Kernel:
        return self if self.origin is None else self.origin.subset(self.rows).precise()


def kernel_of(matrix: Matrix, formula: Formula) -> Computed:
    """The quickest kernel on these rows that is close enough for the solver to start from."""
    kind, source = LinearKernel if formula.kind == "linear" else Computed, Source(matrix, formula)
    dtype = np.float32 if suits_single(formula, source.points(np.float32)) else np.float64
    return kind(source, formula, dtype)


def suits_single(formula: Formula, points: Points) -> bool:
    largest = points.half_norms.max(initial=0)
    if formula.kind == "exponential" and formula.coef0 == 0:
        return False  # near a distance of 0 the square root magnifies any rounding
    if not 1e-15 < largest < 1e15:
        return False
    return bool(
        formula.kind == "linear" or SINGLE_ROUNDING * error_growth(formula, largest) < _WORST_SINGLE_ERROR
    )


def error_growth(formula: Formula, half_norms: Any) -> Any:
    """How many roundings' worth of error a kernel value has, between two rows of this norm."""
    reach = 2 * formula.gamma * np.float64(half_norms)
    if formula.kind == "linear":
        return reach
    if formula.kind == "poly":
        with np.errstate(over="ignore"):
            return max(formula.degree, 1) * (reach + abs(formula.coef0)) ** formula.degree
    if formula.kind == "exponential" and formula.coef0 > 0:
        return 1 + reach / (2 * formula.coef0**0.5)
    return np.minimum(1 + reach, _WORST_GROWTH) if formula.kind != "manhattan" else np.ones_like(reach)


@compiled
def _linear_sum(
    data: Array, columns: Array, starts: Array, rows: Array, others: Array, weights: Array, width: int
) -> Array:
    vector, sums = np.zeros(width), np.empty(len(rows))
    for at in range(len(others)):
        first, last = np.uint64(starts[others[at]]), np.uint64(starts[others[at] + 1])
        for cell in range(first, last):
            vector[np.uint64(columns[cell]) if len(columns) else cell - first] += weights[at] * data[cell]
    for at in range(len(rows)):
        first, last, total = np.uint64(starts[rows[at]]), np.uint64(starts[rows[at] + 1]), 0.0
        if len(columns):
            for cell in range(first, last):
                total += vector[np.uint64(columns[cell])] * data[cell]
        else:
            for cell in range(first, last):
                total += vector[cell - first] * data[cell]
        sums[at] = total
    return sums


@compiled
def _gather(matrix: Array, rows: Array, columns: Array, block: Array) -> None:
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        for column in range(len(columns)):
            block[at, column] = matrix[row, np.uint64(columns[column])]
        for column in range(len(columns), block.shape[1]):
            block[at, column] = 0


@compiled
def _add_rows(matrix: Array, rows: Array, weights: Array, start: int, sums: Array) -> None:
    for at in range(len(rows)):
        row, weight = np.uint64(rows[at]), weights[at]
        for column in range(np.uint64(len(sums))):
            sums[column] += weight * matrix[row, np.uint64(start) + column]
