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
from mastaba.engine.pair_steps import extremes, intercept, pair_steps
from mastaba.engine.threads import checkpoint
from mastaba.engine.working_sets import WORKING_SET, Chooser, State, undecided

_ROUND_GAIN = 0.03  # a round shrinks its rows' gap to this share of the whole gap
_RECURSION_GAIN = 0.05
_RECURSE_BELOW = 0.6  # the share of undecided rows at which the others are set aside
_STEPS_PER_ROW = 20  # in a round. A working set that needs more is zigzagging, and gets Newton steps
_STEPS_BETWEEN_NEWTON = 2  # per row, for as long as the Newton steps gain more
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
    state = State(problem.target.copy(), np.zeros(rows), problem.low, problem.high, problem.ridge)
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

    def run(self, kernel: Kernel, state: State, tol: float) -> bool:
        """Improve `state` until its gap is under `tol`. False if it had to stop short."""
        every, rounding = np.arange(len(kernel)), kernel.rounding()
        computed, chooser = 2 * min(len(every), WORKING_SET) * len(every), Chooser()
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
                chooser, part, last_hope = Chooser(), state.take(rows), True
                self.run(kernel.subset(rows), part, max(tol, _RECURSION_GAIN * gap))
                state.residual[rows], stale = part.residual, np.delete(every, rows)
            else:
                rows = chooser.rows(kernel, state, top, bottom)
                part, stale, last_hope = state.take(rows), every, chooser.only_worst
                part.residual -= (top + bottom) / 2
                stop = max(0.9 * tol, _ROUND_GAIN * gap * (len(every) > WORKING_SET))
                self._optimise(kernel, rows, part, stop)
                chooser.learn(rows, part, state.c[rows])
            change = part.c - state.c[rows]
            moved, change = rows[change != 0], change[change != 0]
            if last_hope and not len(moved):
                return False
            state.residual[stale] -= kernel.sum(stale, moved, change, self.threads)
            if stale is every:
                state.residual[moved] -= state.ridge[moved] * change
            state.c[rows] = part.c
            computed += len(stale) * len(moved)

    def _optimise(self, kernel: Kernel, rows: Array, part: State, stop: float) -> None:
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


def _noise(rounding: Array, c: Array) -> float:
    """The random walk of the kernel's rounding errors in one residual."""
    errors = rounding * c
    return math.sqrt(np.einsum("i,i", errors, errors))


def _rounding_is_small(kernel: Kernel, problem: Problem, state: State, tol: float) -> bool:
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
