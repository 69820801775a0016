"""The linear SVM with squared hinge loss, solved in the primal.

    minimise over w:  ½ wᵀPw + ½ Σᵢ cᵢ · max(0, 1 − yᵢ · (Xw)ᵢ)²

by preconditioned conjugate gradients (Polak and Ribière) with exact line searches. A row is active while
its loss is above zero. Where the preconditioner is the inverse Hessian, each step is Newton's.
"""

import warnings
from functools import reduce
from typing import Protocol

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.exceptions import ConvergenceWarning

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled
from mastaba.engine.threads import checkpoint, single_threaded_blas, spans, thread_map

_MOST_LINE_STEPS = 20
_LINE_TOLERANCE = 1e-3
_MOST_ROUNDS = 100
_COLUMNS_PER_STEP = 40  # a Hessian costs about one plain step for every this many columns
_WIDEST_HESSIAN = 4000
_BLOCK_CELLS = 1 << 20
_MOST_BLOCKS = 8


class Design(Protocol):
    """X and P, as the solver needs them."""

    def scores(self, weights: Array) -> Array:
        """Xw."""

    def pull(self, residuals: Array) -> Array:
        """Xᵀr."""

    def penalty(self, weights: Array) -> Array:
        """Pw."""

    def precondition(self, gradient: Array) -> Array:
        """Roughly the Hessian's inverse times `gradient`."""


class Descent:
    """One target's weights and scores on their way to the minimum. The design may change between runs."""

    def __init__(self, design: Design, targets: Array, costs: Array, weights: Array) -> None:
        self.design, self.targets, self.costs = design, dense(targets), dense(costs)
        self.weights, self.scores = weights.copy(), design.scores(weights)
        self.residuals = np.empty(len(targets))  # minus the loss's slope at each score
        self.loss = _advance(self.scores, self.scores, 0.0, self.targets, self.costs, self.residuals)

    def active_costs(self) -> Array:
        return self.costs * (self.residuals != 0)

    def run(self, steps: int, tolerance: float) -> bool:
        """True once two steps running have each gained under `tolerance` of the objective."""
        design, small_gains = self.design, 0
        penalty = design.penalty(self.weights)
        direction, last_downhill, last_size = np.zeros(len(penalty)), np.zeros(len(penalty)), 1.0
        for _ in range(steps):
            checkpoint()
            downhill = design.pull(self.residuals) - penalty
            step = design.precondition(downhill)
            size = step @ downhill
            if not size > 0:
                return True
            direction = step + max(0.0, (size - step @ last_downhill) / last_size) * direction
            last_downhill, last_size = downhill, size
            change, bend = design.scores(direction), design.penalty(direction)
            length = _line_minimum(
                self.scores, change, self.targets, self.costs, penalty @ direction, bend @ direction
            )
            self.loss = _advance(self.scores, change, length, self.targets, self.costs, self.residuals)
            self.weights += length * direction
            penalty += length * bend
            gain, objective = length * (direction @ downhill), self.loss + self.weights @ penalty
            small_gains = small_gains + 1 if gain <= tolerance * objective else 0
            if small_gains == 2:
                return True
        return False


