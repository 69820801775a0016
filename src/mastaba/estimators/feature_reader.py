"""Encodes a table a few rows at a time, so that the whole of it is never copied."""

from collections.abc import Callable

import numpy as np

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled
from mastaba.stages.curves import FARTHEST, Curves


def feature_reader(curves: Curves, values: Matrix) -> Callable[[Array], Array]:
    """From row numbers to their features, under a standard encoding."""
    if not curves.extends.all():
        return lambda rows: curves.evaluate(values[rows])
    # Numbers alone: every curve is one straight line, which vectorises along a row.
    (left, right), (below, above, fill) = curves.knots.reshape(-1, 2).T, curves.heights.reshape(-1, 3).T
    lines = np.array([left, 1 / (right - left), below, above - below, fill])
    return lambda rows: _along(dense(values[rows]), lines)


@compiled
def _along(cells: Array, lines: Array) -> Array:
    """Overwrites `cells`."""
    for row in range(len(cells)):
        for column in range(cells.shape[1]):
            share = (cells[row, column] - lines[0, column]) * lines[1, column]
            share = -FARTHEST if share < -FARTHEST else 1 + FARTHEST if share > 1 + FARTHEST else share
            height, fill = lines[2, column] + share * lines[3, column], lines[4, column]
            cells[row, column] = height if share == share else fill
    return cells
