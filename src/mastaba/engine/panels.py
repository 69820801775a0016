"""Kernel sums against fixed vectors that are stored on their side, `PANEL` at a time.

Distances come from differences, not dot products. So float32 needs no centre, and a row's sum is the
same to the last bit in any batch.
"""

from typing import Any

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import borrowing, compiled_strictly
from mastaba.engine.lanes import (
    exp2,
    filled,
    if_greater,
    item,
    lane_count,
    lane_total,
    load,
    magnitude,
    multiply_add,
    root,
    store,
)
from mastaba.engine.points import Formula, middle

PANEL = 64  # part of the model format, and a multiple of any processor's lanes
_TOGETHER = 4  # rows that share each load of a panel
_STRETCH = 1024  # columns of panels that stay in cache while the rows pass
_LISTED = 1024  # rows whose unusual cells are listed at a time
_SAMPLED = 256  # vectors
_CELL_COST, _SPARSE_OVERHEAD = 3.0, 20  # of a corrected distance, in columns of a plain one, as measured
_CANCELLED = 1e-6  # of the usual row's distance: less is rounding, which a root would magnify
_LOG2_E = float(np.log2(np.e))


def to_panels(matrix: Array) -> Array:
    """(rows, columns) as (panels, columns, PANEL), filled up with rows of zeros."""
    whole = np.zeros((-(-len(matrix) // PANEL) * PANEL, matrix.shape[1]), np.float32)
    whole[: len(matrix)] = matrix
    return np.ascontiguousarray(whole.reshape(-1, PANEL, matrix.shape[1]).transpose(0, 2, 1))


def from_panels(panels: Array) -> Array:
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])


class Panels:
    """Groups of vectors and their weights. Group g is the panels `edges[g]` to `edges[g + 1]`.

    The formula is manhattan or exponential, with γ = 1. Where most vectors share a `usual` value in most
    columns, as flags do, a distance is that of the usual row, corrected for the cells that differ from it.
    """

    def __init__(self, edges: Array, vectors: Array, weights: Array, formula: Formula) -> None:
        self.edges, manhattan = dense(edges, np.int64), formula.kind == "manhattan"
        vectors = dense(vectors, np.float32)
        self.model: tuple[Any, ...] = vectors, dense(weights, np.float32), manhattan, float(formula.coef0)
        usual, self.cost = _usual_row(vectors)
        self.sparse = usual is not None
        if usual is not None:
            self.model += usual, np.flatnonzero(np.isnan(usual)), _distances_from(usual, vectors, manhattan)

    def sums(self, features: Array, rows: Array, groups: Array) -> Array:
        """Each of `features[rows]` against its group. Equal groups are best adjacent."""
        return (_sparse_sums if self.sparse else _sums)(features, rows, groups, self.edges, self.model)


def _usual_row(vectors: Array) -> tuple[Array | None, float]:
    """NaN in a column that varies, and None if too many do. Then what a distance costs, in columns."""
    width = vectors.shape[1]
    if width <= _SPARSE_OVERHEAD or not len(vectors):
        return None, width
    picks = np.arange(_SAMPLED)
    sample = vectors[picks * len(vectors) // _SAMPLED, :, picks % PANEL]
    usual = middle(sample)
    shares = (sample != usual).mean(0)
    varying = shares > 0.5
    if (cost := _CELL_COST * float(np.where(varying, 1, shares).sum()) + _SPARSE_OVERHEAD) >= width:
        return None, width
    return np.where(varying, np.nan, usual).astype(np.float32), cost


@borrowing
def _closeness(total: Any, manhattan: bool, softness: float) -> Any:
    distance = total if manhattan else root(total + softness) - softness**0.5
    return exp2(distance * -_LOG2_E)


@borrowing
def _add_panel(
    rows: Array,
    vectors: Array,
    weights: Array,
    panel: int,
    lane: int,
    manhattan: bool,
    softness: float,
    sums: Array,
) -> None:
    width, targets, lanes = vectors.shape[1], weights.shape[1], lane_count(sums)
    at, s0 = panel * width * PANEL + lane, filled(sums, 0)
    s1 = s2 = s3 = s0
    if manhattan:
        for k in range(width):
            x = load(vectors, at + k * PANEL)
            s0, s1 = s0 + magnitude(x - item(rows, k)), s1 + magnitude(x - item(rows, width + k))
            s2 = s2 + magnitude(x - item(rows, 2 * width + k))
            s3 = s3 + magnitude(x - item(rows, 3 * width + k))
    else:
        for k in range(width):
            x = load(vectors, at + k * PANEL)
            d0, d1 = x - item(rows, k), x - item(rows, width + k)
            s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
            d2, d3 = x - item(rows, 2 * width + k), x - item(rows, 3 * width + k)
            s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
    s0, s1 = _closeness(s0, manhattan, softness), _closeness(s1, manhattan, softness)
    s2, s3 = _closeness(s2, manhattan, softness), _closeness(s3, manhattan, softness)
    for target in range(targets):
        weight, to = load(weights, (panel * targets + target) * PANEL + lane), target * _TOGETHER * lanes
        store(sums, to, multiply_add(s0, weight, load(sums, to)))
        store(sums, to + lanes, multiply_add(s1, weight, load(sums, to + lanes)))
        store(sums, to + 2 * lanes, multiply_add(s2, weight, load(sums, to + 2 * lanes)))
        store(sums, to + 3 * lanes, multiply_add(s3, weight, load(sums, to + 3 * lanes)))


@borrowing
def _end_of_run(groups: Array, start: int) -> int:
    stop = start + 1
    while stop < len(groups) and groups[stop] == groups[start]:
        stop += 1
    return stop


@compiled_strictly
def _sums(features: Array, rows: Array, groups: Array, edges: Array, model: Any) -> Array:
    vectors, weights, manhattan, softness = model
    width, targets, lanes = features.shape[1], weights.shape[1], lane_count(features)
    stretch = max(1, _STRETCH // (width + targets))
    out, some = np.zeros((len(rows), targets)), np.zeros(_TOGETHER * width, np.float32)
    sums, start = np.empty(targets * _TOGETHER * lanes, np.float32), 0
    while start < len(rows):
        group, stop = groups[start], _end_of_run(groups, start)
        for first in range(edges[group], edges[group + 1], stretch):
            for at in range(start, stop, _TOGETHER):
                count = min(_TOGETHER, stop - at)
                for row in range(count):
                    for k in range(width):
                        some[np.uint64(row * width + k)] = item(features, rows[at + row] * width + k)
                for to in range(0, len(sums), lanes):
                    store(sums, to, filled(sums, 0))
                for panel in range(first, min(first + stretch, edges[group + 1])):
                    for lane in range(0, PANEL, lanes):
                        _add_panel(some, vectors, weights, panel, lane, manhattan, softness, sums)
                for row in range(count):
                    for target in range(targets):
                        out[at + row, target] += lane_total(load(sums, (target * _TOGETHER + row) * lanes))
        start = stop
    return out


@compiled_strictly
def _distances_from(usual: Array, vectors: Array, manhattan: bool) -> Array:
    totals = np.zeros((len(vectors), PANEL))
    for panel in range(len(vectors)):
        for k in range(len(usual)):
            for lane in range(PANEL if usual[k] == usual[k] else 0):
                apart = abs(np.float64(vectors[panel, k, lane]) - usual[k])
                totals[panel, lane] += apart if manhattan else apart * apart
    return totals.astype(np.float32)


@borrowing
def _list_unusual(features: Array, rows: Array, usual: Array, columns: Array, starts: Array) -> None:
    """The columns in which each row differs from a usual value."""
    count = starts[0] = 0
    for at in range(len(rows)):
        for k in range(len(usual)):
            columns[np.uint64(count)] = k
            count += abs(item(features, rows[at] * len(usual) + k) - usual[k]) > 0
        starts[at + 1] = count


@borrowing
def _add_stretch(
    features: Array, rows: Array, listed: Any, model: Any, first: int, last: int, sums: Array, out: Array
) -> None:
    (columns, starts), (vectors, weights, manhattan, softness, usual, varying, from_usual) = listed, model
    width, targets, lanes = features.shape[1], weights.shape[1], lane_count(features)
    for at in range(len(rows)):
        row = rows[at] * width
        for to in range(0, len(sums), lanes):
            store(sums, to, filled(sums, 0))
        for panel in range(first, last):
            for lane in range(0, PANEL, lanes):
                total, corner = load(from_usual, panel * PANEL + lane), panel * width * PANEL + lane
                noise = total * _CANCELLED
                for cell in range(item(starts, at), item(starts, at + 1)):
                    k = item(columns, cell)
                    x, u, v = item(features, row + k), item(usual, k), load(vectors, corner + k * PANEL)
                    if manhattan:
                        total = total + (magnitude(v - x) - magnitude(v - u))
                    else:
                        total = multiply_add(multiply_add(v, -2, x + u), x - u, total)
                total = if_greater(total, noise, total, 0)
                for cell in range(len(varying)):
                    k = item(varying, cell)
                    apart = load(vectors, corner + k * PANEL) - item(features, row + k)
                    total = total + magnitude(apart) if manhattan else multiply_add(apart, apart, total)
                closeness = _closeness(total, manhattan, softness)
                for target in range(targets):
                    weight, to = load(weights, (panel * targets + target) * PANEL + lane), target * lanes
                    store(sums, to, multiply_add(closeness, weight, load(sums, to)))
        for target in range(targets):
            out[at, target] += lane_total(load(sums, target * lanes))


@compiled_strictly
def _sparse_sums(features: Array, rows: Array, groups: Array, edges: Array, model: Any) -> Array:
    width, targets, usual = features.shape[1], model[1].shape[1], model[4]
    stretch, most = max(2, _STRETCH // (width + targets)), min(len(rows), _LISTED)
    out, sums = np.zeros((len(rows), targets)), np.empty(targets * lane_count(features), np.float32)
    listed, start = (np.empty(most * width + 1, np.int32), np.empty(most + 1, np.int64)), 0
    while start < len(rows):
        group, stop = groups[start], _end_of_run(groups[: start + most], start)
        _list_unusual(features, rows[start:stop], usual, listed[0], listed[1])
        for first in range(edges[group], edges[group + 1], stretch):
            last = min(first + stretch, edges[group + 1])
            _add_stretch(features, rows[start:stop], listed, model, first, last, sums, out[start:stop])
        start = stop
    return out
