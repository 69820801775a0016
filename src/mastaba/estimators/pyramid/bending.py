"""Stretches the parts of a number's range in which the label changes, and shrinks the rest.

A threshold then becomes a step in the feature, as it is for a tree. Each piece between two knots has a slope
of its own, which starts from how steep the column's polygon is there and is tuned with the other settings.
"""

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.stages.curves import Curve, Curves

_MOST_BENT = 64  # columns
_POLYGON_SHARE = 0.8  # of a feature's length at the start; the rest is spread evenly
_FLAT = 0.02  # a polygon's mean slope, below which its shape is mostly noise
_SHAPE_ROWS = 1000


class Bends:
    """`log_slopes` has a row per bent feature and a column per piece. Short rows end in empty pieces."""

    def __init__(self, curves: Curves, polygons: Curves, features: Array, relevance: Array) -> None:
        numbers = [c for c in curves if len(c.knots) > 3 and (np.diff(c.heights[:-1, 0]) > 0).all()]
        self.bent = sorted(numbers, key=lambda curve: -relevance[curve.column])[:_MOST_BENT]
        self.curves, self.outputs = curves, np.array([curve.first for curve in self.bent], int)
        pieces = max((len(curve.knots) for curve in self.bent), default=1)
        self.rises, steepness = np.zeros((2, len(self.bent), pieces))
        of_column, rulers = {polygon.column: polygon for polygon in polygons}, []
        for at, curve in enumerate(self.bent):
            line = curve.heights[:-1, 0]
            self.rises[at, : len(line) - 1] = np.diff(line)
            rulers.append(Curve(curve.first, line, at * pieces + np.arange(len(line) + 1.0)[:, None]))
            if polygon := of_column.get(curve.column):
                scores = [
                    np.interp(curve.knots, polygon.knots, heights) for heights in polygon.heights[:-1].T
                ]
                steepness[at, : len(line) - 1] = np.abs(np.diff(scores)).sum(0) / np.diff(line)
        self._rulers = Curves.side_by_side(rulers)
        some = features[:_SHAPE_ROWS]
        passed = self._passed(self.places(some), np.ones((len(some), len(self.bent)))) / len(some)
        # Each piece's share of the difference between two typical rows.
        self._masses = passed * (1 - passed) * self.rises + 1e-12
        self._masses /= self._masses.sum(1, keepdims=True)
        steepness = (steepness + _FLAT) / (self._mean(steepness) + _FLAT)
        self.start = np.log(1 - _POLYGON_SHARE + _POLYGON_SHARE * steepness)
        self.log_slopes = self.start.copy()

    def __len__(self) -> int:
        return len(self.bent)

    def places(self, features: Array) -> tuple[Array, Array]:
        """Per row and bent feature: its piece, as an index into all pieces, and how far it is into that."""
        along = self._rulers.evaluate(features)[:, : len(self.bent)] + 1e-9
        pieces = along.astype(np.intp)
        return pieces, along - pieces

    def bend(self, features: Array, places: tuple[Array, Array]) -> None:
        """In place."""
        (pieces, shares), rises = places, self._bent_rises()
        features[:, self.outputs] = (rises.cumsum(1) - rises).take(pieces) + shares * rises.take(pieces)

    def by_log_slope(self, places: tuple[Array, Array], by_cell: Array) -> Array:
        """The loss's slope, from its slope at each bent cell. The feature's length stays the same."""
        free = self._passed(places, by_cell[:, self.outputs]) * self._bent_rises()
        return free - self._masses * self._slopes() * free.sum(1, keepdims=True)

    def bent_curves(self) -> Curves:
        changed = {}
        for curve, rises in zip(self.bent, self._bent_rises(), strict=True):
            heights, line = curve.heights.copy(), np.append(0, rises.cumsum())[: len(curve.knots)]
            heights[:, 0] = np.interp(heights[:, 0], heights[:-1, 0], line)
            heights[:, 0] -= heights[-1, 0]
            changed[curve.first] = curve._replace(heights=heights)
        return Curves.side_by_side([changed.get(curve.first, curve) for curve in self.curves])

    def _slopes(self) -> Array:
        slopes = np.exp(self.log_slopes)
        return slopes / self._mean(slopes)

    def _bent_rises(self) -> Array:
        return self._slopes() * self.rises

    def _mean(self, per_piece: Array) -> Array:
        return (per_piece * self._masses).sum(1, keepdims=True)

    def _passed(self, places: tuple[Array, Array], amounts: Array) -> Array:
        """Per piece, the sum over rows of the amount times the share of the piece that lies below the row."""
        (pieces, shares), shape = places, self.rises.shape
        whole, partly = (
            np.bincount(pieces.ravel(), part.ravel(), self.rises.size).reshape(shape)
            for part in (amounts, amounts * shares)
        )
        return whole.sum(1, keepdims=True) - whole.cumsum(1) + partly
