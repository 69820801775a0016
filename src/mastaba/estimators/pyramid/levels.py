"""Plans one kernel level: tunes its kernel, then cuts its cells."""

from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.estimators.pyramid.bending import Bends
from mastaba.estimators.pyramid.features import scaled
from mastaba.estimators.pyramid.recipe import Recipe
from mastaba.estimators.pyramid.tuning import Sample, Tuned, tune
from mastaba.stages.base import Stage, flow_through
from mastaba.stages.cells import KERNELS, visits
from mastaba.stages.curves import Curves, Encode
from mastaba.stages.linear import Mix
from mastaba.stages.tree import Tree

_FIRST_GUESS = 0.35  # the power of a column's relevance that its scale starts at
_ONE_CELL = 1.6  # up to this many times the cell size, one cell costs no more than several
_LEAST_ROWS_PER_CELL = 16  # of the sample
_DIMENSIONS = np.array([6.5, 9.5])  # past each, cells take the next size
_CENTRES, _NEAR, _FAR, _ROWS_FOR_SHAPE = 40, 10, 200, 20_000


class Probes(NamedTuple):
    """The held-out rows' features, and the visits that they make to the cells, as `visits` gives them."""

    features: Array
    rows: Array
    cells: Array
    shares: Array


class Level(NamedTuple):
    """A tuned kernel and its cells, ready for rows."""

    encoder: tuple[Stage, ...]
    kernel: Tuned
    tree: Tree
    reach: float
    cell_size: int
    round: int
    probes: Probes
    importances: Array


class Round(NamedTuple):
    """What the levels that hold out the same rows share."""

    number: int
    values: Matrix  # of the whole sample
    held: Array  # a mask
    tuned_on: Array  # row numbers
    sample: Sample  # of those rows
    polygons: Curves
    relevance: Array  # of each column


def plan_level(
    kind: str, curves: Curves, round_: Round, total_rows: int, recipe: Recipe, seed: int, threads: int
) -> Level:
    features = curves.evaluate(round_.values, threads, np.float32)
    relevance = round_.relevance[curves.sources()] if len(curves.columns) else np.zeros(1)
    start = (1 + relevance / (relevance.mean() or 1)) ** _FIRST_GUESS
    rng = np.random.default_rng([seed, round_.number, KERNELS.index(kind)])
    tuned_on, bends = features[round_.tuned_on], None
    if kind == "manhattan" and recipe.learn_metric:
        bends = Bends(curves, round_.polygons, tuned_on, round_.relevance) or None
    kernel = tune(kind, tuned_on, start, bends, round_.sample, recipe, rng)
    if bends:
        curves = bends.bent_curves()
        features = curves.evaluate(round_.values, threads, np.float32)

    curves, kept = scaled(curves, kernel.scales), kernel.scales > 0
    features = dense(features[:, kept] * kernel.scales[kept].astype(np.float32), np.float32)
    importances = _importances(curves, features, kernel, len(round_.relevance))
    mixes = () if kernel.mix is None else (Mix(kernel.mix),)
    features = flow_through(mixes, features, threads).features

    size = _cell_size(features[:_ROWS_FOR_SHAPE], recipe.cell_sizes)
    cells = 1 if total_rows <= _ONE_CELL * size else max(3, round(2 * total_rows / size))  # a row goes to two
    tree = Tree.grow(features, min(cells, max(1, len(features) // _LEAST_ROWS_PER_CELL)))
    pairs, distances = tree.route(features[round_.held])
    reach = (2 * float(np.median(distances)) if tree.cells > 1 and len(distances) else 0) or 1.0
    probes = Probes(features[round_.held], *visits(pairs, distances, reach, tree.cells))
    return Level(
        (Encode(curves, True), *mixes), kernel, tree, reach, size, round_.number, probes, importances
    )


def _cell_size(features: Array, sizes: tuple[int, ...]) -> int:
    """Larger the more dimensions the rows fill, since a cell in many dimensions is nearly all border."""
    if len(sizes) == 1 or len(features) <= 2 * _FAR:
        return sizes[0]
    centred = features - features[0]
    norms = np.einsum("ij,ij->i", centred, centred)
    squares = norms[:_CENTRES, None] + norms - 2 * centred[:_CENTRES] @ centred.T
    near, far = np.maximum(np.partition(squares, (_NEAR, _FAR), axis=1)[:, (_NEAR, _FAR)].T, 1e-9)
    growth = np.median(np.log(far / near)) / 2  # in d dimensions, a ball's rows grow as its radius to the d
    return sizes[np.count_nonzero(np.log(_FAR / _NEAR) > growth * _DIMENSIONS) if growth else 0]


def _importances(curves: Curves, features: Array, kernel: Tuned, columns: int) -> Array:
    """Each column's share of the typical distance."""
    parts = features[:_ROWS_FOR_SHAPE].std(0, dtype=float)
    if kernel.formula.kind != "manhattan":
        parts = parts**2 * (1 if kernel.mix is None else (kernel.mix**2).sum(1))
    sources = curves.sources()
    return np.bincount(sources, parts[: len(sources)], columns) / (parts.sum() or 1)
