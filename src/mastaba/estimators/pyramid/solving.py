"""The middle steps of a fit: route each row to its cells, and solve one cell. Both are pure functions."""

from typing import NamedTuple

import numpy as np

from mastaba.columns.labels import signs
from mastaba.engine.arrays import Array
from mastaba.engine.dual import Problem, Solution, solve
from mastaba.engine.kernels import Kernel, Stored, kernel_of
from mastaba.engine.panels import panel_sums, to_panels
from mastaba.engine.threads import thread_map
from mastaba.estimators.base import Rows
from mastaba.estimators.pyramid.planning import Draft, Level, features_of
from mastaba.estimators.pyramid.tuning import row_ridges
from mastaba.validation.splits import row_hashes

_TOLERANCE, _STEPS_PER_ROW = 0.1, 50  # scores are compared with ±1, and a tighter fit predicts no better
_MOST_STORED = 10_500  # rows; their kernel matrix takes 440 MB
_WORTH_STORING = 45  # the cost of a kernel value, times the number of scores
_OVERFULL = 2  # times the cell size; past it a cell is solved in parts, which are averaged


class Lines(NamedTuple):
    """Training rows as one level's cells need them."""

    features: Array
    codes: Array
    weights: Array
    held: Array

    def take(self, rows: Array | slice) -> "Lines":
        return Lines(*(part[rows] for part in self))


class Solved(NamedTuple):
    """One cell's SVM, and what it made of its probes before it had seen the held-out rows."""

    vectors: Array
    weights: Array
    intercept: Array
    probe_scores: Array


def route(draft: Draft, level: Level, rows: Rows, places: Array, threads: int) -> tuple[Lines, Array]:
    """The lines of any part of the table, and the two cells that each belongs to (one, if named twice)."""
    features = features_of(level.encoder, rows.values, threads)
    lines = Lines(
        features, rows.codes, rows.weights / draft.mean_weight, draft.held[level.round].covers(places)
    )
    return lines, level.tree.route(features, threads)[0]


def members(pairs: Array, cells: int) -> list[Array]:
    """The rows of each cell, from the pairs that `route` gives."""
    if cells == 1:
        return [np.arange(len(pairs))]
    flat = pairs.ravel().astype(np.min_scalar_type(cells))  # a narrow type is sorted by radix
    return np.split(np.argsort(flat, kind="stable") // 2, np.cumsum(np.bincount(flat, minlength=cells))[:-1])


def solve_cell(level: Level, cell: int, lines: Lines, classes: int, threads: int) -> Solved:
    """The result does not depend on the order of the lines."""
    lines = _merged(lines)
    count = 1 + len(lines.codes) // (_OVERFULL * level.cell_size)
    parts = [_solve_part(level, lines.take(slice(at, None, count)), classes, threads) for at in range(count)]
    features = np.concatenate([lines.features[at::count] for at in range(count)])
    probes = level.probes.rows[slice(*np.searchsorted(level.probes.cells, [cell, cell + 1]))]
    first, last = (_averaged(features, list(solutions)) for solutions in zip(*parts, strict=True))
    formula, edges = level.kernel.formula, np.array([0, len(first[0])])
    kernel = formula.kind == "manhattan", formula.coef0
    sums = panel_sums(level.probes.features, probes, 0 * probes, edges, first[0], first[1], *kernel)
    return Solved(*last, sums + first[2])


def _merged(lines: Lines) -> Lines:
    """Copies become one line with their total weight. Lines come in the order of their hashes."""
    keys = row_hashes(lines.features, 0) + (2 * lines.codes + lines.held).astype(np.uint64)
    order = np.lexsort((lines.weights, keys))
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[:1]] + 1))
    weights = np.add.reduceat(lines.weights[order], starts) if len(order) else lines.weights
    return lines.take(order[starts])._replace(weights=weights)


def _solve_part(
    level: Level, lines: Lines, classes: int, threads: int
) -> tuple[list[Solution], list[Solution]]:
    """Per score, the solution without the held-out rows, and the one with them."""
    targets, ridge = signs(lines.codes, classes).T, row_ridges(level.kernel.ridge, lines.weights)
    mixed = np.count_nonzero(np.abs(targets.sum(1)) < len(ridge))
    kernel = _kernel(level, lines, mixed, threads) if mixed else None
    inner = threads if len(targets) == 1 else 1

    def both(labels: Array) -> tuple[Solution, Solution]:
        if kernel is None or labels.min() == labels.max():
            return (Solution(0 * labels, float(np.sign(labels.sum())), 0, True, labels),) * 2
        whole, steps = Problem.squared_hinge(labels.copy(), ridge), _STEPS_PER_ROW * len(labels) + 1000
        without = Problem.squared_hinge(labels * ~lines.held, ridge)._replace(target=whole.target)
        first = solve(kernel, without, _TOLERANCE, inner, max_steps=steps)
        return first, solve(kernel, whole, _TOLERANCE, inner, max_steps=steps, start=first)

    first, last = zip(*thread_map(both, targets, threads), strict=True)
    return list(first), list(last)


def _kernel(level: Level, lines: Lines, scores: int, threads: int) -> Kernel:
    kernel = kernel_of(lines.features, level.kernel.formula)
    if len(kernel) <= _MOST_STORED and (kernel.cost * scores > _WORTH_STORING or len(kernel) < 2000):
        stored = Stored.of(kernel, threads)
        stored.is_block = True
        return stored
    return kernel


def _averaged(features: Array, parts: list[list[Solution]]) -> tuple[Array, Array, Array]:
    """The support vectors and weights, as panels, and the intercept of the parts' mean."""
    weights = np.hstack([[solution.coefficients for solution in part] for part in parts]).T / len(parts)
    intercept, used = (
        np.mean([[solution.intercept for solution in part] for part in parts], axis=0),
        weights.any(1),
    )
    return to_panels(features[used]), to_panels(weights[used]), intercept
