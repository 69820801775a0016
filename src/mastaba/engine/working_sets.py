"""Which rows the dual solver takes next. `dual.py` states the problem and its symbols."""

from dataclasses import dataclass

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import compiled
from mastaba.engine.kernels import Kernel
from mastaba.engine.pair_steps import intercept

WORKING_SET = 1024  # its block stays in cache, and a round still outweighs Python's overhead
_LOCAL_ABOVE = 0.2  # the share of free rows at which neighbourhoods pay
_SPREAD_ABOVE = 0.15  # the share of moved rows that reach their cap, at which a fair sample pays
_FEW_MOVES = WORKING_SET // 10
_GOLDEN = 0.618  # the step in a sample's phase, so that each sample falls between the last ones
_BINS = 512


@dataclass
class State:
    """The state of some rows. `residual` and `c` change in place."""

    residual: Array
    c: Array
    low: Array
    high: Array
    ridge: Array

    @property
    def box(self) -> tuple[Array, Array, Array, Array]:
        return self.residual, self.c, self.low, self.high

    def take(self, rows: Array) -> "State":
        return State(self.residual[rows], self.c[rows], self.low[rows], self.high[rows], self.ridge[rows])

    def free(self) -> Array:
        return (self.c > self.low) & (self.c < self.high)


class Chooser:
    """Picks each working set by how the last one went.

    The usual set is the worst rows, with those that have just become free. But where the classes overlap,
    most rows must go to their cap. The worst then lie together, so a few steps satisfy them all, and upset
    another patch. A fair sample of the breaching rows keeps the balance, and hundreds of it move at once.
    """

    def __init__(self) -> None:
        self.kept: Array = np.empty(0, np.int64)
        self.local = self.spread = self.only_worst = False
        self.phase = 0.0

    def rows(self, kernel: Kernel, state: State, top: float, bottom: float) -> Array:
        """Afterwards, `only_worst` says that if these rows cannot move, no others will."""
        if len(kernel) <= WORKING_SET or kernel.is_block:
            self.only_worst = True
            return np.arange(len(kernel))
        self.local = not self.local and state.free().mean() > _LOCAL_ABOVE
        self.only_worst = False
        if self.local:
            self.kept, self.spread = self.kept[:0], False
            return _neighbourhood(kernel, state, top, bottom)
        if self.spread:
            level = intercept(*state.box)
            breaching = undecided(*state.box, level, level)
            if len(breaching) > WORKING_SET:
                self.kept, self.phase = self.kept[:0], (self.phase + _GOLDEN) % 1
                places = (np.arange(WORKING_SET) + self.phase) * (len(breaching) / WORKING_SET)
                return breaching.take(places.astype(np.int64), mode="clip")
        self.spread, self.only_worst = False, not len(self.kept)
        return _worst(*state.box, top, bottom, self.kept, WORKING_SET)

    def learn(self, rows: Array, part: State, before: Array) -> None:
        """`part` is the solved state of `rows`, whose coefficients were `before`."""
        moved, free = part.c != before, part.free()
        moves, capped = int(moved.sum()), int((moved & ~free & (part.c != 0)).sum())
        self.spread = capped > _SPREAD_ABOVE * moves and not (self.spread and moves < _FEW_MOVES)
        free[np.searchsorted(rows, self.kept)] = False
        self.kept = rows[free][: WORKING_SET // 2 if moves else 0]


def _neighbourhood(kernel: Kernel, state: State, top: float, bottom: float) -> Array:
    """The rows most like the worst one. Such rows undo each other's steps unless solved together."""
    excess = state.residual - (top + bottom) / 2
    breach = np.maximum(excess * (state.c < state.high), -excess * (state.c > state.low))
    likeness = kernel.sum(np.arange(len(kernel)), np.array([breach.argmax()]), np.ones(1), 1)
    priority = likeness * (breach + 0.2 * (top - bottom)) * (breach > 0)
    return np.sort(np.argpartition(-priority, WORKING_SET)[:WORKING_SET])


@compiled
def undecided(residual: Array, c: Array, low: Array, high: Array, top: float, bottom: float) -> Array:
    """The rows that can rise from above `bottom`, or fall from below `top`."""
    rows, count = np.empty(len(c) + 1, np.int64), 0
    for k in range(len(c)):
        rows[count] = k
        count += ((c[k] < high[k]) & (residual[k] > bottom)) | ((c[k] > low[k]) & (residual[k] < top))
    return rows[:count]


@compiled
def _worst(
    residual: Array, c: Array, low: Array, high: Array, top: float, bottom: float, kept: Array, size: int
) -> Array:
    """`kept`, and the worst rows on each side up to `size` in all, found by a histogram of residuals."""
    scale, rows = (_BINS - 1) / (top - bottom), len(c)
    ranks, counts = np.empty((2, rows), np.int32), np.zeros((2, _BINS + 2), np.int64)
    for k in range(rows):
        # Rank 0 is only the very worst, so that the pair that defines the gap is always chosen.
        rise, fall = (top - residual[k]) * scale, (residual[k] - bottom) * scale
        ranks[0, k] = np.ceil(min(rise, 2.0 * _BINS) / 2) if c[k] < high[k] else _BINS + 1
        ranks[1, k] = np.ceil(min(fall, 2.0 * _BINS) / 2) if c[k] > low[k] else _BINS + 1
    taken = np.zeros(rows, np.bool_)
    for k in kept:
        taken[k], ranks[0, k], ranks[1, k] = True, _BINS + 1, _BINS + 1
    for k in range(rows):
        counts[0, np.uint32(ranks[0, k])] += 1
        counts[1, np.uint32(ranks[1, k])] += 1
    for side in range(2):
        room, last = (size - len(kept)) // 2, 0
        while last < _BINS and counts[side, last] < room:
            room -= counts[side, last]
            last += 1
        share, due = room / max(counts[side, last], 1), 0.999  # ties are spread over the rows
        for k in range(rows):
            if ranks[side, k] <= last:
                due += share if ranks[side, k] == last else 1.0
                if due >= 1:
                    taken[k], due = True, due - 1
    chosen, count = np.empty(rows + 1, np.int64), 0
    for k in range(rows):
        chosen[count] = k
        count += taken[k]
    return chosen[:count]
