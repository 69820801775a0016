"""Kernel values, one cache-sized tile at a time: compare, apply the formula, then store or sum.

A panel holds some rows on their side, one row to a lane. A tile is that panel against `TILE` other rows.
A set of rows is the tuple (data, columns, starts, half_norms); `columns` is empty where it is dense.
"""

from typing import Any

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import borrowing, compiled_strictly, inner
from mastaba.engine.lanes import (
    CACHE_LINE,
    add_square,
    exp2,
    filled,
    if_greater,
    item,
    lane_count,
    larger,
    load,
    magnitude,
    multiply_add,
    root,
    smaller,
    store,
)

LINEAR, POLY, SIGMOID, RBF, EXPONENTIAL, MANHATTAN = range(6)
TILE = 48  # a multiple of the six rows that share each load of the panel
_LOG2_E = float(np.log2(np.e))


@compiled_strictly
def fill_half_norms(data: Array, starts: Array, half_norms: Array) -> None:
    """Summed in the order of the dot products, so that a row is at exactly 0 from its copy."""
    for row in range(len(half_norms)):
        total = data.dtype.type(0)
        for cell in range(starts[row], starts[row + 1]):
            total = add_square(total, item(data, cell))
        half_norms[row] = total / 2


@borrowing
def _lay_panel(points: Any, rows: Array, panel: Array, slots: Array, lay: bool) -> None:
    """Turn `rows` on their side; their norms go first. With `lay` off, wipe them again.

    A sparse panel has a slot only for the columns that its rows use. Slot 0 stays zero for the others.
    """
    data, columns, starts, half_norms = points
    lanes, used = lane_count(panel), 0
    for lane in range(len(rows)):
        first, last = starts[rows[lane]], starts[rows[lane] + 1]
        panel[lane] = half_norms[rows[lane]]
        if not len(slots):
            for cell in range(first, last):
                panel[np.uint64((cell - first + 1) * lanes + lane)] = item(data, cell)
            continue
        for cell in range(first, last):
            column = np.uint64(item(columns, cell))
            if not lay:
                if slots[column]:
                    store(panel, (slots[column] + 1) * lanes, filled(panel, 0))
                    slots[column] = 0
                continue
            if not slots[column]:
                used += 1
                slots[column] = used
            panel[np.uint64((slots[column] + 1) * lanes + lane)] = item(data, cell)


@borrowing
def _compare_dense(points: Any, others: Array, panel: Array, tile: Array, manhattan: bool) -> None:
    """Dot products, or L1 distances. Six sums at once fill the registers."""
    data, _, starts, _ = points
    lanes, last, width = lane_count(panel), len(others) - 1, starts[1]
    for at in range(0, len(others), 6):
        r0, r1, r2 = item(others, at), item(others, min(at + 1, last)), item(others, min(at + 2, last))
        r3, r4 = item(others, min(at + 3, last)), item(others, min(at + 4, last))
        r5 = item(others, min(at + 5, last))
        s0 = s1 = s2 = s3 = s4 = s5 = filled(panel, 0)
        if manhattan:
            for k in range(width):
                x = load(panel, (k + 1) * lanes)
                s0 = s0 + magnitude(x - item(data, r0 * width + k))
                s1 = s1 + magnitude(x - item(data, r1 * width + k))
                s2 = s2 + magnitude(x - item(data, r2 * width + k))
                s3 = s3 + magnitude(x - item(data, r3 * width + k))
                s4 = s4 + magnitude(x - item(data, r4 * width + k))
                s5 = s5 + magnitude(x - item(data, r5 * width + k))
        else:
            for k in range(width):
                x = load(panel, (k + 1) * lanes)
                s0 = multiply_add(x, item(data, r0 * width + k), s0)
                s1 = multiply_add(x, item(data, r1 * width + k), s1)
                s2 = multiply_add(x, item(data, r2 * width + k), s2)
                s3 = multiply_add(x, item(data, r3 * width + k), s3)
                s4 = multiply_add(x, item(data, r4 * width + k), s4)
                s5 = multiply_add(x, item(data, r5 * width + k), s5)
        store(tile, at * lanes, s0)
        store(tile, (at + 1) * lanes, s1)
        store(tile, (at + 2) * lanes, s2)
        store(tile, (at + 3) * lanes, s3)
        store(tile, (at + 4) * lanes, s4)
        store(tile, (at + 5) * lanes, s5)


@inner
def _compare_one(
    kind: int, left: Any, rows: Array, right: Any, other: int, panel: Array, tile: Array
) -> None:
    """Dense rows against a single one, for which laying a panel would be most of the work."""
    data, other_data, width = left[0], right[0], right[2][1]
    for lane in range(len(rows)):
        own, theirs, total = rows[lane] * width, other * width, data.dtype.type(0)
        panel[lane] = left[3][rows[lane]]
        if kind == MANHATTAN:
            for k in range(width):
                total += abs(item(data, own + k) - item(other_data, theirs + k))
        elif kind >= RBF:
            for k in range(width):
                total += (item(data, own + k) - item(other_data, theirs + k)) ** 2
            total = (panel[lane] + right[3][other]) - total / 2
        else:
            for k in range(width):
                total += item(data, own + k) * item(other_data, theirs + k)
        tile[lane] = total


