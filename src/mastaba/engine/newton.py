"""Newton steps for a working set on which pair steps zigzag: a huge C, or a kernel of low rank.

There the optimum lies far along directions with almost no curvature, which take many rows at once.
`dual.py` states the problem and its symbols.
"""

import numpy as np
from scipy.linalg.blas import dger

from mastaba.engine.arrays import Array
from mastaba.engine.threads import single_threaded_blas

_MOST_ROWS = 400  # the inverse costs about as much as the round's pair steps did


def newton_steps(block: Array, residual: Array, before: Array, c: Array, low: Array, high: Array) -> None:
    """Improve the free part of `c` in place. `residual` is the one that `before` had."""
    moved = np.flatnonzero(c != before)
    free = moved[(c[moved] > low[moved]) & (c[moved] < high[moved])]
    free = free[np.argsort(-np.abs(c - before)[free], kind="stable")[:_MOST_ROWS]]
    if len(free) < 3:
        return
    with single_threaded_blas(), np.errstate(all="ignore"):
        slope = residual[free] - block[np.ix_(free, moved)] @ (c - before)[moved]
        curvature = block[np.ix_(free, free)].astype(float)
        curvature += np.eye(len(free)) * np.abs(curvature.diagonal()).sum() * np.finfo(block.dtype).eps
        c[free] = _slide(curvature, slope, c[free], low[free], high[free])


def _slide(curvature: Array, slope: Array, c: Array, low: Array, high: Array) -> Array:
    """Head for the optimum. Each row that meets its bound stays there, and the others turn."""
    bordered = np.pad(curvature, (0, 1), constant_values=curvature[0, 0])  # the border holds sum(c) still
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
