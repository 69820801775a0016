"""Cuts space into cells, and sends each row to two: its own, and the one across the nearest cut."""

from dataclasses import dataclass

import numpy as np

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled
from mastaba.engine.threads import checkpoint, spans, thread_map
from mastaba.stages.base import require, require_array

_ROWS_FOR_DIRECTION, _POWER_STEPS = 512, 6
_CELLS_PER_THREAD = 1 << 15
_TOGETHER = 32  # rows


@dataclass(frozen=True)
class Tree:
    """Node i sends a row to `children[i, 1]` if `row @ directions[i] > cuts[i]`, else to `children[i, 0]`.

    Cell c is the child -1 - c. With no nodes there is one cell.
    """

    directions: Array
    cuts: Array
    children: Array

    @classmethod
    def grow(cls, features: Array, cells: int) -> "Tree":
        """About so many cells of equal size. Each cut crosses the widest spread. Rows must be shuffled."""
        directions: list[Array] = []
        cuts: list[float] = []
        children: list[list[int]] = []
        leaves, rows_per_cell = iter(range(-1, -1 - len(features), -1)), len(features) / cells

        def split(rows: Array) -> int:
            checkpoint()
            parts = round(len(rows) / rows_per_cell)
            if parts < 2:
                return next(leaves)
            direction = _widest(features[rows[:_ROWS_FOR_DIRECTION]])
            along = _along(features, rows, direction)
            cut = _cut(np.sort(along), parts // 2 / parts)
            if cut is None:
                return next(leaves)
            node = len(cuts)
            directions.append(direction)
            cuts.append(cut)
            children.append([0, 0])
            children[node] = [split(rows[along <= cut]), split(rows[along > cut])]
            return node

        split(np.arange(len(features)))
        shape = len(cuts), features.shape[1]
        return cls(
            np.reshape(directions, shape), np.array(cuts, float), np.array(children, np.int64).reshape(-1, 2)
        )

    @property
    def cells(self) -> int:
        return len(self.cuts) + 1

    def route(self, features: Array, threads: int = 1) -> tuple[Array, Array]:
        """Each row's two cells, and its distance to the cut between them. A lone cell is named twice."""
        cells, distances = np.zeros((len(features), 2), np.int64), np.full(len(features), np.inf)
        if len(self.cuts):
            nodes = dense(self.directions), dense(self.cuts), dense(self.children, np.int64)
            parts = spans(len(features), min(threads, features.size // _CELLS_PER_THREAD))
            thread_map(lambda s: _route(features[s], *nodes, cells[s], distances[s]), parts, threads)
        return cells, distances

    def check(self, features: int) -> None:
        require_array("the cuts", self.cuts, np.float64, None)
        nodes = len(self.cuts)
        require_array("the directions", self.directions, np.float64, nodes, features)
        require_array("the children", self.children, np.int64, nodes, 2)
        later = (self.children > np.arange(nodes)[:, None]) & (self.children < nodes)
        require((later | (self.children < 0) & (self.children >= -self.cells)).all(), "the tree is damaged")


def _widest(features: Array) -> Array:
    """Close to the first principal direction, and of length 1 unless the rows are all the same."""
    centred = features - features.mean(0, dtype=float)
    direction = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(_POWER_STEPS):
        direction = (centred @ direction) @ centred
        direction /= np.linalg.norm(direction) or 1
    return direction


def _cut(ordered: Array, share: float) -> float | None:
    """The middle of the gap nearest to that share of the rows, so that rounding moves no row across."""
    gaps = np.flatnonzero(np.diff(ordered) > 1e-6 * (ordered[-1] - ordered[0]))
    if not len(gaps):
        return None
    at = gaps[np.abs(gaps - share * len(ordered)).argmin()]
    return float(ordered[at] + ordered[at + 1]) / 2


@compiled
def _along(features: Array, rows: Array, direction: Array) -> Array:
    along = np.zeros(len(rows))
    for at in range(len(rows)):
        total, row = 0.0, np.uint64(rows[at])
        for k in range(len(direction)):
            total += features[row, k] * direction[k]
        along[at] = total
    return along


@compiled
def _route(
    features: Array, directions: Array, cuts: Array, children: Array, cells: Array, distances: Array
) -> None:
    """A level at a time for many rows, so that their loads overlap."""
    nodes, across = np.empty(_TOGETHER, np.int64), np.empty(_TOGETHER, np.int64)
    for start in range(0, len(features), _TOGETHER):
        count = min(_TOGETHER, len(features) - start)
        for at in range(count):
            nodes[at] = across[at] = 0
        for choice in range(2):
            moved = True
            while moved:
                moved = False
                for at in range(count):
                    if nodes[at] < 0:
                        continue
                    node, row, moved = np.uint64(nodes[at]), np.uint64(start + at), True
                    margin = -cuts[node]
                    for k in range(features.shape[1]):
                        margin += features[row, k] * directions[node, k]
                    side = np.uint64(margin > 0)
                    nodes[at], other = children[node, side], children[node, np.uint64(1) - side]
                    if not choice:
                        across[at] += (other - across[at]) * (abs(margin) < distances[row])
                        distances[row] = min(distances[row], abs(margin))
            for at in range(count):
                cells[start + at, choice], nodes[at] = -1 - nodes[at], across[at]
