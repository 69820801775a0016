"""PFW's reference profiles, and the degree to which a row belongs to each (Equations 14 to 17)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix, dense, stored
from mastaba.engine.jit import borrowing, compiled, inner
from mastaba.engine.threads import thread_map
from mastaba.stages.base import Flow, Stage, Widths, added_scores, require, require_array

TIE_WEIGHT = 1e-9  # of log(1 + mean z): far below any real lead in degree, far above rounding
FARTHEST_Z = 1e30  # also the z of any other value, where σ = 0
_TIED = TIE_WEIGHT * np.log(1 + FARTHEST_Z)  # no mean z can overturn a larger lead
SAWTOOTH_JUMP = 2 + 1e-9  # counts often lie at exactly z = 2, and rounding must not pick their side
EMPTY_SCORE = -1e4  # of a class without rows, whose probability must come to 0
BLOCK_CELLS = 1 << 17  # a block that has to be converted stays in the cache


@dataclass(frozen=True)
class Profiles(Stage):
    """Adds each class's mean degree to the scores. With two classes, the second's lead over the first.

    The arrays are (classes, columns). `means` is NaN where a class never had a value.
    """

    means: Array
    deviations: Array
    lows: Array
    highs: Array
    printed: bool = False

    def degrees(self, features: Matrix, threads: int) -> Array:
        """Equation 17: the mean degree per row and class."""
        if not sp.issparse(features):
            return self._fill(_mean_degrees, features, len(self.means), threads)
        return _stored_mean_degrees(*stored(features), self._table, self.printed)

    def each_degree(self, features: Matrix, threads: int) -> Array:
        """Equation 16: a degree per row, class and column, class by class."""
        return self._fill(_each_degree, features, self.means.size, threads)

    def ranks(self, features: Matrix, threads: int) -> Array:
        """The mean degrees, with ties going to the smallest mean z."""
        if not sp.issparse(features):
            return self._fill(_ranks, features, len(self.means), threads)
        ranks = self.degrees(features, threads)
        _settle_stored(*stored(features), self._table, self.printed, ranks)
        return ranks

    def apply(self, flow: Flow, threads: int) -> Flow:
        ranks = self.ranks(flow.features, threads)
        scores = ranks[:, 1:] - ranks[:, :1] if ranks.shape[1] == 2 else ranks
        return Flow(flow.values, flow.features, scores + flow.scores)

    def check(self, widths: Widths) -> Widths:
        require_array("the means", self.means, np.float64, None, widths.features, finite=False)
        for name in ("deviations", "lows", "highs"):
            require_array(f"the {name}", getattr(self, name), np.float64, *self.means.shape, finite=False)
        require(isinstance(self.printed, bool), "the membership is unknown")
        return added_scores(widths, 1 if len(self.means) == 2 else len(self.means))

    @cached_property
    def _table(self) -> Array:
        return np.array([self.means, 1 / np.maximum(self.deviations, 1e-300), self.lows, self.highs])

    def _fill(self, loop: Callable[..., None], features: Matrix, width: int, threads: int) -> Array:
        rows, step = features.shape[0], max(1, BLOCK_CELLS // features.shape[1])
        out = np.empty((rows, width))

        def fill(start: int) -> None:
            block = slice(start, start + step)
            loop(block_of(features, block), self._table, self.printed, out[block])

        thread_map(fill, range(0, rows, step), threads)
        return out


def block_of(matrix: Matrix, rows: slice) -> Array:
    """Some rows for compiled code. A DataFrame's lie column by column, and have to be turned."""
    block = matrix[rows]
    block = block.toarray() if sp.issparse(block) else np.asarray(block)
    if block.dtype not in (np.float64, np.float32):
        return dense(block)
    return dense(block, block.dtype) if block.flags.c_contiguous else _turned(block)


@compiled
def _turned(block: Array) -> Array:
    """Eight columns at a time, so that every cache line is used whole."""
    out = np.empty(block.shape)
    for start in range(0, block.shape[1], 8):
        source, target = block[:, start : start + 8], out[:, start : start + 8]
        for row in range(len(source)):
            for column in range(source.shape[1]):
                target[row, column] = source[row, column]
    return out


