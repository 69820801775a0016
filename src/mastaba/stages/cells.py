"""A kernel SVM per cell of a tree. Near a cut, the two cells' scores are blended."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled, compiled_strictly
from mastaba.engine.panels import PANEL, Panels
from mastaba.engine.points import Formula
from mastaba.engine.threads import checkpoint, spans, thread_map
from mastaba.stages.base import Flow, Stage, Widths, added_scores, require, require_array, require_indices
from mastaba.stages.tree import Tree

KERNELS = ("exponential", "manhattan")
_WORK_PER_PART = 3e7  # multiply-adds: worth a thread, and soon enough done for Ctrl-C
_LEAST_PART_ROWS = 64
_SPARSE_PART_ROWS = 1024  # each reads little of a panel, so it takes many to pay for fetching it


@dataclass(frozen=True)
class Cells(Stage):
    """Adds to the scores. Cell c has the panels `edges[c]` to `edges[c + 1]` of `vectors` and `weights`."""

    tree: Tree
    reach: float  # the distance from a cut at which the cell across it stops counting
    kernel: str
    softness: float
    edges: Array
    vectors: Array
    weights: Array
    intercepts: Array

    def apply(self, flow: Flow, threads: int) -> Flow:
        features = dense(flow.features, np.float32)
        rows, cells, shares = visits(*self.tree.route(features, threads), self.reach, self.tree.cells)
        panels = self._panels

        def sums(span: slice) -> Array:
            checkpoint()
            return panels.sums(features, rows[span], cells[span])

        work = len(rows) * (panels.cost * len(self.vectors) * PANEL + self.weights.size) / self.tree.cells
        least = min(_SPARSE_PART_ROWS, len(rows) // threads) if panels.sparse else 0
        least = max(least, _LEAST_PART_ROWS)
        parts = spans(len(rows), min(int(work / _WORK_PER_PART), len(rows) // least))
        found = sums(parts[0]) if len(parts) == 1 else np.concatenate(thread_map(sums, parts, threads))
        scores = _blended(found, dense(self.intercepts), rows, cells, shares, len(features))
        return Flow(flow.values, flow.features, scores + flow.scores)

    @cached_property
    def _panels(self) -> Panels:
        return Panels(self.edges, self.vectors, self.weights, Formula(self.kernel, 1.0, self.softness))

    def check(self, widths: Widths) -> Widths:
        self.tree.check(widths.features)
        require(self.kernel in KERNELS, "the kernel is unknown")
        require(0 < self.reach < np.inf and 0 <= self.softness < np.inf, "the cells' settings are wrong")
        require_array("the intercepts", self.intercepts, np.float64, self.tree.cells, None)
        require_array("the vectors", self.vectors, np.float32, None, widths.features, PANEL)
        panels, scores = len(self.vectors), self.intercepts.shape[1]
        require_array("the weights", self.weights, np.float32, panels, scores, PANEL)
        require_indices("a cell's edge", self.edges, self.tree.cells + 1, panels + 1)
        require((np.diff(self.edges) >= 0).all(), "the cells' edges do not rise")
        return added_scores(widths, scores)


@compiled
def visits(pairs: Array, distances: Array, reach: float, count: int) -> tuple[Array, Array, Array]:
    """The row, cell and share of each visit that a prediction makes, cell by cell."""
    starts = np.zeros(count + 1, np.int64)
    for row in range(len(pairs)):
        starts[pairs[row, 0] + 1] += 1
        starts[pairs[row, 1] + 1] += distances[row] < reach
    for cell in range(count):
        starts[cell + 1] += starts[cell]
    rows, cells, shares = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64), np.empty(starts[-1])
    for row in range(len(pairs)):
        across = max(0.0, 1 - distances[row] / reach) / 2
        for choice in range(1 + (distances[row] < reach)):
            cell = pairs[row, choice]
            at, starts[cell] = starts[cell], starts[cell] + 1
            rows[at], cells[at], shares[at] = row, cell, across if choice else 1 - across
    return rows, cells, shares


@compiled_strictly
def _blended(sums: Array, intercepts: Array, rows: Array, cells: Array, shares: Array, count: int) -> Array:
    scores = np.zeros((count, sums.shape[1]))
    for visit in range(len(rows)):
        for target in range(sums.shape[1]):
            scores[rows[visit], target] += shares[visit] * (
                sums[visit, target] + intercepts[cells[visit], target]
            )
    return scores
