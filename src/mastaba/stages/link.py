"""The last stage of a model with probabilities."""

from dataclasses import dataclass

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.stages.base import Flow, Stage, Widths, require_array
from mastaba.validation.calibration import fit_link, pieces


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
        reach = pieces(flow.scores, self.bends)
        logits = np.einsum("rsp,p->rs", reach, self.slopes) + self.bias
        return Flow(flow.values, flow.features, logits)

    def check(self, widths: Widths) -> Widths:
        require_array("the link's bends", self.bends, np.float64, None)
        require_array("the link's slopes", self.slopes, np.float64, len(self.bends) + 1)
        require_array("the link's bias", self.bias, np.float64, widths.scores)
        return widths
