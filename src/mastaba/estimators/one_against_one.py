"""Trains an exact SVM for every pair of classes, on one kernel."""

from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.dual import WORKING_SET, Problem, solve
from mastaba.engine.kernels import Kernel
from mastaba.engine.pair_steps import solve_small
from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_map

_SMALL_PAIR = 100  # rows, on average; below it a pair takes less time than calling the solver does
_SMALL_PAIR_STEPS = 3000
_SMALL_PAIRS_A_CALL = 1000  # so that Ctrl-C is seen


class Limits(NamedTuple):
    tol: float
    threads: int
    cache_bytes: float
    max_steps: int


class Machines(NamedTuple):
    """The fields of `PairSums`, and how each pair's solve went."""

    support: Array
    groups: Array
    weights: Array
    intercept: Array
    steps: Array
    converged: bool


def train_pairs(kernel: Kernel, codes: Array, costs: Array, classes: int, limits: Limits) -> Machines:
    """`costs` is each row's C. A row with none is left out, and a class with no rows loses every pair."""
    order = np.flatnonzero(costs > 0)
    order = order[np.argsort(codes[order], kind="stable")]
    pairs = _Pairs(order, np.bincount(codes[order], minlength=classes), costs)
    if classes > 2 and 2 * len(order) < _SMALL_PAIR * classes and 8 * len(kernel) ** 2 <= limits.cache_bytes:
        pairs.solve_small(kernel, limits)
    pairs.solve_rest(kernel, limits)
    weights = np.zeros((len(codes), classes - 1))
    weights[pairs.rows, pairs.weight_columns] = pairs.coefficients
    support = order[weights[order].any(axis=1)]
    groups = np.searchsorted(codes[support], np.arange(classes + 1))
    return Machines(support, groups, weights[support], pairs.intercepts, pairs.steps, pairs.converged)


class _Pairs:
    """Every pair's problem, laid end to end: the first class's rows, then the second's."""

    def __init__(self, order: Array, counts: Array, costs: Array) -> None:
        numbers = np.arange(len(counts))
        sides = np.argwhere(numbers[:, None] < numbers)
        sizes = counts[sides].ravel()
        ends = np.cumsum(sizes)
        self.edges = np.append(0, ends[1::2])
        self.rows = order[np.arange(ends[-1]) + np.repeat(np.cumsum(counts)[sides].ravel() - ends, sizes)]
        self.weight_columns = np.repeat(sides[:, ::-1] - (1, 0), sizes)  # LIBSVM's layout
        self.problem = Problem.hinge(np.repeat(1.0 - np.arange(len(sizes)) % 2 * 2, sizes), costs[self.rows])
        self.coefficients, self.steps = np.zeros(len(self.rows)), np.zeros(len(sides), np.int64)
        self.walkovers = np.where(sizes[::2] == 0, -1.0, np.where(sizes[1::2] == 0, 1.0, np.nan))
        self.intercepts = self.walkovers.copy()  # NaN until solved
        self.converged = True

    def solve_small(self, kernel: Kernel, limits: Limits) -> None:
        matrix = dense(kernel.precise().block(np.arange(len(kernel)), limits.threads))
        most = _SMALL_PAIR_STEPS if limits.max_steps < 0 else min(limits.max_steps, _SMALL_PAIR_STEPS)

        def solve_some(first: int) -> None:
            some, edges = (
                slice(first, first + _SMALL_PAIRS_A_CALL),
                self.edges[first:][: _SMALL_PAIRS_A_CALL + 1],
            )
            span = slice(edges[0], edges[-1])
            parts = (part[span] for part in self.problem[:3])
            solved = solve_small(matrix, self.rows[span], edges - edges[0], *parts, float(limits.tol), most)
            self.coefficients[span], self.intercepts[some], self.steps[some] = solved

        thread_map(solve_some, range(0, len(self.steps), _SMALL_PAIRS_A_CALL), limits.threads)
        self.intercepts = np.where(np.isnan(self.walkovers), self.intercepts, self.walkovers)

    def solve_rest(self, kernel: Kernel, limits: Limits) -> None:
        announce, unsolved = announcer(), np.flatnonzero(np.isnan(self.intercepts))
        solved = []

        def solve_pair(pair: int, threads: int, cache_bytes: float) -> None:
            span = slice(self.edges[pair], self.edges[pair + 1])
            problem, own = Problem(*(part[span] for part in self.problem)), kernel.subset(self.rows[span])
            solution = solve(own, problem, limits.tol, threads, cache_bytes, limits.max_steps)
            self.coefficients[span], self.intercepts[pair], self.steps[pair] = solution[:3]
            solved.append(solution.converged)
            announce("Solving pairs of classes", len(solved), len(unsolved))

        # A thread per pair keeps every core busy, unless one pair is most of the work: it gets them all.
        work = (np.diff(self.edges) + WORKING_SET) ** 2
        queue, left = sorted(unsolved.tolist(), key=work.__getitem__, reverse=True), work[unsolved].sum()
        while queue and work[queue[0]] * limits.threads > left:
            left -= work[queue[0]]
            solve_pair(queue.pop(0), limits.threads, limits.cache_bytes)
        thread_map(
            lambda pair: solve_pair(pair, 1, limits.cache_bytes / limits.threads), queue, limits.threads
        )
        self.converged = all(solved)
