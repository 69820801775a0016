"""The last step of a fit: weigh the levels on held-out rows, drop the useless ones, and calibrate."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.panels import PANEL
from mastaba.estimators.pyramid.levels import Level
from mastaba.estimators.pyramid.planning import Draft
from mastaba.estimators.pyramid.solving import Solved
from mastaba.stages.base import Stage
from mastaba.stages.cells import Cells
from mastaba.stages.curves import Curves, Polygons
from mastaba.stages.link import Link
from mastaba.validation.blending import beats_chance, blend
from mastaba.validation.calibration import NEVER, class_logits

_FEWEST_FOR_BIAS = 50  # held-out rows of each class; with fewer, the SVM's own threshold is the better one


class Model(NamedTuple):
    stages: tuple[Stage, ...]
    settings: dict[str, Any]
    importances: Array


def assemble(draft: Draft, solved: list[list[Solved]]) -> Model:
    """`solved` has a list of cells per level. It is emptied, so that the model is not held twice."""
    codes = np.concatenate([held.codes for held in draft.held])
    weights = np.concatenate([held.weights for held in draft.held])
    scores = _held_scores(draft, solved)
    factors = dict(zip(scores, blend(list(scores.values()), codes, weights).tolist(), strict=True))
    blended = np.sum([factors[name] * part for name, part in scores.items()], axis=0)
    if not beats_chance(blended, codes, weights):
        logits = class_logits(draft.class_weights)
        return Model((Polygons(Curves.of([], len(logits)), logits),), {"levels": "none"}, 0 * draft.spreads)

    total = sum(factors.values())
    settings: dict[str, Any] = {"levels": ", ".join(name for name in factors if factors[name])}
    stages: list[Stage] = []
    importances = np.zeros(len(draft.spreads))
    if draft.polygons and (factor := factors["polygons"]):
        curves = replace(draft.polygons.curves, heights=draft.polygons.curves.heights * factor)
        stages.append(Polygons(curves, draft.polygons.intercept * factor))
        settings["polygons_share"] = factor / total
        importances += factor * draft.spreads / (draft.spreads.sum() or 1)
    for level, cells in zip(draft.levels, solved, strict=True):
        kind = level.kernel.formula.kind
        if factor := factors[kind] / len(draft.held):
            stages += [*level.encoder, _cells(level, cells, factor)]
            importances += factor * level.importances
            if level.round == 0:
                found = {"share": factors[kind] / total, **_settings(level, stages[-1])}
                settings |= {f"{kind}_{name}": value for name, value in found.items()}
    stages.append(_link(blended, codes, weights, draft.class_weights))
    return Model(
        tuple(stages), settings | {"rounds": len(draft.held)}, importances / (importances.sum() or 1)
    )


def _held_scores(draft: Draft, solved: list[list[Solved]]) -> dict[str, Array]:
    """By kind of level, over every round's rows."""
    parts = {"polygons": [held.polygon_scores for held in draft.held]} if draft.polygons else {}
    for level, cells in zip(draft.levels, solved, strict=True):
        scores = np.zeros_like(draft.held[level.round].polygon_scores)
        visited = np.concatenate([cell.probe_scores for cell in cells])
        np.add.at(scores, level.probes.rows, visited * level.probes.shares[:, None])
        parts.setdefault(level.kernel.formula.kind, []).append(scores)
    return {name: np.concatenate(rounds) for name, rounds in parts.items()}


def _cells(level: Level, cells: list[Solved], factor: float) -> Cells:
    edges = np.cumsum([0, *(len(cell.vectors) for cell in cells)])
    intercepts = np.array([cell.intercept for cell in cells]) * factor
    vectors = np.empty((edges[-1], cells[0].vectors.shape[1], PANEL), np.float32)
    weights = np.empty((edges[-1], intercepts.shape[1], PANEL), np.float32)
    while cells:
        span, cell = slice(*edges[len(cells) - 1 : len(cells) + 1]), cells.pop()
        vectors[span], weights[span] = cell.vectors, cell.weights * factor
    formula = level.kernel.formula
    return Cells(level.tree, level.reach, formula.kind, formula.coef0, edges, vectors, weights, intercepts)


def _settings(level: Level, cells: Any) -> dict[str, Any]:
    kernel = level.kernel
    return {
        "C": 0.5 / kernel.ridge,
        "gamma": kernel.gamma,
        **({"softness": kernel.formula.coef0} if kernel.formula.coef0 else {}),
        "metric": "diagonal" if kernel.mix is None else "full",
        "features": cells.vectors.shape[1],
        "cell_size": level.cell_size,
        "cells": level.tree.cells,
        "support_vectors": int(cells.weights.any(1).sum()),
    }


def _link(scores: Array, codes: Array, weights: Array, class_weights: Array) -> Link:
    if not len(codes):
        link = Link(np.empty(0), np.ones(1), np.zeros(scores.shape[1]))
    else:
        counts = np.bincount(codes, minlength=len(class_weights))[class_weights > 0]
        link = Link.fit(scores, codes, weights, with_bias=bool(counts.min() >= _FEWEST_FOR_BIAS))
    if len(class_weights) > 2:
        link.bias[class_weights == 0] = NEVER
    return link
