"""Encodes a table a few rows at a time, so that the whole of it is never copied."""

from collections.abc import Callable

import numpy as np

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled
from mastaba.stages.curves import FARTHEST, Curves
from mastaba.stages.linear import Linear

_FAR_SCORE = 100


def feature_reader(curves: Curves, values: Matrix) -> Callable[[Array], Array]:
    """From row numbers to their features, under a standard encoding."""
    if not curves.extends.all():
        return lambda rows: curves.evaluate(values[rows])
    # Numbers alone: every curve is one straight line, which vectorises along a row.
    lines = _lines(curves)
    return lambda rows: _along(dense(values[rows]), lines)


def folded_scores(curves: Curves, linear: Linear, values: Matrix) -> Array | None:
    """A linear model's scores by one product with the values themselves, which keeps sparse ones sparse.

    None if there is text, a gap, a far-out value, or an offset that would drown its column.
    """
    if not curves.extends.all():
        return None
    left, per_unit, below, rise, _ = _lines(curves)
    if np.abs(left * per_unit).max() > FARTHEST:
        return None
    with np.errstate(all="ignore"):
        scores = values @ (linear.weights * (per_unit * rise)[:, None])
    scores += linear.intercept + (below - left * per_unit * rise) @ linear.weights
    return scores if np.abs(scores).max() < _FAR_SCORE else None


def _lines(curves: Curves) -> Array:
    (left, right), (below, above, fill) = curves.knots.reshape(-1, 2).T, curves.heights.reshape(-1, 3).T
    return np.array([left, 1 / (right - left), below, above - below, fill])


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
