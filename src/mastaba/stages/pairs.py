"""One class against another: the scores of every pair, and their votes.

Pairs are in LIBSVM's order, (0, 1), (0, 2) … (1, 2) …, and a score above 0 favours the first class.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled
from mastaba.stages.base import Flow, Stage, Widths, require, require_array, require_indices
from mastaba.stages.kernel_sum import Vectors

_SAFETY = 4  # times the estimate of float32's error, which is itself cautious
_WORTH_SINGLE = 200_000  # kernel values


@dataclass(frozen=True)
class PairSums(Stage):
    """Scores each pair from vectors grouped by class, with `weights` as LIBSVM lays them out, transposed.

    With no `vectors`, the features are kernel values already, and `support` picks the columns.
    """

    vectors: Vectors | None
    support: Array
    groups: Array
    weights: Array
    intercept: Array

    @property
    def made_width(self) -> int:
        return 3 * len(self.intercept)

    def apply(self, flow: Flow, threads: int) -> Flow:
        if self.vectors is None:
            values = flow.features[:, self.support]
            sums = np.stack([values[:, span] @ self.weights[span] for span in self._spans], 1)
        else:
            sums = self.vectors.sums(flow.features, self.weights, self.groups, np.float64, threads)
        return Flow(flow.values, flow.features, _by_pair(dense(sums), self.intercept.copy()))

    def signs(self, features: Matrix, threads: int) -> Array:
        """Scores that give the exact ones' votes: from float32, but for the rows where that could matter."""
        rough = None
        if self.vectors is not None and features.shape[0] * len(self.weights) > _WORTH_SINGLE:
            rough = self.vectors.rough_sums(features, self.weights, self.groups, threads)
        if not rough:
            return self.apply(Flow(features, features), threads).scores
        scores = _by_pair(rough[0], self.intercept.copy())
        doubtful = np.flatnonzero(_in_doubt(scores, _SAFETY * rough[1], self._norms, len(self.groups) - 1))
        if len(doubtful):
            scores[doubtful] = self.apply(Flow(None, features[doubtful]), threads).scores
        return scores

    def directions(self) -> Array:
        """For the linear kernel, each pair's weight vector, as a column."""
        assert self.vectors is not None
        matrix = self.vectors.matrix
        # A pair's weights sum to 0, so a centre changes nothing but the rounding.
        matrix = matrix if sp.issparse(matrix) else matrix.astype(float) - matrix[:1]
        sums = np.stack([matrix[span].T @ self.weights[span] for span in self._spans], 1)
        return _by_pair(dense(sums), np.zeros(len(self.intercept)))

    @property
    def _spans(self) -> list[slice]:
        return list(map(slice, self.groups, self.groups[1:]))

    @cached_property
    def _norms(self) -> Array:
        squares = [(self.weights[span] ** 2).sum(0) for span in self._spans]
        return np.sqrt(_by_pair(np.array([squares]), np.zeros(len(self.intercept)))[0])

    def check(self, widths: Widths) -> Widths:
        count = None if self.vectors is None else self.vectors.check(widths.features)
        require_indices("the support", self.support, count, widths.features if count is None else 2**62)
        require_indices("the classes' edges", self.groups, None, len(self.support) + 1)
        classes = len(self.groups) - 1
        require(classes >= 2 and (np.diff(self.groups) >= 0).all(), "the classes' edges do not rise")
        require_array("the weights", self.weights, np.float64, len(self.support), classes - 1)
        require_array("the intercept", self.intercept, np.float64, classes * (classes - 1) // 2)
        return widths._replace(scores=len(self.intercept))


@dataclass(frozen=True)
class Votes(Stage):
    """A score per class: its votes, plus its pairs' total squeezed into ±1/3 to break ties.

    Two classes give one score, for the second. With `by_margin`, a class scores the least of its pairs,
    which has the sign of an undisputed winner and says how safe it is.
    """

    classes: int
    by_margin: bool = False

    def apply(self, flow: Flow, threads: int) -> Flow:
        if self.classes == 2:
            return Flow(flow.values, flow.features, -flow.scores)
        votes, totals, least = tally(dense(flow.scores), self.classes)
        scores = least if self.by_margin else votes + totals / (3 * (np.abs(totals) + 1))
        return Flow(flow.values, flow.features, scores)

    def check(self, widths: Widths) -> Widths:
        pairs = self.classes * (self.classes - 1) // 2
        require(self.classes >= 2 and widths.scores == pairs, "the pairs and the classes differ")
        return widths._replace(scores=1 if self.classes == 2 else self.classes)


@compiled
def tally(scores: Array, classes: int) -> tuple[Array, Array, Array]:
    """Each class's votes, the total of its pairs' scores, and the least of them. 0 votes for the second."""
    shape = len(scores), classes
    votes, totals, least = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for row in range(len(scores)):
        pair = 0
        for first in range(classes):
            least[row, first] = np.inf
        for first in range(classes):
            for second in range(first + 1, classes):
                score = scores[row, pair]
                votes[row, first] += score > 0
                votes[row, second] += not score > 0
                totals[row, first] += score
                totals[row, second] -= score
                least[row, first] = min(least[row, first], score)
                least[row, second] = min(least[row, second], -score)
                pair += 1
    return votes, totals, least


@compiled
def _by_pair(sums: Array, intercept: Array) -> Array:
    scores = np.empty((len(sums), len(intercept)))
    for row in range(len(sums)):
        pair = 0
        for first in range(sums.shape[1]):
            for second in range(first + 1, sums.shape[1]):
                scores[row, pair] = sums[row, first, second - 1] + sums[row, second, first] + intercept[pair]
                pair += 1
    return scores


@compiled
def _in_doubt(scores: Array, errors: Array, norms: Array, classes: int) -> Array:
    """The rows whose winner could change if each score moved by its row's error times its pair's norm."""
    doubtful, fewest, most = np.zeros(len(scores), np.bool_), np.zeros(classes), np.zeros(classes)
    for row in range(len(scores)):
        pair = leader = 0
        for first in range(classes):
            fewest[first], most[first] = 0, classes - 1
        for first in range(classes):
            for second in range(first + 1, classes):
                error = errors[row] * norms[pair]
                wins, loses = scores[row, pair] > error, scores[row, pair] < -error
                fewest[first], most[second] = fewest[first] + wins, most[second] - wins
                fewest[second], most[first] = fewest[second] + loses, most[first] - loses
                pair += 1
            if fewest[first] > fewest[leader]:
                leader = first
        for other in range(classes):
            doubtful[row] |= other != leader and most[other] >= fewest[leader]
    return doubtful
