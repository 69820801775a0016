"""The dual solver. With c = y·alpha, and `target` the labels ±1, it solves

    min  c'(K + diag(ridge))c / 2 - target'c   with   low <= c <= high,  sum(c) = 0.

The residual is target - (K + diag(ridge))c. At the optimum it equals the intercept on every free row,
and the gap, from the highest residual that can rise to the lowest that can fall, is 0.

Each round solves a working set of rows by pair steps, then updates every residual with one kernel sum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.kernels import Kernel, Stored
from mastaba.engine.newton import MOST_FREE_ROWS, newton_steps
from mastaba.engine.pair_steps import extremes, intercept, pair_steps, undecided, working_set
from mastaba.engine.threads import checkpoint

WORKING_SET = 1024  # its block stays in cache, and a round still outweighs Python's overhead
_ROUND_GAIN = 0.03  # a round shrinks its rows' gap to this share of the whole gap
_RECURSION_GAIN = 0.05
_RECURSE_BELOW = 0.6  # the share of undecided rows at which the others are set aside
_STEPS_PER_ROW = 20  # in a round. A working set that needs more is zigzagging, and gets Newton steps
_STEPS_BETWEEN_NEWTON = 2  # per row, for as long as the Newton steps gain more
_LOCAL_ABOVE = 0.2  # the share of free rows at which neighbourhoods pay
_HOPELESS = 16  # the rounding estimate is cautious; this far under it, the gap is noise
_SPOT_CHECKS = 48
_LEAST_STEP_LIMIT, _STEP_LIMIT_PER_ROW = 20_000_000, 2000


class Problem(NamedTuple):
    """One number per row in each part."""

    target: Array
    low: Array
    high: Array
    ridge: Array

    @classmethod
    def hinge(cls, y: Array, cost: Array) -> "Problem":
        """The classical SVM."""
        return cls(y, np.where(y < 0, -cost, 0.0), np.where(y > 0, cost, 0.0), np.zeros(len(y)))

    @classmethod
    def squared_hinge(cls, y: Array, ridge: Array) -> "Problem":
        """The SVM with a squared loss, where ridge = 1 / 2C. A row whose label is 0 takes no part."""
        return cls(y, np.where(y < 0, -np.inf, 0.0), np.where(y > 0, np.inf, 0.0), ridge)


class Solution(NamedTuple):
    coefficients: Array
    intercept: float
    steps: int
    converged: bool
    residual: Array


@dataclass
class _Rows:
    """The state of some rows. `residual` and `c` change in place."""

    residual: Array
    c: Array
    low: Array
    high: Array
    ridge: Array

    @property
    def box(self) -> tuple[Array, Array, Array, Array]:
        return self.residual, self.c, self.low, self.high

    def take(self, rows: Array) -> "_Rows":
        return _Rows(self.residual[rows], self.c[rows], self.low[rows], self.high[rows], self.ridge[rows])

    def free(self) -> Array:
        return (self.c > self.low) & (self.c < self.high)


def solve(
    kernel: Kernel,
    problem: Problem,
    tol: float,
    threads: int = 1,
    cache_bytes: float = 0,
    max_steps: int = -1,
    start: Solution | None = None,
) -> Solution:
    """Starts in the kernel's own precision, and finishes in float64 if rounding would show.

    It always ends: unconverged after `max_steps` pair steps, or a generous default, or once the gap is
    lost in rounding. Raises OverflowError if the kernel is not finite. `start` solves the same problem
    with narrower bounds.
    """
    if not np.isfinite(kernel.rounding()).all():
        raise OverflowError("the kernel is not finite")
    rows = len(kernel)
    limit = max_steps if max_steps >= 0 else max(_LEAST_STEP_LIMIT, _STEP_LIMIT_PER_ROW * rows)
    state = _Rows(problem.target.copy(), np.zeros(rows), problem.low, problem.high, problem.ridge)
    if start is not None:
        state.c, state.residual = start.coefficients.copy(), start.residual.copy()
    descent = _Descent(threads, cache_bytes, limit)
    converged = descent.run(kernel, state, tol)
    if kernel.dtype == np.float32 and not (converged and _rounding_is_small(kernel, problem, state, tol)):
        kernel = kernel.precise()
        state.residual = _residuals(kernel, problem, state.c, np.arange(rows), threads)
        if not state.c @ (problem.target + state.residual) >= 0:  # worse than no model at all
            state.residual, state.c = problem.target.copy(), np.zeros(rows)
        converged = descent.run(kernel, state, tol)
    if not np.isfinite(state.residual).all():
        raise OverflowError("the kernel is not finite")
    return Solution(state.c, intercept(*state.box), limit - descent.steps_left, converged, state.residual)


@dataclass
class _Descent:
    threads: int
    cache_bytes: float
    steps_left: int
    zigzag: bool = False

    def run(self, kernel: Kernel, state: _Rows, tol: float) -> bool:
        """Improve `state` until its gap is under `tol`. False if it had to stop short."""
        every, rounding = np.arange(len(kernel)), kernel.rounding()
        kept, computed, local = every[:0], 2 * min(len(every), WORKING_SET) * len(every), False
        while True:
            checkpoint()
            top, bottom = extremes(*state.box)
            gap = top - bottom
            if gap < tol:
                return True
            if self.steps_left <= 0 or not _noise(rounding, state.c) / _HOPELESS < gap < math.inf:
                return False
            if Stored.pays(kernel, computed, self.cache_bytes):
                kernel = Stored.of(kernel, self.threads)
            rows = undecided(*state.box, top, bottom) if len(every) > WORKING_SET else every
            if len(rows) < _RECURSE_BELOW * len(every):
                kept, part = every[:0], state.take(rows)
                self.run(kernel.subset(rows), part, max(tol, _RECURSION_GAIN * gap))
                state.residual[rows], stale = part.residual, np.delete(every, rows)
            else:
                whole = len(every) <= WORKING_SET or kernel.is_block
                local = not (local or whole) and state.free().mean() > _LOCAL_ABOVE
                if local:
                    kept, rows = every[:0], _neighbourhood(kernel, state, top, bottom)
                else:
                    rows = every if whole else working_set(*state.box, top, bottom, kept, WORKING_SET)
                part, stale = state.take(rows), every
                part.residual -= (top + bottom) / 2
                self._optimise(
                    kernel, rows, part, max(0.9 * tol, _ROUND_GAIN * gap * (len(every) > WORKING_SET))
                )
                newly_free = part.free()
                newly_free[np.searchsorted(rows, kept)] = False
                retried, kept = not len(kept) and not local, rows[newly_free][: WORKING_SET // 2]
            change = part.c - state.c[rows]
            moved, change = rows[change != 0], change[change != 0]
            if not len(moved):
                if stale is not every or retried:
                    return False
                kept = every[:0]
            state.residual[stale] -= kernel.sum(stale, moved, change, self.threads)
            if stale is every:
                state.residual[moved] -= state.ridge[moved] * change
            state.c[rows] = part.c
            computed += len(stale) * len(moved)

    def _optimise(self, kernel: Kernel, rows: Array, part: _Rows, stop: float) -> None:
        block, before = kernel.block(rows, self.threads), part.c.copy()
        most = min(
            self.steps_left, (_STEPS_BETWEEN_NEWTON if self.zigzag else _STEPS_PER_ROW) * len(rows) + 1000
        )
        taken = pair_steps(block, part.ridge, *part.box, stop, most)
        self.steps_left -= taken
        if taken == most and self.steps_left > 0:
            self.zigzag = part.free().sum() <= MOST_FREE_ROWS and newton_steps(
                kernel.precise().block(rows, self.threads), part.ridge, part.residual, before, *part.box[1:]
            )


def _neighbourhood(kernel: Kernel, state: _Rows, top: float, bottom: float) -> Array:
    """The rows most like the worst one. Such rows undo each other's steps unless solved together."""
    excess = state.residual - (top + bottom) / 2
    breach = np.maximum(excess * (state.c < state.high), -excess * (state.c > state.low))
    likeness = kernel.sum(np.arange(len(kernel)), np.array([breach.argmax()]), np.ones(1), 1)
    priority = likeness * (breach + 0.2 * (top - bottom)) * (breach > 0)
    return np.sort(np.argpartition(-priority, WORKING_SET)[:WORKING_SET])


def _noise(rounding: Array, c: Array) -> float:
    """The random walk of the kernel's rounding errors in one residual."""
    errors = rounding * c
    return math.sqrt(np.einsum("i,i", errors, errors))


def _rounding_is_small(kernel: Kernel, problem: Problem, state: _Rows, tol: float) -> bool:
    """By the cautious estimate or, failing that, in float64 on a sample and on the riskiest rows."""
    rounding = kernel.rounding()
    if 2 * _noise(rounding, state.c) <= tol:
        return True
    rows = np.r_[np.argsort(rounding)[-_SPOT_CHECKS // 3 :], : len(kernel) : 1 + len(kernel) // _SPOT_CHECKS]
    error = _residuals(kernel.precise(), problem, state.c, rows, 1) - state.residual[rows]
    return bool(np.abs(error).max() <= tol / 4)


def _residuals(kernel: Kernel, problem: Problem, c: Array, rows: Array, threads: int) -> Array:
    used = np.flatnonzero(c)
    return (problem.target - problem.ridge * c)[rows] - kernel.sum(rows, used, c[used], threads)
