"""Where a polygon may bend, and where each training cell falls."""

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.hats import HatColumn
from mastaba.engine.jit import compiled
from mastaba.engine.lookup import locate

_FEWEST_PIECES = 16
_ROWS_PER_PIECE = 8  # finer pieces would be smoothed away, and cost more than their rows
_MOST_SORTED = 1 << 18


def number_column(cells: Array, most_pieces: int) -> tuple[Array, HatColumn]:
    """Knots spread by rank and by distinct value. A common value and its neighbours all get one."""
    knots, places, usual = _knots(np.sort(cells[:: 1 + len(cells) // _MOST_SORTED]), most_pieces)
    if len(knots) < 2:  # only its gaps can tell anything
        value = knots[0] if len(knots) else 0.0
        knots, places = np.array([value, value + max(1.0, abs(value))]), np.arange(2.0)
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    line -= line.mean()
    return knots, HatColumn(line / line.std(), 1 / np.diff(places), usual, *_located(cells, knots, usual))


def category_column(cells: Array, levels: int) -> tuple[Array, HatColumn]:
    """A knot per level, commonest first, and one for all other values."""
    knots = np.arange(max(levels, 1) + 1.0)
    return knots, HatColumn(np.ones(len(knots)), np.empty(0), 0, *_located(cells, knots, 0))


def _located(cells: Array, knots: Array, usual: int) -> tuple[Array, Array, Array]:
    rows, values = _other_than(cells, knots[usual])
    return rows, *locate(values, knots)


@compiled
def _other_than(cells: Array, usual: float) -> tuple[Array, Array]:
    count = 0
    for cell in cells:
        count += cell != usual
    rows, values, at = np.empty(count + 1, np.uint32), np.empty(count + 1), np.uint64(0)
    for row in range(len(cells)):
        rows[at], values[at] = row, cells[row]
        at += np.uint64(cells[row] != usual)
    return rows[:count], values[:count]


@compiled
def _knots(ordered: Array, most_pieces: int) -> tuple[Array, Array, int]:
    """The knots, their places from 0 to 1, and which is the commonest value. Gaps are sorted last."""
    firsts, distinct, known = np.empty(len(ordered) + 2, np.int64), 0, 0
    while known < len(ordered) and ordered[known] == ordered[known]:
        firsts[distinct] = known
        distinct += known == 0 or ordered[known] != ordered[known - 1]
        known += 1
    firsts[distinct] = known
    commonest = most = 0
    for value in range(distinct):
        if firsts[value + 1] - firsts[value] > most:
            commonest, most = value, firsts[value + 1] - firsts[value]
    pieces = max(min((known - most) // _ROWS_PER_PIECE, most_pieces), _FEWEST_PIECES)
    knots, places, count, usual = np.empty(distinct), np.empty(distinct), 0, 0
    for value in range(distinct):
        place = (firsts[value] + firsts[value + 1]) / (4 * known) + value / (2 * max(distinct - 1, 1))
        needed = value in (0, commonest, distinct - 1)
        needed = needed or (firsts[value + 2] - firsts[value]) * pieces >= 2 * known
        if needed or (place - places[count - 1]) * pieces >= 1:
            usual = count if value == commonest else usual
            knots[count], places[count] = ordered[firsts[value]], place
            count += 1
    return knots[:count].copy(), places[:count].copy(), usual
