"""The first step of a fit: everything that is decided from a bounded sample."""

from typing import NamedTuple

import numpy as np

from mastaba.columns.labels import signs
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.points import Formula, Points, kernel_block
from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_map
from mastaba.estimators.base import Rows
from mastaba.estimators.polygon_fit import Fitted, PolygonProblem
from mastaba.estimators.pyramid.features import encodings, scaled
from mastaba.estimators.pyramid.recipe import Recipe
from mastaba.estimators.pyramid.screening import pair_effects
from mastaba.estimators.pyramid.tuning import Kernel, Sample, tune
from mastaba.stages.base import Stage, flow_through, score
from mastaba.stages.cells import visits
from mastaba.stages.curves import Curves, Encode, Polygons
from mastaba.stages.linear import Mix
from mastaba.stages.tree import Tree

_SAMPLE_ROWS, _SAMPLE_CELLS, _LEAST_SAMPLE = 200_000, 4e7, 20_000
_HELD_SHARE = 0.2
_FEWEST_HELD, _USUAL_HELD, _MOST_HELD = 120, 8000, 30_000
_RARE_HELD = 600  # rows outside the largest class that are worth holding out more rows for
_LEAST_POLYGON_ROWS, _MOST_POLYGON_ROWS = 5000, 100_000
_FIRST_GUESS = 0.35  # the power of a column's relevance that its scale starts at
_ONE_CELL = 1.6  # up to this many times the cell size, one cell costs no more than several
_LEAST_ROWS_PER_CELL = 16  # of the sample
_PROBES, _NEIGHBOURS, _TOGETHER, _ROWS_FOR_SIZE = 200, 10, 0.85, 50_000


class Probes(NamedTuple):
    """The visits that the held-out rows make to a level's cells, as `visits` gives them."""

    features: Array
    rows: Array
    cells: Array
    shares: Array


