"""Each stage as ONNX operators. Doubles pass between them."""

from collections.abc import Sequence
from functools import singledispatch
from itertools import pairwise
from typing import Any

import numpy as np

from mastaba.engine.lookup import FARTHEST
from mastaba.errors import InputError
from mastaba.export.cells import cell_scores
from mastaba.export.graph import Tensor
from mastaba.export.kernels import kernel_values
from mastaba.stages.base import Flow, Stage
from mastaba.stages.cells import Cells
from mastaba.stages.curves import Curves, Encode, Polygons
from mastaba.stages.linear import Linear, Mix
from mastaba.stages.link import Link
from mastaba.stages.pairs import PairSums, Votes
from mastaba.stages.profiles import EMPTY_SCORE, FARTHEST_Z, SAWTOOTH_JUMP, TIE_WEIGHT, Profiles


def through(stages: Sequence[Stage], flow: Flow) -> Flow:
    """As `Stage.apply`, on a flow of tensors."""
    for stage in stages:
        flow = _write(stage, flow)
    return flow


@singledispatch
def _write(stage: Stage, flow: Flow) -> Flow:
    raise InputError(f"A {type(stage).__name__} stage cannot be exported.")


@_write.register
def _encode(stage: Encode, flow: Flow) -> Flow:
    features = _curves(stage.curves, flow.values)
    return flow._replace(features=_rounded(features) if stage.single_precision else features)


@_write.register
def _mix(stage: Mix, flow: Flow) -> Flow:
    return flow._replace(features=_rounded(_rounded(flow.features) @ stage.matrix))


@_write.register
def _cells(stage: Cells, flow: Flow) -> Flow:
    return flow._replace(scores=cell_scores(stage, _rounded(flow.features)) + flow.scores)


def _rounded(features: Tensor) -> Tensor:
    return features.cast(np.float32).cast(float)


@_write.register
def _polygons(stage: Polygons, flow: Flow) -> Flow:
    return flow._replace(scores=_curves(stage.curves, flow.values) + stage.intercept + flow.scores)


@_write.register
def _linear(stage: Linear, flow: Flow) -> Flow:
    return flow._replace(scores=flow.features @ stage.weights + stage.intercept + flow.scores)


@_write.register
def _link(stage: Link, flow: Flow) -> Flow:
    edges = np.concatenate([[-np.inf], stage.bends, [np.inf]])
    reach = flow.scores.op("Unsqueeze", [2]).op("Max", edges[:-1]).op("Min", edges[1:])
    return flow._replace(scores=(reach * stage.slopes).sum(2) + stage.bias)


@_write.register
def _pair_sums(stage: PairSums, flow: Flow) -> Flow:
    features, classes = flow.features, len(stage.groups) - 1
    values = kernel_values(stage.vectors, features) if stage.vectors else features.columns(stage.support)
    parts = [
        values.op("Slice", [start], [stop], [1]) @ stage.weights[start:stop]
        for start, stop in pairwise(stage.groups)
    ]
    sums = values.graph.op("Concat", *parts, axis=1)
    first, second = np.triu_indices(classes, 1)
    scores = sums.columns(first * (classes - 1) + second - 1) + sums.columns(second * (classes - 1) + first)
    return flow._replace(scores=scores + stage.intercept)


@_write.register
def _votes(stage: Votes, flow: Flow) -> Flow:
    if stage.classes == 2:
        return flow._replace(scores=-flow.scores)
    pairs, leads = _pairs_of_each(stage.classes)
    margins = flow.scores.columns(pairs) * np.where(leads, 1.0, -1.0)
    if stage.by_margin:
        return flow._replace(scores=margins.op("ReduceMin", [2], keepdims=0))
    totals = margins.sum(2)
    return flow._replace(scores=votes(flow.scores, stage.classes) + totals / ((totals.op("Abs") + 1.0) * 3.0))


def votes(scores: Tensor, classes: int) -> Tensor:
    """How many of its pairs each class wins."""
    pairs, leads = _pairs_of_each(classes)
    return (scores.columns(pairs) > 0.0).op("Equal", leads).cast(float).sum(2)


def _pairs_of_each(classes: int) -> tuple[Any, Any]:
    """Per class, the numbers of its pairs, and whether it is their first."""
    first, second = np.triu_indices(classes, 1)
    numbers, others = np.zeros((classes, classes), np.int64), ~np.eye(classes, dtype=bool)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return numbers[others].reshape(classes, -1), np.triu(others)[others].reshape(classes, -1)


@_write.register
def _profiles(stage: Profiles, flow: Flow) -> Flow:
    cells = flow.features.op("Unsqueeze", [1])
    z = (cells - stage.means).op("Abs") / np.maximum(stage.deviations, 1e-300)
    slope = (z <= SAWTOOTH_JUMP).pick(2.0 - z, 3.0 - z) if stage.printed else (3.0 - z) / 2.0
    inside = (z < 3.0) & (cells >= stage.lows) & (cells <= stage.highs)
    degrees = inside.pick((z <= 1.0).pick(1.0, slope), 0.0)
    known = z.known().cast(float).sum(2)
    distance = z.known().pick(z, 0.0).op("Min", FARTHEST_Z).sum(2)
    mean_z = (known > 0.0).pick(distance / known, FARTHEST_Z)
    ranks = degrees.sum(2) / known.op("Max", 1.0) - (mean_z + 1.0).op("Log") * TIE_WEIGHT
    ranks = cells.graph.op("Where", np.isnan(stage.means).all(1), EMPTY_SCORE, ranks)
    scores = ranks.columns([1]) - ranks.columns([0]) if len(stage.means) == 2 else ranks
    return flow._replace(scores=scores + flow.scores)


def _curves(curves: Curves, values: Tensor) -> Tensor:
    graph, counts = values.graph, curves.output_counts
    zeros = graph.op("Expand", 0.0, graph.op("Concat", values.op("Shape", end=1), [curves.width], axis=0))
    if not counts.sum():
        return zeros
    left, share = _places(curves, values.columns(curves.columns))
    owner = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    sizes, heights = (curves.knot_counts + 1) * counts, graph.constant(curves.heights)
    at = left.columns(owner) * counts[owner] + ((np.cumsum(sizes) - sizes)[owner] + within)
    below = at.look_up(heights)
    outputs = below + share.columns(owner) * ((at + counts[owner]).look_up(heights) - below)
    places = graph.op("Expand", curves.firsts[owner] + within, outputs.op("Shape"))
    return zeros.op("ScatterElements", places, outputs, axis=1, reduction="add")


def _places(curves: Curves, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's knot, by a binary search of all curves at once, and its share of the way to the next."""
    graph, counts = cells.graph, curves.knot_counts
    knots, firsts = graph.constant(curves.knots), np.cumsum(counts) - counts
    left, last = graph.op("Expand", firsts, cells.op("Shape")), graph.constant(firsts + counts - 2)
    for power in reversed(range(int(counts.max() - 2).bit_length())):
        further = (left + 2**power).op("Min", last)
        left = (further.look_up(knots) <= cells).pick(further, left)
    below, reach = left.look_up(knots), curves.extends * FARTHEST
    share = ((cells - below) / ((left + 1).look_up(knots) - below)).op("Max", -reach).op("Min", 1 + reach)
    known = cells.known()
    return known.pick(left - firsts, counts - 1), known.pick(share, 1.0)
