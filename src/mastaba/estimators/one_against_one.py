"""Trains an exact SVM for every pair of classes, on one kernel."""

from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.dual import Problem, solve
from mastaba.engine.kernels import Kernel
from mastaba.engine.pair_steps import solve_small
from mastaba.engine.progress import announcer
from mastaba.engine.threads import checkpoint, thread_map
from mastaba.engine.working_sets import WORKING_SET

_SMALL_PAIR = 100  # rows, on average; below it a pair takes less time than calling the solver does
_SMALL_PAIR_WORK = 5e6  # the same goes for a larger pair whose kernel costs less than this
_BAND_ROWS, _MOST_BLOCK_BYTES = 500, 2**25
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
    size = 2 * len(order) / classes
    if classes > 2 and (size < _SMALL_PAIR or size**2 * max(kernel.cost, 30) < _SMALL_PAIR_WORK):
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
        self.order, self.counts, self.sides = order, counts, sides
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
        """Classes are put in bands. All pairs between two bands are one call, on one block."""
        most = _SMALL_PAIR_STEPS if limits.max_steps < 0 else min(limits.max_steps, _SMALL_PAIR_STEPS)
        bands = (np.cumsum(self.counts) - self.counts) // _BAND_ROWS
        row_bands, keys = np.repeat(bands, self.counts), bands[self.sides] @ (bands[-1] + 1, 1)
        jobs = np.unique(keys).tolist()
        room = min(_MOST_BLOCK_BYTES, limits.cache_bytes / min(limits.threads, len(jobs)))

        def solve_bands(key: int) -> None:
            first, second = divmod(key, bands[-1] + 1)
            rows = np.sort(self.order[(row_bands == first) | (row_bands == second)])
            if 8 * len(rows) ** 2 > room:
                return
            matrix = dense(kernel.precise().block(rows, max(1, limits.threads // len(jobs))))
            pairs, places = np.flatnonzero(keys == key), np.empty(len(kernel), np.int64)
            places[rows] = np.arange(len(rows))
            for at in range(0, len(pairs), _SMALL_PAIRS_A_CALL):
                checkpoint()
                some = pairs[at : at + _SMALL_PAIRS_A_CALL]
                sizes = self.edges[some + 1] - self.edges[some]
                edges = np.append(0, np.cumsum(sizes))
                span = np.arange(edges[-1]) + np.repeat(self.edges[some] - edges[:-1], sizes)
                parts = (part[span] for part in self.problem[:3])
                solved = solve_small(matrix, places[self.rows[span]], edges, *parts, float(limits.tol), most)
                self.coefficients[span], self.intercepts[some], self.steps[some] = solved

        thread_map(solve_bands, jobs, limits.threads)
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
