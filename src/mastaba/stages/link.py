"""The last stage of a model with probabilities."""

from dataclasses import dataclass

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled
from mastaba.stages.base import Flow, Stage, Widths, require_array
from mastaba.validation.calibration import fit_link


@dataclass(frozen=True)
class Link(Stage):
    """Turns scores into logits through one rising polygon, then adds a bias per class."""

    bends: Array
    slopes: Array
    bias: Array

    @classmethod
    def fit(
        cls, scores: Array, codes: Array, weights: Array, with_bias: bool = True, may_bend: bool = True
    ) -> "Link":
        return cls(*fit_link(scores, codes, weights, with_bias, may_bend))

    def apply(self, flow: Flow, threads: int) -> Flow:
        logits = _through(dense(flow.scores), dense(self.bends), dense(self.slopes)) + self.bias
        return Flow(flow.values, flow.features, logits)

    def check(self, widths: Widths) -> Widths:
        require_array("the link's bends", self.bends, np.float64, None)
        require_array("the link's slopes", self.slopes, np.float64, len(self.bends) + 1)
        require_array("the link's bias", self.bias, np.float64, widths.scores)
        return widths


@compiled
def _through(scores: Array, bends: Array, slopes: Array) -> Array:
    logits = np.zeros(scores.shape)
    for piece in range(len(slopes)):
        low, high = bends[piece - 1] if piece else -np.inf, bends[piece] if piece < len(bends) else np.inf
        for row in range(len(scores)):
            for score in range(scores.shape[1]):
                logits[row, score] += slopes[piece] * min(max(scores[row, score], low), high)
    return logits
