"""The middle steps of a fit: route each row to its cells, and solve one cell. Both are pure functions."""

from typing import NamedTuple

import numpy as np

from mastaba.columns.labels import signs
from mastaba.engine.arrays import Array
from mastaba.engine.dual import Problem, Solution, solve
from mastaba.engine.kernels import Kernel, Stored, kernel_of
from mastaba.engine.panels import Panels, to_panels
from mastaba.engine.points import Workspace
from mastaba.engine.threads import thread_map
from mastaba.engine.working_sets import WORKING_SET
from mastaba.estimators.base import Rows
from mastaba.estimators.pyramid.levels import Level
from mastaba.estimators.pyramid.planning import Draft
from mastaba.estimators.pyramid.tuning import LEAST_RIDGE, row_ridges
from mastaba.stages.base import flow_through
from mastaba.validation.splits import row_hashes

_TOLERANCE, _STEPS_PER_ROW = 0.2, 50  # scores are compared with ±1, and a tighter fit predicts no better
_MOST_STORED = 10_500  # rows; their kernel matrix takes 440 MB
_PASSES, _WRITING, _READING = 3.2, 8, 37  # as measured, and as `Points.cost` counts
_LARGE, _WRITING_LARGE = 3600, 150  # past so many rows, few cells share the price of new pages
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
    features = flow_through(level.encoder, rows.values, threads).features
    held = draft.held[level.round].covers(places)
    lines = Lines(features, rows.codes, rows.weights / draft.mean_weight, held)
    return lines, level.tree.route(features, threads)[0]


def members(pairs: Array, cells: int) -> list[Array]:
    """The rows of each cell, from the pairs that `route` gives."""
    if cells == 1:
        return [np.arange(len(pairs))]
    flat = pairs.ravel().astype(np.min_scalar_type(cells))  # a narrow type is sorted by radix
    return np.split(np.argsort(flat, kind="stable") // 2, np.cumsum(np.bincount(flat, minlength=cells))[:-1])


def solve_cell(
    level: Level, cell: int, lines: Lines, classes: int, threads: int, workspace: Workspace
) -> Solved:
    """The result does not depend on the order of the lines."""
    lines = _lightened(merged(lines), max(1, level.kernel.ridge / LEAST_RIDGE))
    count = 1 + len(lines.codes) // (_OVERFULL * level.cell_size)
    shares = [lines.take(slice(at, None, count)) for at in range(count)]
    parts = [_solve_part(level, share, classes, threads, workspace) for share in shares]
    features = np.concatenate([share.features for share in shares])
    probes = level.probes.rows[slice(*np.searchsorted(level.probes.cells, [cell, cell + 1]))]
    first, last = (_averaged(features, list(solutions)) for solutions in zip(*parts, strict=True))
    panels = Panels(np.array([0, len(first[0])]), first[0], first[1], level.kernel.formula)
    return Solved(*last, panels.sums(level.probes.features, probes, 0 * probes) + first[2])


def merged(lines: Lines) -> Lines:
    """Copies become one line with their total weight. Lines come in the order of their hashes."""
    if not len(lines.codes):
        return lines
    points, kinds = row_hashes(lines.features, 0), 2 * lines.codes + lines.held
    order = np.lexsort((lines.weights, kinds, points))
    new_point = np.r_[True, np.diff(points[order]) != 0]
    starts = np.flatnonzero(new_point | np.r_[True, np.diff(kinds[order]) != 0])
    return lines.take(order[starts])._replace(weights=np.add.reduceat(lines.weights[order], starts))


def _lightened(lines: Lines, most: float) -> Lines:
    """No point weighs more than `most`, and the labels at a point keep their odds."""
    point = np.unique(row_hashes(lines.features, 0), return_inverse=True)[1]
    totals = np.bincount(point, lines.weights)[point]
    return lines._replace(weights=lines.weights / np.maximum(1, totals / most))


def _solve_part(
    level: Level, lines: Lines, classes: int, threads: int, workspace: Workspace
) -> tuple[list[Solution], list[Solution]]:
    """Per score, the solution without the held-out rows, and the one with them."""
    targets, ridge = signs(lines.codes, classes).T, row_ridges(level.kernel.ridge, lines.weights)
    kernel = (
        _kernel(level, lines, targets, threads, workspace) if len(ridge) and np.ptp(lines.codes) else None
    )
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


def _kernel(level: Level, lines: Lines, targets: Array, threads: int, workspace: Workspace) -> Kernel:
    """Stored where the rows that are likely to be support vectors would otherwise be computed too often."""
    kernel = kernel_of(lines.features, level.kernel.formula)
    support = np.minimum(0.7, 1.25 * (1 - np.abs(targets.mean(1)))).sum()
    writing = _WRITING if len(kernel) <= _LARGE else _WRITING_LARGE
    computing, storing = _PASSES * support * kernel.cost, kernel.cost / 2 + writing + _READING * support
    if len(kernel) <= WORKING_SET or (len(kernel) <= _MOST_STORED and storing < computing):
        return Stored.as_block(kernel, threads, workspace)
    return kernel


def _averaged(features: Array, parts: list[list[Solution]]) -> tuple[Array, Array, Array]:
    """The support vectors and weights, as panels, and the intercept of the parts' mean."""
    weights = np.hstack([[solution.coefficients for solution in part] for part in parts]).T / len(parts)
    intercept = np.mean([[solution.intercept for solution in part] for part in parts], axis=0)
    used = weights.any(1)
    return to_panels(features[used]), to_panels(weights[used]), intercept
