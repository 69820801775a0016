"""The design of an additive model of polygons: each cell is shared between the two knots around it.

All columns lie in one vector of slots. A column has a slot per knot, one for a gap and one for a slope, and
the last slot of all is the intercept. A height is its slot's weight plus the slope times the slot's `line`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import compiled
from mastaba.engine.threads import spans, thread_map

_BLOCK_CELLS = 1 << 17  # less work than this is not worth a thread
_MOST_BLOCKS = 16


class HatColumn(NamedTuple):
    """One column. The rows that it does not list are all on the knot `usual`, and cost nothing."""

    line: Array  # per knot, the shape that is no harder to take than a level one
    links: Array  # how strongly each knot is tied to the next; empty for a category
    usual: int
    rows: Array
    lefts: Array
    shares: Array


class Hats:
    """The cells row by row. Its blocks of rows do not depend on the number of threads, so neither do sums."""

    def __init__(self, columns: Sequence[HatColumn], rows: int) -> None:
        self.starts = np.cumsum([0, *(len(column.line) + 2 for column in columns)])
        self.size, self.rows = int(self.starts[-1]) + 1, rows
        self.ordered = np.array([len(column.links) > 0 for column in columns], bool)
        self.usuals = self.starts[:-1] + np.array([column.usual for column in columns], np.int64)
        self.line, self.links = np.zeros(self.size), np.zeros(self.size)
        counts = np.zeros(rows + 1, np.int64)
        for start, column in zip(self.starts, columns, strict=False):
            self.line[start : start + len(column.line)] = column.line
            self.line[start + len(column.line)] = not len(column.links)  # a gap is one more category
            self.links[start : start + len(column.links)] = column.links
            _count(column.rows, counts[1:])
        firsts = np.cumsum(counts)
        self.cells = firsts, np.empty(firsts[-1], np.uint32), np.empty(firsts[-1], np.float32)
        cursors = firsts.copy()
        for start, column in zip(self.starts, columns, strict=False):
            _deal(column.rows, column.lefts, column.shares, start, cursors, *self.cells[1:])
        parts = min(_MOST_BLOCKS, firsts[-1] // _BLOCK_CELLS, firsts[-1] // (8 * self.size))
        self.blocks = spans(rows, parts - parts % 2)

    def heights(self, weights: Array) -> Array:
        return _heights(weights, self.line, self.starts)

    def scores(self, weights: Array, threads: int) -> Array:
        table, base = _table(self.heights(weights), self.starts, self.usuals)
        scores = np.empty(self.rows)
        self._each_block(_scores, scores, threads, table, base)
        return scores

    def moments(self, amounts: Array, threads: int, count: int) -> Array:
        """Per slot, the sum of amount × shareᵖ over the cells that start there, for `count` powers p."""
        parts = self._each_block(_moments, amounts, threads, self.size, count)
        sums = sum(parts[1:], parts[0])
        _add_usual(sums, self.starts, self.usuals)
        return sums

    def pull(self, residuals: Array, threads: int) -> Array:
        return _pull(self.moments(residuals, threads, 2), self.line, self.starts)

    def _each_block(self, job: Callable[..., Any], per_row: Array, threads: int, *more: Any) -> list[Any]:
        firsts, lefts, shares = self.cells
        return thread_map(
            lambda rows: job(firsts[rows.start :], lefts, shares, per_row[rows], *more), self.blocks, threads
        )


@compiled
def _count(rows: Array, counts: Array) -> None:
    for row in rows:
        counts[row] += 1


@compiled
def _deal(
    rows: Array, lefts: Array, shares: Array, start: int, cursors: Array, all_lefts: Array, all_shares: Array
) -> None:
    for cell in range(len(rows)):
        at = np.uint64(cursors[rows[cell]])
        all_lefts[at], all_shares[at] = start + lefts[cell], shares[cell]
        cursors[rows[cell]] += 1


@compiled
def _heights(weights: Array, line: Array, starts: Array) -> Array:
    heights = weights.copy()
    for column in range(len(starts) - 1):
        slope = starts[column + 1] - 1
        for slot in range(starts[column], slope):
            heights[slot] += weights[slope] * line[slot]
        heights[slope] = 0
    return heights


@compiled
def _table(heights: Array, starts: Array, usuals: Array) -> tuple[Array, float]:
    """Per slot, its height above the usual knot and the rise to the next. Then a wholly usual row's score."""
    table, base = np.empty(2 * len(heights)), heights[-1]
    for column in range(len(usuals)):
        usual = heights[usuals[column]]
        base += usual
        for slot in range(starts[column], starts[column + 1]):
            table[2 * slot], table[2 * slot + 1] = heights[slot] - usual, heights[slot + 1] - heights[slot]
    return table, base


@compiled
def _scores(firsts: Array, lefts: Array, shares: Array, scores: Array, table: Array, base: float) -> None:
    for row in range(len(scores)):
        total = base
        for cell in range(np.uint64(firsts[row]), np.uint64(firsts[row + 1])):
            at = np.uint64(lefts[cell]) * np.uint64(2)
            total += table[at] + shares[cell] * table[at + np.uint64(1)]
        scores[row] = total


@compiled
def _moments(firsts: Array, lefts: Array, shares: Array, amounts: Array, size: int, count: int) -> Array:
    sums = np.zeros((size, count))
    for row in range(len(amounts)):
        amount = amounts[row]
        if amount != 0:
            for cell in range(np.uint64(firsts[row]), np.uint64(firsts[row + 1])):
                at, share = lefts[cell], shares[cell]
                sums[at, 0] += amount
                sums[at, 1] += amount * share
                if count > 2:
                    sums[at, 2] += amount * share * share
    sums[-1, 0] = amounts.sum()
    return sums


@compiled
def _add_usual(sums: Array, starts: Array, usuals: Array) -> None:
    for column in range(len(usuals)):
        rest = sums[-1, 0]
        for slot in range(starts[column], starts[column + 1]):
            rest -= sums[slot, 0]
        sums[usuals[column], 0] += rest


@compiled
def _pull(sums: Array, line: Array, starts: Array) -> Array:
    pull = np.empty(len(sums))
    for column in range(len(starts) - 1):
        along, carried = 0.0, 0.0
        for slot in range(starts[column], starts[column + 1] - 1):
            pull[slot] = sums[slot, 0] - sums[slot, 1] + carried
            along, carried = along + line[slot] * pull[slot], sums[slot, 1]
        pull[starts[column + 1] - 1] = along
    pull[-1] = sums[-1, 0]
    return pull
