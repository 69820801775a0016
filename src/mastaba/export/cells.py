"""The pyramid's cells as ONNX operators. A row meets only the vectors of the one or two cells it visits."""

import numpy as np

from mastaba.engine.panels import PANEL, from_panels
from mastaba.engine.points import Formula
from mastaba.export.graph import Tensor
from mastaba.export.kernels import row_values
from mastaba.stages.cells import Cells
from mastaba.stages.tree import Tree


def cell_scores(stage: Cells, features: Tensor) -> Tensor:
    graph, formula = features.graph, Formula(stage.kernel, 1.0, stage.softness)
    graph.require_room(stage.vectors.nbytes + stage.weights.nbytes)  # before they are copied
    vectors = graph.constant(from_panels(stage.vectors).T)
    weights = graph.constant(from_panels(stage.weights))
    edges, intercepts = graph.constant(stage.edges * PANEL), graph.constant(stage.intercepts)

    def visit(line: Tensor) -> Tensor:
        """A line is a cell, its share, and a row's features."""
        cell, share = line.columns(0).cast(np.int64), line.columns([1])
        start = cell.look_up(edges)
        stop = (line.columns(1) > 0.0).pick((cell + 1).look_up(edges), start)
        row = line.op("Slice", [2], [2 + stage.vectors.shape[1]], [1])
        values = row_values(formula, row, vectors.op("Slice", start, stop, [1]))
        return (values @ weights.op("Slice", start, stop).cast(float) + cell.look_up(intercepts)) * share

    def visited(cell: Tensor, share: Tensor) -> Tensor:
        return graph.in_blocks(graph.op("Concat", cell.cast(float), share, features, axis=1), 1, visit)

    if stage.tree.cells == 1:
        rows = features.columns([0]).op("Shape")
        return visited(graph.op("Expand", 0, rows), graph.op("Expand", 1.0, rows))
    own, other, distance = _route(stage.tree, features)
    across = (1.0 - distance / float(stage.reach)).op("Max", 0.0) / 2.0
    return visited(own, 1.0 - across) + visited(other, across)


def _route(tree: Tree, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As `Tree.route`, a column each. A row that has reached its cell waits at a spare last node."""
    graph = features.graph
    directions = graph.constant(np.pad(tree.directions, ((0, 1), (0, 0))))
    cuts = graph.constant(np.append(tree.cuts, np.inf))
    children = graph.constant(np.append(tree.children, [0, 0]))

    def step(node: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The child that is taken, the other child, and the distance to the cut."""
        at = node.op("Max", -1)
        margin = (at.look_up(directions) * features.op("Unsqueeze", [1])).sum(2) - at.look_up(cuts)
        side = (margin > 0.0).cast(np.int64)
        taken, other = (at * 2 + side).look_up(children), (at * 2 + 1 - side).look_up(children)
        return (node < 0).pick(node, taken), other, margin.op("Abs")

    shape = features.columns([0]).op("Shape")
    own = other = graph.op("Expand", 0, shape)
    nearest, depth = graph.op("Expand", np.inf, shape), _depth(tree)
    for _ in range(depth):
        own, beside, distance = step(own)
        other, nearest = (distance < nearest).pick(beside, other), nearest.op("Min", distance)
    for _ in range(depth):
        other = step(other)[0]
    return -1 - own, -1 - other, nearest


def _depth(tree: Tree) -> int:
    depth, nodes = 0, np.zeros(1, int)
    while len(nodes):
        children = tree.children[nodes]
        depth, nodes = depth + 1, np.unique(children[children >= 0])
    return depth
