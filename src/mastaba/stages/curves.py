"""Polygons over single columns. Side by side they encode a table; summed they score it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mastaba.engine import lookup
from mastaba.engine.arrays import Array, Matrix, dense, stored
from mastaba.engine.threads import checkpoint, thread_map
from mastaba.stages.base import (
    Flow,
    Record,
    Stage,
    Widths,
    added_scores,
    require,
    require_array,
    require_indices,
)

_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 1 << 16, 64
_MOST_OUTPUTS = 1 << 20


class Curve(NamedTuple):
    """One column's polygon, which may have several outputs. A category's knots are its codes."""

    column: int
    knots: Array  # two or more, strictly rising
    heights: Array  # (knots + 1, outputs); the last row is for a gap
    first: int = 0  # where its outputs start
    extends: bool = False  # beyond the outer knots it goes on straight, rather than level


@dataclass(frozen=True)
class Curves(Record):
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
        """Of a sparse matrix, only the stored cells are looked up."""
        rows, sparse = values.shape[0], sp.issparse(values)
        width = max(self.width, values.nnz // max(rows, 1) if sparse else values.shape[1])
        step = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // width)
        if rows <= step:
            return self._heights(values).astype(dtype, copy=False)
        out = np.empty((rows, self.width), dtype)

        def fill(start: int) -> None:
            checkpoint()
            out[start : start + step] = self._heights(values[start : start + step])

        thread_map(fill, range(0, rows, step), threads)
        return out

    @cached_property
    def lines(self) -> Array | None:
        """Where each column has just one straight line: its left knot, run, height there, rise and fill."""
        each = np.arange(self.width)
        apart = np.array_equal(self.columns, each) and np.array_equal(self.firsts, each)
        if not (apart and (self.extends & (self.knot_counts == 2) & (self.output_counts == 1)).all()):
            return None
        (left, right), (below, above, fill) = self.knots.reshape(-1, 2).T, self.heights.reshape(-1, 3).T
        return np.array([left, right - left, below, above - below, fill])

    def _heights(self, values: Matrix) -> Array:
        if self.lines is not None:
            return lookup.along_lines(dense(values), self.lines)
        polygons, at_zero = self._laid_out
        out = at_zero.repeat(values.shape[0], axis=0)
        if sp.issparse(values):
            lookup.add_stored(*stored(values.tocsc()), polygons, out)
        elif values.strides[0] < values.strides[1]:  # column by column, as a DataFrame's lie
            lookup.add_every(dense(values.T).ravel(), 1, len(values), polygons, out)
        else:
            lookup.add_every(dense(values).ravel(), values.shape[1], 1, polygons, out)
        return out

    @cached_property
    def _laid_out(self) -> tuple[tuple[Array, ...], Array]:
        """The polygons as `lookup` takes them, and the outputs of a row of zeros."""
        knots, outputs = self.knot_counts, self.output_counts
        starts = [np.cumsum(sizes) - sizes for sizes in (knots, (knots + 1) * outputs, outputs)]

        def polygons(firsts: Array, zeros: Array) -> tuple[Array, ...]:
            layout = np.column_stack([self.columns, knots, outputs, firsts, self.extends, *starts])
            return dense(layout, np.int64), dense(self.knots), dense(self.heights), zeros

        zeros = np.zeros(outputs.sum())
        lookup.add_every(np.zeros(1), 0, 0, polygons(starts[2], zeros.copy()), zeros[None])
        places = np.arange(len(zeros)) + np.repeat(self.firsts - starts[2], outputs)
        return polygons(self.firsts, zeros), dense(np.bincount(places, zeros, self.width)[None])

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
