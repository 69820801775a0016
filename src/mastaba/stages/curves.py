"""Polygons over single columns. Side by side they encode a table; summed they score it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled, inner
from mastaba.engine.threads import checkpoint, thread_map
from mastaba.stages.base import Flow, Stage, Widths, added_scores, require, require_array, require_indices

FARTHEST = 1e6  # an extended tail levels off after this many lengths of its last piece
_BLOCK_CELLS = 1 << 16
_MOST_OUTPUTS = 1 << 20


class Curve(NamedTuple):
    """One column's polygon, which may have several outputs. A category's knots are its codes."""

    column: int
    knots: Array  # two or more, strictly rising
    heights: Array  # (knots + 1, outputs); the last row is for a gap
    first: int = 0  # where its outputs start
    extends: bool = False  # beyond the outer knots it goes on straight, rather than level


@dataclass(frozen=True)
class Curves:
    """Many `Curve`s in flat arrays. Outputs that land in the same place add up."""

    columns: Array
    knot_counts: Array
    output_counts: Array
    firsts: Array
    extends: Array
    knots: Array
    heights: Array
    width: int

    @classmethod
    def of(cls, curves: Sequence[Curve], width: int) -> "Curves":
        return cls(
            np.array([curve.column for curve in curves], np.int64),
            np.array([len(curve.knots) for curve in curves], np.int64),
            np.array([curve.heights.shape[1] for curve in curves], np.int64),
            np.array([curve.first for curve in curves], np.int64),
            np.array([curve.extends for curve in curves], bool),
            np.concatenate([np.empty(0), *(curve.knots for curve in curves)]),
            np.concatenate([np.empty(0), *(curve.heights.ravel() for curve in curves)]),
            width,
        )

    @classmethod
    def side_by_side(cls, curves: Sequence[Curve]) -> "Curves":
        """Each curve gets outputs of its own. With no curves there is one output, always 0."""
        firsts = np.cumsum([0, *(curve.heights.shape[1] for curve in curves)]).tolist()
        return cls.of([c._replace(first=at) for c, at in zip(curves, firsts, strict=False)], firsts[-1] or 1)

    def __iter__(self) -> Iterator[Curve]:
        knot = height = 0
        for index, (count, outputs) in enumerate(zip(self.knot_counts, self.output_counts, strict=True)):
            heights = self.heights[height : height + (count + 1) * outputs].reshape(count + 1, outputs)
            knots = self.knots[knot : knot + count]
            yield Curve(
                int(self.columns[index]), knots, heights, int(self.firsts[index]), bool(self.extends[index])
            )
            knot, height = knot + count, height + heights.size

    def sources(self) -> Array:
        """The column behind each output of curves that stand side by side."""
        return np.repeat(self.columns, self.output_counts)

    def evaluate(self, values: Matrix, threads: int = 1, dtype: Any = np.float64) -> Array:
        rows = values.shape[0]
        out = np.empty((rows, self.width), dtype)
        step = max(16, _BLOCK_CELLS // max(values.shape[1], self.width))
        layout = self.columns, self.knot_counts, self.output_counts, self.firsts, self.extends

        def fill(start: int) -> None:
            checkpoint()
            block = dense(values if rows <= step else values[start : start + step])
            out[start : start + step] = _evaluate(block, *layout, self.knots, self.heights, self.width)

        thread_map(fill, range(0, rows, step), threads)
        return out

    def check(self, columns: int) -> None:
        require(isinstance(self.width, int) and 0 < self.width <= _MOST_OUTPUTS, "the curves' width is wrong")
        require_indices("a curve's column", self.columns, None, columns)
        count = len(self.columns)
        require_array("knots", self.knots, np.float64, None)
        require_indices("a curve's length", self.knot_counts, count, len(self.knots) + 1)
        require_indices("a curve's width", self.output_counts, count, self.width + 1)
        require_indices("a curve's place", self.firsts, count, self.width)
        require_array("a curve's tail", self.extends, bool, count)
        cells = int((self.knot_counts + 1) @ self.output_counts)
        require_array("heights", self.heights, np.float64, cells, finite=False)
        require(self.knot_counts.sum() == len(self.knots), "the curves and their knots differ")
        for curve in self:
            require(len(curve.knots) >= 2 and (np.diff(curve.knots) > 0).all(), "knots do not rise")
            require(np.isfinite(curve.heights[:-1]).all(), "heights are not finite")
            require(curve.first + curve.heights.shape[1] <= self.width, "a curve points outside the model")


@dataclass(frozen=True)
class Encode(Stage):
    """Values to features."""

    curves: Curves
    single_precision: bool = False

    @property
    def made_width(self) -> int:
        return self.curves.width

    def apply(self, flow: Flow, threads: int) -> Flow:
        dtype = np.float32 if self.single_precision else np.float64
        return Flow(flow.values, self.curves.evaluate(flow.values, threads, dtype), flow.scores)

    def check(self, widths: Widths) -> Widths:
        self.curves.check(widths.values)
        return widths._replace(features=self.curves.width)


@dataclass(frozen=True)
class Polygons(Stage):
    """Adds an additive model of the values to the scores."""

    curves: Curves
    intercept: Array

    def apply(self, flow: Flow, threads: int) -> Flow:
        scores = self.curves.evaluate(flow.values, threads) + (self.intercept + flow.scores)
        return Flow(flow.values, flow.features, scores)

    def check(self, widths: Widths) -> Widths:
        self.curves.check(widths.values)
        require_array("the intercept", self.intercept, np.float64, self.curves.width)
        return added_scores(widths, self.curves.width)


@inner
def _place(value: float, knots: Array, first: int, count: int, extends: bool) -> tuple[Any, float]:
    """The knot at or below `value`, and the share of the way to the next. A gap comes after the last."""
    if value != value:
        return count - 1, 1.0
    left, span = np.uint64(first), np.uint64(count - 1)
    while span > 1:
        half = span >> np.uint64(1)
        left += half * np.uint64(knots[left + half] <= value)  # no branch to mispredict
        span -= half
    share = (value - knots[left]) / (knots[left + np.uint64(1)] - knots[left])
    reach = FARTHEST if extends else 0.0
    return np.int64(left) - first, min(max(share, -reach), 1 + reach)


@compiled
def locate(values: Array, knots: Array, lefts: Array, shares: Array) -> None:
    """Where each of one column's values falls among level-tailed knots."""
    for row in range(len(values)):
        lefts[row], shares[row] = _place(values[row], knots, 0, len(knots), False)


@compiled
def _evaluate(
    values: Array,
    columns: Array,
    knot_counts: Array,
    output_counts: Array,
    firsts: Array,
    extends: Array,
    knots: Array,
    heights: Array,
    width: int,
) -> Array:
    out = np.zeros((len(values), width))
    knot = height = 0
    for curve in range(len(columns)):
        count, outputs = knot_counts[curve], np.uint64(output_counts[curve])
        column, first, extended = columns[curve], np.uint64(firsts[curve]), extends[curve]
        for row in range(len(values)):
            left, share = _place(values[row, column], knots, knot, count, extended)
            at = np.uint64(height + left * output_counts[curve])
            for output in range(outputs):
                below = heights[at + output]
                out[row, first + output] += below + share * (heights[at + outputs + output] - below)
        knot += count
        height += (count + 1) * output_counts[curve]
    return out
