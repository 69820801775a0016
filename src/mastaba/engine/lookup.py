"""Reads heights off polygons. A search goes a step at a time for many values, so that their loads overlap.

Polygons are the tuple (layout, knots, heights, zeros). A row of `layout` is one of them: its column, knots,
outputs, first output, whether its tails extend, and where its parts of the other three start. Its heights
are (knots + 1, outputs), with a last row for a gap, and its zeros are the heights at 0. What is added is the
rise from those, so a sparse table can skip its zeros and still round as a dense one does.
"""

from typing import Any

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import borrowing, compiled_strictly
from mastaba.engine.lanes import item

FARTHEST = 1e6  # an extended tail levels off after this many lengths of its last piece
_COLUMN, _KNOTS, _OUTPUTS, _FIRST, _EXTENDS, _KNOTS_AT, _HEIGHTS_AT, _ZEROS_AT = range(8)
_TOGETHER = 128  # values


@borrowing
def _place(values: Array, knots: Array, reach: float, lefts: Array, shares: Array) -> None:
    """The knot at or below each value, and the share of the way to the next. A gap comes after the last."""
    for at in range(len(values)):
        lefts[at] = 0
    span = len(knots) - 1
    while span > 1:
        half = span >> 1
        for at in range(len(values)):
            lefts[at] += half if item(knots, lefts[at] + half) <= values[at] else 0
        span -= half
    for at in range(len(values)):
        value, left = values[at], lefts[at]
        share = (value - item(knots, left)) / (item(knots, left + 1) - item(knots, left))
        share = -reach if share < -reach else 1 + reach if share > 1 + reach else share
        lefts[at], shares[at] = left if value == value else len(knots) - 1, share if value == value else 1.0


@borrowing
def _add(polygons: Any, at: int, values: Array, rows: Array, lefts: Array, shares: Array, out: Array) -> None:
    layout, knots, heights, zeros = polygons
    curve = layout[at]
    own = knots[curve[_KNOTS_AT] : curve[_KNOTS_AT] + curve[_KNOTS]]
    _place(values, own, FARTHEST if curve[_EXTENDS] else 0.0, lefts, shares)
    start, zero = curve[_HEIGHTS_AT], curve[_ZEROS_AT]
    outputs, first = curve[_OUTPUTS], np.uint64(curve[_FIRST])
    if outputs == 1:
        for cell in range(len(values)):
            below, above = item(heights, start + lefts[cell]), item(heights, start + lefts[cell] + 1)
            out[np.uint64(rows[cell]), first] += below + shares[cell] * (above - below) - item(zeros, zero)
        return
    for cell in range(len(values)):
        row, left, share = np.uint64(rows[cell]), start + lefts[cell] * outputs, shares[cell]
        for output in range(outputs):
            below, above = item(heights, left + output), item(heights, left + outputs + output)
            rise = below + share * (above - below) - item(zeros, zero + output)
            out[row, first + np.uint64(output)] += rise


@compiled_strictly
def locate(values: Array, knots: Array) -> tuple[Array, Array]:
    """Where each of one column's values falls among level-tailed knots."""
    lefts, shares = np.empty(len(values), np.uint16), np.empty(len(values), np.float32)
    some_lefts, some_shares = np.empty(_TOGETHER, np.int64), np.empty(_TOGETHER)
    for start in range(0, len(values), _TOGETHER):
        some = values[start : start + _TOGETHER]
        _place(some, knots, 0.0, some_lefts, some_shares)
        for at in range(len(some)):
            lefts[start + at], shares[start + at] = some_lefts[at], some_shares[at]
    return lefts, shares


@compiled_strictly
def add_every(cells: Array, row_step: int, column_step: int, polygons: Any, out: Array) -> None:
    """For a dense table, whose cells lie in one vector."""
    values, shares = np.empty(_TOGETHER), np.empty(_TOGETHER)
    rows, lefts = np.empty(_TOGETHER, np.int64), np.empty(_TOGETHER, np.int64)
    for start in range(0, len(out), _TOGETHER):
        count = min(_TOGETHER, len(out) - start)
        for at in range(count):
            rows[at] = start + at
        for curve, column in enumerate(polygons[0][:, _COLUMN]):
            for at in range(count):
                values[at] = item(cells, (start + at) * row_step + column * column_step)
            _add(polygons, curve, values[:count], rows, lefts, shares, out)


@compiled_strictly
def add_stored(cells: Array, rows: Array, starts: Array, polygons: Any, out: Array) -> None:
    """For a CSC matrix."""
    lefts, shares = np.empty(len(cells), np.int64), np.empty(len(cells))
    for curve, column in enumerate(polygons[0][:, _COLUMN]):
        own = slice(starts[column], starts[column + 1])
        if own.start < own.stop:
            _add(polygons, curve, cells[own], rows[own], lefts, shares, out)


@compiled_strictly
def along_lines(cells: Array, lines: Array) -> Array:
    """Straight lines need no search, so they vectorise along a row. `lines` is as `Curves.lines`."""
    out = np.empty((len(cells), lines.shape[1]))
    for row in range(len(cells)):
        for column in range(lines.shape[1]):
            share = (cells[row, column] - lines[0, column]) / lines[1, column]
            share = -FARTHEST if share < -FARTHEST else 1 + FARTHEST if share > 1 + FARTHEST else share
            height, fill = lines[2, column] + share * lines[3, column], lines[4, column]
            out[row, column] = height if share == share else fill
    return out
