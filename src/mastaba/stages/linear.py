"""Linear maps of the features."""

from dataclasses import dataclass

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled_strictly
from mastaba.stages.base import Flow, Stage, Widths, added_scores, require_array


@dataclass(frozen=True)
class Linear(Stage):
    """Adds `features @ weights + intercept` to the scores."""

    weights: Array
    intercept: Array

    def apply(self, flow: Flow, threads: int) -> Flow:
        return Flow(flow.values, flow.features, flow.features @ self.weights + (self.intercept + flow.scores))

    def check(self, widths: Widths) -> Widths:
        require_array("the intercept", self.intercept, np.float64, None)
        require_array("the weights", self.weights, np.float64, widths.features, len(self.intercept))
        return added_scores(widths, len(self.intercept))


@dataclass(frozen=True)
class Mix(Stage):
    """The features become `features @ matrix`, summed in float64 and kept in float32."""

    matrix: Array

    def apply(self, flow: Flow, threads: int) -> Flow:
        return Flow(flow.values, _product(dense(flow.features, np.float32), dense(self.matrix)), flow.scores)

    def check(self, widths: Widths) -> Widths:
        require_array("the mix", self.matrix, np.float64, widths.features, widths.features)
        return widths


@compiled_strictly
def _product(features: Array, matrix: Array) -> Array:
    """Unlike BLAS, it rounds a row the same way in any batch."""
    out, totals = np.empty_like(features), np.empty(len(matrix))
    for row in range(len(features)):
        totals[:] = 0
        for source in range(len(matrix)):
            for target in range(len(matrix)):
                totals[target] += features[row, source] * matrix[source, target]
        for target in range(len(matrix)):
            out[row, target] = totals[target]
    return out
