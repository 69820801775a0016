"""The first step of a fit: everything that is decided from a bounded sample."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mastaba.columns.labels import signs
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_map
from mastaba.estimators.base import Rows
from mastaba.estimators.polygon_fit import PolygonProblem
from mastaba.estimators.pyramid.features import encodings
from mastaba.estimators.pyramid.levels import Level, Round, plan_level
from mastaba.estimators.pyramid.recipe import Recipe
from mastaba.estimators.pyramid.screening import pair_effects
from mastaba.estimators.pyramid.tuning import Sample
from mastaba.stages.base import score
from mastaba.stages.curves import Curves, Polygons

_SAMPLE_ROWS, _SAMPLE_CELLS, _LEAST_SAMPLE = 200_000, 4e7, 20_000
_HELD_SHARE = 0.2
_FEWEST_HELD, _USUAL_HELD, _MOST_HELD = 120, 8000, 30_000
_RARE_HELD = 600  # rows outside the largest class that are worth holding out more rows for
_LEAST_POLYGON_ROWS, _MOST_POLYGON_ROWS = 5000, 100_000
_WIDE = 500  # columns
_LEAST_HARDNESS = 0.01


class Held(NamedTuple):
    """The rows that a round keeps for blending and calibration: those with a place from `low` to `high`."""

    low: float
    high: float
    codes: Array
    weights: Array
    polygon_scores: Array

    def covers(self, places: Array) -> Array:
        return (places >= self.low) & (places < self.high)


class Draft(NamedTuple):
    """A model without its cells' solutions. It is small, and it pickles."""

    polygons: Polygons | None
    spreads: Array
    held: tuple[Held, ...]
    levels: tuple[Level, ...]
    class_weights: Array  # each class's total, over the sample
    mean_weight: float


def sample_size(columns: int) -> int:
    """The most rows that `plan` has any use for."""
    return int(min(_SAMPLE_ROWS, max(_LEAST_SAMPLE, _SAMPLE_CELLS / columns)))


def plan(
    columns: ColumnPlan,
    sample: Rows,
    places: Array,
    classes: int,
    total_rows: int,
    recipe: Recipe,
    seed: int,
    threads: int,
) -> Draft:
    """`sample` holds the rows of the table with the lowest `places`, in rising order of place."""
    announce, mean_weight = announcer(), float(sample.weights.mean())
    sample = sample._replace(weights=sample.weights / mean_weight)
    announce("Polygons", 0, 1)
    top = np.arange(len(places))[-_polygon_rows(sample.values, classes, recipe) :]
    problem = PolygonProblem(columns, sample.take(top), classes, threads)
    bounds, held, levels = _held_bounds(sample.codes, places, recipe), [], []
    for number, (low, high) in enumerate(pairwise(bounds)):
        mask = (places >= low) & (places < high)
        fitted = problem.fit(mask[top])
        polygons, spreads = problem.stage(fitted), problem.spreads(fitted)
        scores = score([polygons], sample.values, threads)
        held.append(Held(low, high, sample.codes[mask], sample.weights[mask], scores[mask]))
        announce("Tuning", number, len(bounds) - 1)
        round_ = _round(number, sample, places, mask, polygons.curves, scores, spreads)
        levels += _plan_levels(columns, round_, total_rows, recipe, seed, threads)
    if mask[top].any():
        fitted = problem.fit(start=fitted)
        polygons, spreads = problem.stage(fitted), problem.spreads(fitted)
    totals = np.bincount(sample.codes, sample.weights, classes)
    return Draft(
        polygons if recipe.polygons else None, spreads, tuple(held), tuple(levels), totals, mean_weight
    )


def _polygon_rows(values: Matrix, classes: int, recipe: Recipe) -> int:
    """As many as the recipe affords. In a wide table, the cells that hold 0 cost next to nothing."""
    some = dense(values[:100])
    width = min(values.shape[1], max(_WIDE, np.count_nonzero(some) / len(some)))
    affordable = recipe.polygon_cells / width / (classes if classes > 2 else 1)
    return int(np.clip(affordable, _LEAST_POLYGON_ROWS, _MOST_POLYGON_ROWS))


def _held_bounds(codes: Array, places: Array, recipe: Recipe) -> list[float]:
    """The places between which each round holds rows out. A small table needs several rounds."""
    rows = len(codes)
    rare = 1 - np.bincount(codes).max() / rows
    count = min(_HELD_SHARE * rows, np.clip(_RARE_HELD / max(rare, 1e-9), _USUAL_HELD, _MOST_HELD))
    rounds = max(recipe.rounds, min(recipe.small_table_rounds, int(np.ceil(_FEWEST_HELD / count))))
    return [0.0, *places[(np.arange(1, rounds + 1) * count).astype(int)].tolist()]


def _round(
    number: int, sample: Rows, places: Array, held: Array, polygons: Curves, scores: Array, spreads: Array
) -> Round:
    rows = np.flatnonzero(~held)
    # Copies are adjacent. Each set is tuned on as one row, or a batch would hold too few distinct ones.
    firsts = np.flatnonzero(np.r_[True, (np.diff(places[rows]) != 0) | (np.diff(sample.codes[rows]) != 0)])
    rows, weights = rows[firsts], np.add.reduceat(sample.weights[rows], firsts)
    codes, scores = sample.codes[rows], scores[rows]
    targets = signs(codes, max(2, scores.shape[1]))
    misses = targets * np.maximum(0, 1 - targets * scores)
    hardness = ((misses**2).max(1) + _LEAST_HARDNESS) * weights
    relevance = np.hypot(spreads, pair_effects(sample.values, rows, misses, spreads))
    return Round(
        number, sample.values, held, rows, Sample(codes, weights, places[rows], hardness), polygons, relevance
    )


def _plan_levels(
    columns: ColumnPlan,
    round_: Round,
    total_rows: int,
    recipe: Recipe,
    seed: int,
    threads: int,
) -> list[Level]:
    curves = encodings(columns.columns, round_.values, round_.polygons, round_.relevance)
    share = max(1, threads // len(recipe.kernels))
    return thread_map(
        lambda kind: plan_level(kind, curves[kind], round_, total_rows, recipe, seed, share),
        recipe.kernels,
        threads,
    )
