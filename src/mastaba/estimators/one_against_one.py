"""Trains an exact SVM for every pair of classes, on one kernel."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.dual import WORKING_SET, Problem, Solution, solve
from mastaba.engine.kernels import Kernel
from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_map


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
    members = [np.flatnonzero((codes == code) & (costs > 0)) for code in range(classes)]
    pairs = list(combinations(range(classes), 2))
    solutions = _solve_pairs(kernel, members, pairs, costs, limits)
    weights = np.zeros((len(codes), classes - 1))
    for (first, second), solution in zip(pairs, solutions, strict=True):
        weights[members[first], second - 1] = solution.coefficients[: len(members[first])]
        weights[members[second], first] = solution.coefficients[len(members[first]) :]
    used = weights.any(axis=1)
    support = np.concatenate([rows[used[rows]] for rows in members])
    return Machines(
        support,
        np.searchsorted(codes[support], np.arange(classes + 1)),
        weights[support],
        np.array([solution.intercept for solution in solutions]),
        np.array([solution.steps for solution in solutions]),
        all(solution.converged for solution in solutions),
    )


def _solve_pairs(
    kernel: Kernel, members: list[Array], pairs: list[tuple[int, int]], costs: Array, limits: Limits
) -> list[Solution]:
    announce, solved = announcer(), {}

    def solve_pair(pair: tuple[int, int], threads: int, cache_bytes: float) -> None:
        first, second = members[pair[0]], members[pair[1]]
        rows, y = np.concatenate([first, second]), np.repeat([1.0, -1.0], [len(first), len(second)])
        if len(first) and len(second):
            problem = Problem.hinge(y, costs[rows])
            solved[pair] = solve(
                kernel.subset(rows), problem, limits.tol, threads, cache_bytes, limits.max_steps
            )
        else:
            solved[pair] = Solution(np.zeros(len(rows)), 1.0 if len(first) else -1.0, 0, True)
        announce("Solving pairs of classes", len(solved), len(pairs))

    # A thread per pair keeps every core busy, unless one pair is most of the work: it gets them all.
    work = {pair: (len(members[pair[0]]) + len(members[pair[1]]) + WORKING_SET) ** 2 for pair in pairs}
    queue, left = sorted(pairs, key=work.__getitem__, reverse=True), sum(work.values())
    while queue and work[queue[0]] * limits.threads > left:
        left -= work[queue[0]]
        solve_pair(queue.pop(0), limits.threads, limits.cache_bytes)
    thread_map(lambda pair: solve_pair(pair, 1, limits.cache_bytes / limits.threads), queue, limits.threads)
    return [solved[pair] for pair in pairs]
