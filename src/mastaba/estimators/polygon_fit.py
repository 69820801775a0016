"""Learns a polygon per column and target. `PolygonSVC` is this, and so is the top of `PyramidSVC`."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from mastaba.columns.cells import CATEGORY
from mastaba.columns.labels import signs
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array
from mastaba.engine.hats import HatColumn, Hats
from mastaba.engine.primal import Descent
from mastaba.engine.smoothing import Smoother
from mastaba.engine.threads import single_threaded_blas, thread_map
from mastaba.estimators.base import Rows
from mastaba.estimators.polygon_knots import category_column, number_column
from mastaba.stages.curves import Curve, Curves, Polygons
from mastaba.stages.standard import each_column

_MOST_PIECES = 256
_HEIGHTS_BUDGET = 1 << 20  # wide tables with many classes get fewer pieces
_COLUMNS_AT_ONCE, _ROWS_PER_THREAD = 32, 8192
_STEPS = (4, 6, 8, 8, 8, 8)  # of descent, after each new choice of smoothness
_REFIT_STEPS = (8,)
_STEP_TOLERANCE = 1e-4
_SETTLED = 0.005  # a round that changes the loss by a smaller share is the last
_GAP_DOUBT = 5  # a gap in this many rows keeps half of its effect
_FLAT = 1e-3  # a polygon that spans less is left out
# A polygon goes on past the data if a line explains this much of it, and is at least this steep and long.
_STRAIGHT, _STEEP, _LONG = 0.97, 0.1, 10


class Fitted(NamedTuple):
    """The result of one `PolygonProblem.fit`. Each array has a column per target."""

    weights: Array  # the solver's
    heights: Array  # per slot; each polygon averages 0 over the rows that it was fitted on
    masses: Array  # each slot's share of those rows
    held_scores: Array


class PolygonProblem:
    """Training rows placed among their knots, ready for any number of fits. Knots do not see the labels."""

    def __init__(self, plan: ColumnPlan, rows: Rows, classes: int, threads: int) -> None:
        self.targets = signs(rows.codes, classes).astype(np.int8)
        self.costs, self.threads = rows.weights / rows.weights.mean(), threads
        pieces = min(_MOST_PIECES, _HEIGHTS_BUDGET // (len(plan.columns) * self.targets.shape[1]))

        def place(job: tuple[int, Array]) -> tuple[Array, HatColumn]:
            column, cells = plan.columns[job[0]], job[1]
            if column.kind == CATEGORY:
                return category_column(cells, len(column.levels))
            return number_column(cells, pieces)

        placed: list[tuple[Array, HatColumn]] = []
        columns = enumerate(each_column(rows.values))
        while batch := list(islice(columns, _COLUMNS_AT_ONCE)):
            placed += thread_map(place, batch, min(threads, len(self.costs) // _ROWS_PER_THREAD))
        self.knots = [knots for knots, _ in placed]
        self.hats = Hats([column for _, column in placed], len(self.costs))

    def fit(self, held: Array | None = None, start: Fitted | None = None, threads: int = 0) -> Fitted:
        """Fits all rows but those in the mask `held`. From a `start`, it takes one short round."""
        held = np.zeros(len(self.costs), bool) if held is None else held
        costs, count, threads = self.costs * ~held, self.targets.shape[1], threads or self.threads
        masses = self.hats.pull(costs / (costs.sum() or 1), threads)
        masses[self.hats.starts[1:] - 1] = 0

        def solve(target: int) -> tuple[Array, Array, Array]:
            smoother = Smoother(self.hats, max(1, threads // count))
            weights = start.weights[:, target] if start else np.zeros(self.hats.size)
            descent = Descent(smoother, self.targets[:, target], costs, weights)
            for steps in _REFIT_STEPS if start else _STEPS:
                before = descent.loss
                smoother.adapt(descent)
                descent.run(steps, _STEP_TOLERANCE)
                if abs(descent.loss - before) <= _SETTLED * before:
                    break
            heights = self._centred(descent.weights, masses, int(np.count_nonzero(costs)))
            return descent.weights, heights, smoother.scores(heights)[held] if held.any() else np.empty(0)

        with single_threaded_blas():
            solved = thread_map(solve, range(count), threads)
        weights, heights, scores = map(np.column_stack, zip(*solved, strict=True))
        return Fitted(weights, heights, masses, scores)

    def stage(self, fitted: Fitted) -> Polygons:
        curves = []
        for column, (start, knots) in enumerate(zip(self.hats.starts.tolist(), self.knots, strict=False)):
            slots = slice(start, start + len(knots) + 1)
            curve = Curve(column, knots, fitted.heights[slots])
            if np.abs(curve.heights).max() > _FLAT:
                long = self.hats.ordered[column] and len(knots) >= _LONG
                curves.append(
                    _with_tails(curve, self.hats.line[slots], fitted.masses[slots]) if long else curve
                )
        return Polygons(Curves.of(curves, fitted.heights.shape[1]), fitted.heights[-1].copy())

    def spreads(self, fitted: Fitted) -> Array:
        """How far each column moves the scores of a typical training row."""
        return np.add.reduceat(fitted.masses * np.abs(fitted.heights).mean(1), self.hats.starts)[:-1]

    def _centred(self, weights: Array, masses: Array, rows: int) -> Array:
        hats = self.hats
        heights, gaps = hats.heights(weights), hats.starts[1:][hats.ordered] - 2
        means = np.add.reduceat(masses * heights, hats.starts)[:-1]
        heights[:-1] -= np.repeat(means, np.diff(hats.starts))
        heights[-1] += means.sum()
        heights[hats.starts[1:] - 1] = 0
        heights[gaps] *= masses[gaps] / (masses[gaps] + _GAP_DOUBT / max(rows, 1))
        return heights


def _with_tails(curve: Curve, line: Array, masses: Array) -> Curve:
    """A polygon that is nearly straight goes on along its trend. Any other stays level."""
    heights, masses = curve.heights[:-1], masses[:-1] / (masses[:-1].sum() or 1)
    line = line[:-1] - masses @ line[:-1]
    variance = masses @ line**2 or 1
    slopes = (masses * line) @ heights / variance
    explained = slopes @ slopes * variance
    if explained < max(_STEEP**2, _STRAIGHT * (masses @ (heights - masses @ heights) ** 2).sum()):
        return curve
    reach, rise = curve.knots[-1] - curve.knots[0], slopes * (line[-1] - line[0])
    knots = np.r_[curve.knots[0] - reach, curve.knots, curve.knots[-1] + reach]
    heights = np.vstack([heights[0] - rise, heights, heights[-1] + rise, curve.heights[-1]])
    return Curve(curve.column, knots, heights, extends=True)