@borrowing
def _compare_sparse(
    points: Any, others: Array, panel: Array, slots: Array, tile: Array, manhattan: bool
) -> None:
    """Dot products or L1 distances, at the cost of the other rows' stored cells."""
    data, columns, starts, _ = points
    lanes = lane_count(panel)
    for at in range(len(others)):
        row, total = item(others, at), load(panel, 0) if manhattan else filled(panel, 0)
        for cell in range(item(starts, row), item(starts, row + 1)):
            x, y = load(panel, (item(slots, item(columns, cell)) + 1) * lanes), item(data, cell)
            total = total + (magnitude(x - y) - magnitude(x)) if manhattan else multiply_add(x, y, total)
        store(tile, at * lanes, total)


@borrowing
def _lay_l1_norms(points: Any, rows: Array, panel: Array) -> None:
    data, _, starts, _ = points
    for lane in range(len(rows)):
        total = 0.0
        for cell in range(starts[rows[lane]], starts[rows[lane] + 1]):
            total += abs(item(data, cell))
        panel[lane] = total


@borrowing
def _apply_formula(formula: Any, half_norms: Array, others: Array, panel: Array, tile: Array) -> None:
    kind, gamma, coef0, degree = formula
    lanes, own_norms = lane_count(panel), load(panel, 0)
    if kind == RBF:
        for at in range(len(others)):
            nearness = load(tile, at * lanes) - (own_norms + item(half_norms, item(others, at)))
            store(tile, at * lanes, exp2(smaller(nearness, 0) * (2 * gamma * _LOG2_E)))
    elif kind == LINEAR:
        return
    elif kind == POLY:
        for at in range(len(others)):
            base = multiply_add(load(tile, at * lanes), gamma, coef0)
            power, exponent = filled(panel, 1), degree
            while exponent:
                if exponent & 1:
                    power = power * base
                base, exponent = base * base, exponent >> 1
            store(tile, at * lanes, power)
    elif kind == SIGMOID:
        for at in range(len(others)):
            x = multiply_add(load(tile, at * lanes), gamma, coef0)
            decay = exp2(magnitude(x) * (-2 * _LOG2_E))
            store(tile, at * lanes, if_greater(x, 0, 1 - decay, decay - 1) / (decay + 1))
    else:
        for at in range(len(others)):
            distance = load(tile, at * lanes)
            if kind == EXPONENTIAL:
                half_square = larger(own_norms + item(half_norms, item(others, at)) - distance, 0)
                distance = root(multiply_add(half_square, 2, coef0)) - coef0**0.5
            store(tile, at * lanes, exp2(distance * (-gamma * _LOG2_E)))


@borrowing
def _add_weighted(tile: Array, weights: Array, spare: Array, sums: Array) -> None:
    """Each tile is summed in the kernel's precision, and the tiles in float64."""
    lanes, targets = lane_count(tile), weights.shape[1]
    for target in range(targets):
        total = filled(tile, 0)
        for at in range(len(weights)):
            total = multiply_add(load(tile, at * lanes), item(weights, at * targets + target), total)
        store(spare, 0, total)
        for lane in range(lanes):
            sums[np.uint64(target * lanes + lane)] += item(spare, lane)


@compiled_strictly
def sweep(
    formula: Any,
    left: Any,
    rows: Array,
    right: Any,
    others: Array,
    slot_count: int,
    panel_rows: int,
    weights: Array,
    sums: Array,
    block: Array,
    offset: int,
) -> None:
    """K(left[rows], right[others]), times `weights` into `sums`; with no targets, into `block` instead.

    `block` gets a row per entry of `others`, from column `offset`, in whole lanes. `slot_count` is the
    number of columns if the rows are sparse, and else 0. `panel_rows` is the most columns that a panel uses.
    """
    lanes, targets = lane_count(block), weights.shape[1]
    room, slots = np.zeros((TILE + panel_rows + 4) * lanes, block.dtype), np.zeros(slot_count, np.int32)
    tile = room[(-np.intp(room.ctypes.data) % CACHE_LINE) // room.itemsize :]
    spare, panel = tile[TILE * lanes :], tile[(TILE + 1) * lanes :]
    totals, single = np.empty(targets * lanes), len(others) == 1 and not slot_count
    manhattan = formula[0] == MANHATTAN
    for start in range(0, len(rows), lanes):
        own = rows[start : start + lanes]
        if not single:
            _lay_panel(left, own, panel, slots, np.bool_(True))
        if manhattan and slot_count:
            _lay_l1_norms(left, own, panel)
        for at in range(len(totals)):
            totals[at] = 0
        for first in range(0, len(others), TILE):
            some = others[first : first + TILE]
            if single:
                _compare_one(formula[0], left, own, right, others[0], panel, tile)
            elif len(slots):
                _compare_sparse(right, some, panel, slots, tile, manhattan)
            else:
                _compare_dense(right, some, panel, tile, manhattan)
            _apply_formula(formula, right[3], some, panel, tile)
            if targets:
                _add_weighted(tile, weights[first : first + TILE], spare, totals)
            else:
                for at in range(len(some)):
                    store(block, (first + at) * block.shape[1] + offset + start, load(tile, at * lanes))
        for lane in range(len(own)):
            for target in range(targets):
                sums[start + lane, target] = totals[target * lanes + lane]
        if len(slots):
            _lay_panel(left, own, panel, slots, np.bool_(False))