def solve_linear(
    matrix: Array,
    targets: Array,
    costs: Array,
    threads: int,
    start: Array | None = None,
    tolerance: float = 1e-7,
) -> Array:
    """Minimises ½‖w‖² + Σᵢ costsᵢ · max(0, 1 − yᵢ (xᵢ·w + b))² for each column y of ±1 in `targets`.

    Each column of the result, as of `start`, is w and then b.
    """
    matrix, count = dense(matrix), targets.shape[1]
    width = matrix.shape[1]
    starts = np.zeros((width + 1, count)) if start is None else start

    def solve(target: int) -> Array:
        design = _Dense(matrix, max(1, threads // count))
        descent = Descent(design, targets[:, target], 2 * costs, starts[:, target])
        # Plain steps come first, for as long as a Hessian would take: easy problems never need one.
        design.scale(descent.costs)
        steps = width // _COLUMNS_PER_STEP
        for _ in range(_MOST_ROUNDS):
            if descent.run(steps, tolerance):
                return descent.weights
            if width <= _WIDEST_HESSIAN:
                design.factor(descent.active_costs())
                steps = 3 + width // (4 * _COLUMNS_PER_STEP)
        warnings.warn("The linear SVM did not converge. Try a smaller C.", ConvergenceWarning, stacklevel=2)
        return descent.weights

    with single_threaded_blas():
        return np.column_stack(thread_map(solve, range(count), threads))


class _Dense:
    """A dense matrix and a free intercept. Its blocks of rows do not depend on the number of threads."""

    def __init__(self, matrix: Array, threads: int) -> None:
        self.matrix, self.threads = matrix, threads
        self.blocks = spans(len(matrix), min(_MOST_BLOCKS, matrix.size // _BLOCK_CELLS))
        self.cholesky: tuple[Array, bool] | None = None

    def scores(self, weights: Array) -> Array:
        parts = thread_map(lambda rows: np.dot(self.matrix[rows], weights[:-1]), self.blocks, self.threads)
        return np.concatenate(parts) + weights[-1]

    def pull(self, residuals: Array) -> Array:
        parts = thread_map(lambda rows: _pull(self.matrix[rows], residuals[rows]), self.blocks, self.threads)
        return np.append(sum(parts), residuals.sum())

    def penalty(self, weights: Array) -> Array:
        return np.append(weights[:-1], 0.0)

    def scale(self, costs: Array) -> None:
        """Precondition by each column's mean and variance."""
        self.total = costs.sum()
        self.means = self.pull(costs)[:-1] / self.total
        self.diagonal = 1 + _scatter(self.matrix, self.means, costs)

    def factor(self, costs: Array) -> None:
        """Precondition by the Hessian of the rows that have these costs."""
        if not costs.any():
            return
        self.total = costs.sum()
        self.means = self.pull(costs)[:-1] / self.total

        def gram(rows: Array) -> Array:
            centred = self.matrix[rows]
            centred -= self.means
            centred *= np.sqrt(costs[rows, None])
            return centred.T @ centred

        active = np.flatnonzero(costs)
        hessian = reduce(
            np.add, thread_map(gram, np.array_split(active, -(-len(self.blocks) // 2)), self.threads)
        )
        np.fill_diagonal(hessian, hessian.diagonal() * (1 + 1e-11) + 1)  # above its own rounding
        self.cholesky = cho_factor(hessian.T, overwrite_a=True, check_finite=False)

    def precondition(self, gradient: Array) -> Array:
        centred = gradient[:-1] - self.means * gradient[-1]
        step = (
            cho_solve(self.cholesky, centred, check_finite=False)
            if self.cholesky
            else centred / self.diagonal
        )
        return np.append(step, gradient[-1] / self.total - self.means @ step)


@compiled
def _line_minimum(
    scores: Array, change: Array, targets: Array, costs: Array, rise: float, bend: float
) -> float:
    """Newton's method in a bracket. The penalty's slope along the line is `rise` + length × `bend`."""
    length, low, high = 0.0, 0.0, np.inf
    for _ in range(_MOST_LINE_STEPS):
        slope, curvature = rise + length * bend, bend
        for row in range(len(scores)):
            miss = scores[row] + length * change[row] - targets[row]
            push = costs[row] * change[row] * (miss * targets[row] < 0)
            slope += push * miss
            curvature += push * change[row]
        if slope == 0 or not curvature > 0:
            break
        low, high = (length, high) if slope < 0 else (low, length)
        guess = length - slope / curvature
        if abs(guess - length) <= _LINE_TOLERANCE * length:
            return guess
        length = guess if low < guess < high else (low + high) / 2
    return length


@compiled
def _advance(
    scores: Array, change: Array, length: float, targets: Array, costs: Array, residuals: Array
) -> float:
    """Moves the scores and fills the residuals. Returns Σ cost × slack²."""
    loss = 0.0
    for row in range(len(scores)):
        scores[row] += length * change[row]
        slack = max(0.0, 1 - targets[row] * scores[row])
        residuals[row] = costs[row] * targets[row] * slack
        loss += costs[row] * slack * slack
    return loss


@compiled
def _pull(matrix: Array, residuals: Array) -> Array:
    sums = np.zeros(matrix.shape[1])
    for row in range(len(matrix)):
        residual = residuals[row]
        if residual != 0:
            for column in range(len(sums)):
                sums[column] += residual * matrix[row, column]
    return sums


@compiled
def _scatter(matrix: Array, means: Array, costs: Array) -> Array:
    sums = np.zeros(len(means))
    for row in range(len(matrix)):
        for column in range(len(sums)):
            sums[column] += costs[row] * (matrix[row, column] - means[column]) ** 2
    return sums
