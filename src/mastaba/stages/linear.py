"""A weight per feature and score."""

from dataclasses import dataclass

import numpy as np

from mastaba.engine.arrays import Array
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
