"""Newton steps for a working set on which pair steps zigzag: a huge C, or a kernel of low rank.

There the optimum lies far along directions with almost no curvature, which take many rows at once.
`dual.py` states the problem and its symbols.
"""

import numpy as np
from scipy.linalg.blas import dger

from mastaba.engine.arrays import Array
from mastaba.engine.threads import single_threaded_blas

MOST_FREE_ROWS = 700  # the inverse then costs about as much as a round of pair steps
_DAMPING = 1e-9  # less, and the updates of the inverse lose their digits


def newton_steps(
    block: Array, ridge: Array, residual: Array, before: Array, c: Array, low: Array, high: Array
) -> bool:
    """Improve the free part of `c` in place. `block` is float64, and `residual` is the one that `before` had.

    True if that gained more than the way from `before` to `c` did.
    """
    free, change = np.flatnonzero((c > low) & (c < high)), c - before
    if len(free) < 3:
        return False
    with single_threaded_blas(), np.errstate(all="ignore"):
        slope = residual - block[:, : len(c)] @ change - ridge * change
        curvature = block[np.ix_(free, free)] + np.diag(ridge[free])
        slid = _slide(curvature, slope[free], c[free], low[free], high[free])
        way, c[free] = slid - c[free], slid
        return bool(way @ (2 * slope[free] - curvature @ way) > change @ (residual + slope))


def _slide(curvature: Array, slope: Array, c: Array, low: Array, high: Array) -> Array:
    """Head for the optimum. Each row that meets its bound stays there, and the others turn."""
    bordered = np.pad(curvature, (0, 1), constant_values=curvature[0, 0])  # the border holds sum(c) still
    bordered[np.diag_indices(len(c))] += _DAMPING * np.abs(curvature.diagonal()).mean()
    bordered[-1, -1] = 0
    try:
        inverse = np.linalg.inv(bordered)
    except np.linalg.LinAlgError:
        return c
    inverse, moving = np.asfortranarray(inverse[:-1, :-1]), np.ones(len(c), bool)
    for _ in range(len(c) - 1):
        way = inverse @ (slope - slope[moving].mean())
        way = (way - way[moving].mean()) * moving  # keeps sum(c) whatever the inverse's rounding
        turn = curvature @ way
        room = np.where(way > 0, high - c, low - c) / way
        room[way == 0] = np.inf
        blocked, gain, bend = room.argmin(), slope @ way, turn @ way
        step = min(room[blocked], gain / bend if bend > 0 else np.inf)
        if not (gain > 0 and 0 <= step < np.inf):
            break
        c, slope = np.clip(c + step * way, low, high), slope - step * turn
        if step < room[blocked]:
            break
        c[blocked], moving[blocked] = high[blocked] if way[blocked] > 0 else low[blocked], False
        column = inverse[:, blocked].copy()
        inverse = dger(-1 / column[blocked], column, column, a=inverse, overwrite_a=True)
    return c