class Level(NamedTuple):
    """A tuned kernel and its cells, ready for rows."""

    encoder: tuple[Stage, ...]
    kernel: Kernel
    tree: Tree
    reach: float
    cell_size: int
    round: int
    probes: Probes
    importances: Array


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
    rows = recipe.polygon_cells / len(columns.columns) / (classes if classes > 2 else 1)
    top = _Top(
        columns, sample, places, classes, int(np.clip(rows, _LEAST_POLYGON_ROWS, _MOST_POLYGON_ROWS)), threads
    )
    bounds = _held_bounds(sample.codes, places, recipe)
    held, levels, fitted = [], [], None
    for round_, (low, high) in enumerate(zip(bounds[:-1], bounds[1:], strict=True)):
        mask = (places >= low) & (places < high)
        fitted, polygons, spreads = top.fit(mask)
        scores = score([polygons], sample.values, threads)
        held.append(Held(low, high, sample.codes[mask], sample.weights[mask], scores[mask]))
        others = np.flatnonzero(~mask) if not mask.all() else np.arange(len(mask))
        planner = _Planner(columns, sample, places, classes, others, scores, polygons, spreads)

        def level(kind: str, planner: _Planner = planner, mask: Array = mask, round_: int = round_) -> Level:
            share = max(1, threads // len(recipe.kernels))
            return planner.level(kind, mask, round_, total_rows, recipe, seed, share)

        announce("Tuning", round_, len(bounds) - 1)
        levels += thread_map(level, recipe.kernels, threads)
    _, polygons, spreads = top.fit(None, fitted)
    totals = np.bincount(sample.codes, sample.weights, classes)
    return Draft(
        polygons if recipe.polygons else None, spreads, tuple(held), tuple(levels), totals, mean_weight
    )


def features_of(encoder: tuple[Stage, ...], values: Matrix, threads: int) -> Array:
    return flow_through(encoder, values, threads).features


def _held_bounds(codes: Array, places: Array, recipe: Recipe) -> list[float]:
    """The places between which each round holds rows out. A small table needs several rounds."""
    rows = len(codes)
    rare = 1 - np.bincount(codes).max() / rows
    count = min(_HELD_SHARE * rows, np.clip(_RARE_HELD / max(rare, 1e-9), _USUAL_HELD, _MOST_HELD))
    rounds = max(recipe.rounds, min(recipe.small_table_rounds, int(np.ceil(_FEWEST_HELD / count))))
    return [0.0, *places[(np.arange(1, rounds + 1) * count).astype(int)].tolist()]


class _Top:
    """The polygons, on the last rows of the sample."""

    def __init__(
        self, columns: ColumnPlan, sample: Rows, places: Array, classes: int, rows: int, threads: int
    ) -> None:
        self.rows = np.arange(max(0, len(places) - rows), len(places))
        self.problem = PolygonProblem(columns, sample.take(self.rows), classes, threads)
        self.has_held = False

    def fit(self, held: Array | None, start: Fitted | None = None) -> tuple[Fitted, Polygons, Array]:
        if start is not None and not self.has_held:
            fitted = start
        else:
            mask = None if held is None else held[self.rows]
            self.has_held |= mask is not None and bool(mask.any())
            fitted = self.problem.fit(mask, start)
        return fitted, self.problem.stage(fitted), self.problem.spreads(fitted)


class _Planner:
    """What one round's levels share."""

    def __init__(
        self,
        columns: ColumnPlan,
        sample: Rows,
        places: Array,
        classes: int,
        rows: Array,
        scores: Array,
        polygons: Polygons,
        spreads: Array,
    ) -> None:
        self.values, self.rows = sample.values, rows
        targets, scores = signs(sample.codes[rows], classes), scores[rows]
        hardness = (np.maximum(0, 1 - targets * scores).max(1) ** 2 + 0.01) * sample.weights[rows]
        self.sample = Sample(sample.codes[rows], sample.weights[rows], places[rows], hardness, classes)
        self.effects = pair_effects(sample.values[rows[:20_000]], targets, scores, spreads)
        self.relevance = np.hypot(spreads, self.effects)
        self.curves = encodings(columns.columns, sample.values, polygons.curves, self.relevance)._asdict()

    def level(
        self, kind: str, held: Array, round_: int, total_rows: int, recipe: Recipe, seed: int, threads: int
    ) -> Level:
        curves = self.curves[kind]
        features = curves.evaluate(self.values, threads, np.float32)
        relevance = self.relevance[curves.sources()] if len(curves.columns) else np.zeros(1)
        start = (1 + relevance / (relevance.mean() or 1)) ** _FIRST_GUESS
        kernel = tune(
            kind, features[self.rows], start, self.sample, recipe, [seed, round_, len(kind)], threads
        )
        curves, features = scaled(curves, kernel.scales), (features * kernel.scales.astype(np.float32))
        features = np.ascontiguousarray(features[:, kernel.scales > 0])
        importances = _importances(curves, features, kernel, len(self.relevance))
        mixes = () if kernel.mix is None else (Mix(kernel.mix),)
        features = features_of(mixes, features, threads)
        sizes = recipe.cell_sizes if kind == recipe.kernels[0] else recipe.cell_sizes[:1]
        size = _cell_size(features[:_ROWS_FOR_SIZE], kernel.formula, sizes, threads)
        tree = Tree.grow(
            features, min(_cell_count(total_rows, size), max(1, len(features) // _LEAST_ROWS_PER_CELL))
        )
        pairs, distances = tree.route(features[held])
        reach = 2 * float(np.median(distances)) if tree.cells > 1 and len(distances) else 1.0
        probes = Probes(features[held], *visits(pairs, distances, reach, tree.cells))
        return Level((Encode(curves, True), *mixes), kernel, tree, reach, size, round_, probes, importances)


def _cell_count(rows: int, size: int) -> int:
    """Each row goes to two cells."""
    return 1 if rows <= _ONE_CELL * size else max(3, round(2 * rows / size))


def _cell_size(features: Array, formula: Formula, sizes: tuple[int, ...], threads: int) -> int:
    """The smallest at which most of a row's nearest neighbours are in its cell."""
    if len(sizes) == 1 or _cell_count(len(features), sizes[0]) == 1:
        return sizes[0]
    points = Points(features, features[0], np.float32, sparse=False)
    likeness = kernel_block(formula, points, points.every, points, np.arange(_PROBES), threads)
    nearest = np.argpartition(likeness, -_NEIGHBOURS, axis=1)[:, -_NEIGHBOURS:]
    for size in sizes[:-1]:
        pairs, _ = Tree.grow(features, _cell_count(len(features), size)).route(features, threads)
        if (pairs[nearest] == pairs[:_PROBES, :1, None]).any(2).mean() >= _TOGETHER:
            return size
    return sizes[-1]


def _importances(curves: Curves, features: Array, kernel: Kernel, columns: int) -> Array:
    """Each column's share of the typical distance."""
    spreads = features[:5000].std(0, dtype=float) * (
        1 if kernel.mix is None else np.linalg.norm(kernel.mix, axis=1)
    )
    parts = spreads ** (1 if kernel.formula.kind == "manhattan" else 2)
    return np.bincount(curves.sources(), parts[: len(curves.sources())], columns) / (parts.sum() or 1)
