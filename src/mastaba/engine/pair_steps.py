"""Optimises some rows of the dual problem, two at a time.

The choice of pairs is that of Fan, Chen and Lin, "Working Set Selection Using Second Order Information
for Training Support Vector Machines". `dual.py` states the problem and its symbols.
"""

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import compiled, compiled_strictly
from mastaba.engine.lanes import (
    CACHE_LINE,
    filled,
    greatest,
    if_greater,
    item,
    lane_count,
    larger,
    load,
    multiply_add,
    rough_inverse,
    store,
)

_BARRED = 1e30  # added to a residual, it takes the row out of a choice


@compiled_strictly
def pair_steps(
    K: Array, ridge: Array, residual: Array, c: Array, low: Array, high: Array, stop: float, most: int
) -> int:
    """Improve `c` until its gap is under `stop`, in `most` steps at most. Returns the steps taken.

    `K` is a padded block. `residual` is best centred on the intercept.
    """
    count, stride, lanes = len(c), K.shape[1], lane_count(K)
    room = np.empty(4 * stride + lanes + CACHE_LINE, K.dtype)
    room = room[(-np.intp(room.ctypes.data) % CACHE_LINE) // room.itemsize :]
    r, no_rise, no_fall, half_diagonal = room, room[stride:], room[2 * stride :], room[3 * stride :]
    numbers, end, flattest = room[4 * stride :], -(-count // lanes) * lanes, 1e-30
    for k in range(stride):
        r[k], no_rise[k], no_fall[k], half_diagonal[k] = 0, _BARRED, _BARRED, 0
    for k in range(count):
        r[k], half_diagonal[k] = residual[k], (K[k, k] + ridge[k]) / 2
        no_rise[k], no_fall[k] = 0 if c[k] < high[k] else _BARRED, 0 if c[k] > low[k] else _BARRED
    for k in range(lanes):
        numbers[k] = k
    i = j = np.intp(0)
    step = 0.0
    for taken in range(most):
        # Apply the last step, and find the row i that most wants to rise.
        best, where = filled(K, -_BARRED), filled(K, 0)
        for k in range(0, end, lanes):
            updated = multiply_add(load(K, j * stride + k) - load(K, i * stride + k), step, load(r, k))
            store(r, k, updated)
            wish = updated - load(no_rise, k)
            where, best = if_greater(wish, best, k, where), larger(wish, best)
        top = greatest(best)
        i = np.intp(greatest(if_greater(top, best, 0, where + load(numbers, 0))))
        # Find the row j whose fall gains most with it.
        best, widest, own = filled(K, 0), filled(K, 0), half_diagonal[i]
        flattest = abs(own) * (1e-7 if K.itemsize == 4 else 1e-15) + 1e-30
        for k in range(0, end, lanes):
            gap = larger(top - load(r, k) - load(no_fall, k), 0)
            curvature = larger(load(half_diagonal, k) + own - load(K, i * stride + k), flattest)
            gain = gap * rough_inverse(curvature) * gap
            where, best, widest = if_greater(gain, best, k, where), larger(gain, best), larger(gap, widest)
        most_gain = greatest(best)
        if not (greatest(widest) >= stop and most_gain > 0):
            return taken
        j = np.intp(greatest(if_greater(most_gain, best, 0, where + load(numbers, 0))))
        if max(i, j) >= count:  # only if the kernel is not finite
            return taken
        bend = max(np.float64(own) + half_diagonal[j] - K[i, j], flattest)
        step = min((np.float64(r[i]) - r[j]) / (2 * bend), high[i] - c[i], c[j] - low[j])
        r[i], r[j] = r[i] - step * ridge[i], r[j] + step * ridge[j]
        c[i] = high[i] if step == high[i] - c[i] else c[i] + step
        c[j] = low[j] if step == c[j] - low[j] else c[j] - step
        no_rise[i], no_fall[i] = 0 if c[i] < high[i] else _BARRED, 0 if c[i] > low[i] else _BARRED
        no_rise[j], no_fall[j] = 0 if c[j] < high[j] else _BARRED, 0 if c[j] > low[j] else _BARRED
    return most


@compiled
def extremes(residual: Array, c: Array, low: Array, high: Array) -> tuple[float, float]:
    """The highest residual of a row that can rise, and the lowest of one that can fall."""
    top, bottom = -np.inf, np.inf
    for k in range(len(c)):
        rising = residual[k] if c[k] < high[k] else -np.inf
        falling = residual[k] if c[k] > low[k] else np.inf
        top, bottom = rising if rising > top else top, falling if falling < bottom else bottom
    return top, bottom


@compiled
def intercept(residual: Array, c: Array, low: Array, high: Array) -> float:
    """The free rows' mean residual. With none, the middle of what the others allow, or the nearest to 0."""
    total = count = 0.0
    for k in range(len(c)):
        if low[k] < c[k] < high[k]:
            total, count = total + residual[k], count + 1
    if count:
        return total / count
    top, bottom = extremes(residual, c, low, high)
    return (top + bottom) / 2 if abs(top + bottom) < np.inf else min(max(0.0, top), bottom)


@compiled
def solve_small(
    K: Array, rows: Array, edges: Array, target: Array, low: Array, high: Array, tol: float, most: int
) -> tuple[Array, Array, Array]:
    """Many problems on parts of one stored kernel, laid end to end, with none of Python's overhead.

    Returns c, and each one's intercept and steps. The intercept is NaN where `most` steps were too few.
    """
    c, intercepts, steps = np.zeros(len(rows)), np.empty(len(edges) - 1), np.zeros(len(edges) - 1, np.int64)
    for problem in range(len(steps)):
        span, count = slice(edges[problem], edges[problem + 1]), edges[problem + 1] - edges[problem]
        own, part, residual = rows[span], c[span], target[span].copy()
        block = np.zeros((count, -(-count // lane_count(K)) * lane_count(K)))
        for i in range(count):
            for j in range(count):
                block[i, j] = item(K, own[i] * K.shape[1] + item(own, j))
        steps[problem] = pair_steps(
            block, np.zeros(count), residual, part, low[span], high[span], 0.9 * tol, most
        )
        for i in range(count):
            for j in range(count if part[i] else 0):
                residual[j] -= block[i, j] * part[i]
        top, bottom = extremes(residual, part, low[span], high[span])
        intercepts[problem] = (
            intercept(residual, part, low[span], high[span]) if top - bottom < tol else np.nan
        )
    return c, intercepts, steps
