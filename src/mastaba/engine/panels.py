"""Kernel sums against fixed vectors that are stored on their side, `PANEL` at a time.

Distances come from differences, not dot products. So float32 needs no centre, and a row's sum is the
same to the last bit in any batch.
"""

from typing import Any

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import borrowing, compiled_strictly
from mastaba.engine.lanes import (
    exp2,
    filled,
    item,
    lane_count,
    lane_total,
    load,
    magnitude,
    multiply_add,
    root,
    store,
)

PANEL = 64  # part of the model format, and a multiple of any processor's lanes
_TOGETHER = 4  # rows that share each load of a panel
_LOG2_E = float(np.log2(np.e))


def to_panels(matrix: Array) -> Array:
    """(rows, columns) as (panels, columns, PANEL), filled up with rows of zeros."""
    whole = np.zeros((-(-len(matrix) // PANEL) * PANEL, matrix.shape[1]), np.float32)
    whole[: len(matrix)] = matrix
    return np.ascontiguousarray(whole.reshape(-1, PANEL, matrix.shape[1]).transpose(0, 2, 1))


def from_panels(panels: Array) -> Array:
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])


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


@compiled_strictly
def panel_sums(
    features: Array,
    rows: Array,
    groups: Array,
    edges: Array,
    vectors: Array,
    weights: Array,
    manhattan: bool,
    softness: float,
) -> Array:
    """Each of `features[rows]` against its group of panels, `edges[group]` to `edges[group + 1]`.

    The kernel is the manhattan or the exponential `Formula`, with γ = 1. Equal groups are best adjacent.
    """
    width, targets, lanes = features.shape[1], weights.shape[1], lane_count(features)
    stretch = max(1, 1024 // (width + targets))  # panels that stay in cache while the rows pass
    out, some = np.zeros((len(rows), targets)), np.zeros(_TOGETHER * width, np.float32)
    sums, start = np.empty(targets * _TOGETHER * lanes, np.float32), 0
    while start < len(rows):
        group, stop = groups[start], start + 1
        while stop < len(rows) and groups[stop] == group:
            stop += 1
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