@inner
def _degree(value: float, table: Array, group: int, column: int, printed: bool) -> tuple[float, float]:
    """The degree and z. A gap, on either side, has degree 0 and a z of NaN."""
    z = abs(value - table[0, group, column]) * table[1, group, column]
    sawtooth = 1.0 if z <= 1 else 2 - z if z <= 2 else 0.0 if z <= SAWTOOTH_JUMP else 3 - z
    degree = sawtooth if printed else 1.0 if z <= 1 else (3 - z) / 2
    inside = (z < 3) & (value >= table[2, group, column]) & (value <= table[3, group, column])
    return degree if inside else 0.0, z


@compiled
def _each_degree(rows: Array, table: Array, printed: bool, out: Array) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        for group in range(table.shape[1]):
            degrees = out[row, group * width : (group + 1) * width]
            for column in range(width):
                degrees[column] = _degree(rows[row, column], table, group, column, printed)[0]


@compiled
def _mean_degrees(rows: Array, table: Array, printed: bool, out: Array) -> None:
    for row in range(len(rows)):
        for group in range(table.shape[1]):
            total = known = 0.0
            for column in range(rows.shape[1]):
                degree, z = _degree(rows[row, column], table, group, column, printed)
                total += degree
                known += 1.0 if z == z else 0.0
            out[row, group] = total / max(known, 1.0)


@compiled
def _stored_mean_degrees(cells: Array, columns: Array, starts: Array, table: Array, printed: bool) -> Array:
    """Of a CSR matrix: the degrees of a row of zeros, corrected for each stored cell."""
    out, at_zero = np.empty((len(starts) - 1, table.shape[1])), np.empty(table.shape[2])
    for group in range(table.shape[1]):
        usual_total = usual_known = 0.0
        for column in range(len(at_zero)):
            at_zero[column], z = _degree(0.0, table, group, column, printed)
            usual_total, usual_known = usual_total + at_zero[column], usual_known + (z == z)
        for row in range(len(out)):
            total, known = usual_total, usual_known
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                column = columns[cell]
                degree, z = _degree(cells[cell], table, group, column, printed)
                total += degree - at_zero[column]
                known -= (z != z) & ~np.isnan(table[0, group, column])
            out[row, group] = min(max(total / max(known, 1.0), 0.0), 1.0)
    return out


@compiled
def _ranks(rows: Array, table: Array, printed: bool, out: Array) -> None:
    _mean_degrees(rows, table, printed, out)
    _mark_empty(table, out)
    for row in range(len(rows)):
        if _is_tied(out, row):
            _break_tie(rows[row], table, printed, out[row])


@compiled
def _settle_stored(
    cells: Array, columns: Array, starts: Array, table: Array, printed: bool, out: Array
) -> None:
    """Turns the mean degrees of a CSR matrix into ranks. Only a row with a tie is spelt out."""
    _mark_empty(table, out)
    values = np.empty(table.shape[2])
    for row in range(len(out)):
        if _is_tied(out, row):
            values[:] = 0
            for cell in range(starts[row], starts[row + 1]):
                values[columns[cell]] = cells[cell]
            _break_tie(values, table, printed, out[row])


@inner
def _mark_empty(table: Array, degrees: Array) -> None:
    for group in range(table.shape[1]):
        empty = True
        for column in range(table.shape[2]):
            empty &= np.isnan(table[0, group, column])
        if empty:
            degrees[:, group] = EMPTY_SCORE


@borrowing
def _is_tied(degrees: Array, row: int) -> bool:
    best = second = 2 * EMPTY_SCORE
    for group in range(degrees.shape[1]):
        best, second = max(best, degrees[row, group]), max(second, min(best, degrees[row, group]))
    return best - second <= _TIED and best != EMPTY_SCORE


@inner
def _break_tie(values: Array, table: Array, printed: bool, degrees: Array) -> None:
    """Only classes that tie for the lead pay for their mean z."""
    best = degrees.max()
    for group in range(len(degrees)):
        if best - degrees[group] <= _TIED:
            distance = known = 0.0
            for column in range(len(values)):
                z = _degree(values[column], table, group, column, printed)[1]
                distance += z if z < FARTHEST_Z else FARTHEST_Z if z == z else 0.0
                known += 1.0 if z == z else 0.0
            degrees[group] -= TIE_WEIGHT * np.log(1 + (distance / known if known else FARTHEST_Z))
