"""How a small SVM's cross-validated loss changes with its metric, ridge and softness.

The SVM has a squared hinge loss, so its support vectors solve a linear system, (K + ridge) c = y - b.
One more solve with the same matrix, u = (K + ridge)⁻¹ K v, where v is the loss's slope at the held rows'
scores, gives the slope at every kernel value at once: (v - u) c'. See Chapelle, Vapnik, Bousquet and
Mukherjee, "Choosing Multiple Parameters for Support Vector Machines".
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.dual import Problem
from mastaba.engine.jit import compiled
from mastaba.engine.pair_steps import pair_steps
from mastaba.engine.points import Formula, Points, kernel_block, less_centre, middle, pays_sparse
from mastaba.engine.threads import checkpoint

_TOLERANCE, _STEPS_PER_ROW = 0.15, 10  # a slope needs no more than its sign and rough size
_ADJOINT_TOLERANCE, _ADJOINT_STEPS_PER_ROW = 0.3, 4


class Slopes(NamedTuple):
    """Of the loss, by the logarithm of each setting."""

    metric: Array  # by each feature's scale; or, in full, by E where the features become features @ (1 + E)
    ridge: float
    softness: float
    cells: Array | None = None  # by each cell itself, for manhattan; equal cells of a column may pool theirs


def loss_slopes(
    features: Array,
    signs: Array,
    ridge: Array,
    held: Array,
    formula: Formula,
    loss_slope: Callable[[Array], Array],
    full: bool = False,
) -> Slopes:
    """`signs` is (targets, rows) of ±1, and `held` is a mask of (folds, rows) that holds each row once.

    `loss_slope` maps the held-out scores, shaped as `signs`, to the loss's slope at each. γ must be 1.
    """
    centred = less_centre(features, middle(features), np.float32)
    points = Points(centred, None, np.float32, pays_sparse(centred))
    every, rows = points.every, len(features)
    block, held = kernel_block(formula, points, every, points, every, 1), held[:, None]
    labels = signs * ~held
    _, low, high, _ = Problem.squared_hinge(labels, ridge)
    c = _solve_all(block, ridge, labels, low, high, np.full(labels.shape[:2], _TOLERANCE), _STEPS_PER_ROW)
    free = c != 0
    support, counts = np.flatnonzero(free.any((0, 1))), np.maximum(free.sum(2, keepdims=True), 1)
    kernel, weights = block[support, :rows], c.reshape(-1, rows)[:, support].astype(np.float32)

    sums = (weights @ kernel).reshape(c.shape)
    intercepts = ((labels - ridge * c - sums) * free).sum(2, keepdims=True) / counts
    intercepts = np.where(free.any(2, keepdims=True), intercepts, np.sign(labels.sum(2, keepdims=True)))
    v = loss_slope(((sums + intercepts) * held).sum(0)) * held
    v -= held * v.sum(2, keepdims=True) / np.maximum(held.sum(2, keepdims=True), 1)  # the intercept's part

    pull = np.zeros(c.shape)
    pull[..., support] = (v.reshape(-1, rows).astype(np.float32) @ kernel.T).reshape(*c.shape[:2], -1)
    pull = (pull - (pull * free).sum(2, keepdims=True) / counts) * free
    stops = _ADJOINT_TOLERANCE * np.sqrt((pull**2 / counts).sum(2))
    room = np.where(free, np.inf, 0)
    u = _solve_all(block, ridge, pull, -room, room, stops, _ADJOINT_STEPS_PER_ROW)

    by_ridge, adjoint = -float((u * c * ridge).sum()), (v - u).reshape(-1, rows).astype(np.float32)
    if formula.kind == "manhattan":
        sides = np.vstack([c.reshape(-1, rows).astype(np.float32), adjoint])
        both_ways = sides.T @ np.roll(sides, len(adjoint), axis=0)
        by_cell = _by_cell(both_ways, block, centred.T.copy()).T
        return Slopes(np.einsum("ij,ij->j", by_cell, centred, dtype=float), by_ridge, 0.0, by_cell)
    by_log_kernel = weights.T @ adjoint
    by_log_kernel *= kernel
    by_log_kernel[np.arange(len(support)), support] = 0
    metric, softness = _exponential(by_log_kernel, kernel, centred[support], centred, formula.coef0, full)
    return Slopes(metric, by_ridge, softness)


def _solve_all(
    block: Array, ridge: Array, targets: Array, low: Array, high: Array, stops: Array, steps: int
) -> Array:
    c = np.zeros(targets.shape)
    for at in np.ndindex(stops.shape):
        checkpoint()
        pair_steps(block, ridge, targets[at], c[at], low[at], high[at], stops[at], steps * len(ridge))
    return c


def _exponential(
    by_log_kernel: Array, kernel: Array, left: Array, right: Array, softness: float, full: bool
) -> tuple[Array, float]:
    """The slopes by the metric and the softness. Overwrites both matrices."""
    ones, root = np.ones(len(right), np.float32), softness**0.5
    total = float((by_log_kernel @ ones).sum())
    distances = np.subtract(np.float32(root), np.log(kernel, kernel), kernel)  # the kernel is never quite 0
    pairs = np.divide(by_log_kernel, distances, by_log_kernel)
    by_left, by_right, pulled = pairs @ ones, ones[: len(left)] @ pairs, pairs @ right
    if full:
        cross = left.T @ pulled
        metric = cross + cross.T - (left.T * by_left) @ left - (right.T * by_right) @ right
    else:
        metric = 2 * np.einsum("ij,ij->j", left, pulled) - by_left @ left**2 - by_right @ right**2
    return metric.astype(float), (total * root - softness * float(by_left.sum())) / 2


@compiled
def _by_cell(by_kernel: Array, kernel: Array, columns: Array) -> Array:
    """Overwrites `by_kernel`. A column's slopes sum to 0, so one of its zeros takes the part of them all."""
    slopes = np.zeros(columns.shape, np.float32)
    for row in range(len(by_kernel)):
        for other in range(len(by_kernel)):
            by_kernel[row, other] *= kernel[row, other]
        for feature in range(len(columns)):
            total, value = np.float32(0), columns[feature, row]
            for other in range(len(by_kernel) if value else 0):
                pull, there = by_kernel[row, other], columns[feature, other]
                total += pull if there > value else -pull if there < value else np.float32(0)
            slopes[feature, row] = total
    for feature in range(len(columns)):
        rest, zero = 0.0, 0
        for row in range(len(by_kernel)):
            rest, zero = rest + slopes[feature, row], zero if columns[feature, row] else row
        slopes[feature, zero] -= rest
    return slopes
