"""Kernel values as ONNX operators."""

from typing import Any

import numpy as np

from mastaba.engine.arrays import dense
from mastaba.engine.points import BY_DISTANCE, Formula, middle
from mastaba.export.graph import Tensor
from mastaba.stages.kernel_sum import Vectors


def kernel_values(vectors: Vectors, features: Tensor) -> Tensor:
    """K(features, vectors)."""
    graph, formula = features.graph, vectors.formula
    count, width = vectors.matrix.shape
    graph.require_room(count * width * vectors.matrix.dtype.itemsize)  # before a sparse one is filled in
    matrix = dense(vectors.matrix, vectors.matrix.dtype)
    stored = graph.constant(matrix).cast(float)
    if formula.kind in BY_DISTANCE:
        centre = graph.constant(middle(matrix) if count else np.zeros(width)).cast(float)
        features, stored = features - centre, stored - centre  # or the norms would drown the distances
        norms = (features * features).sum(1, keep=True) + (stored * stored).sum(1)
        return _of_distance(formula, (norms - features @ stored.op("Transpose") * 2.0).op("Max", 0.0))
    products = features @ stored.op("Transpose")
    if formula.kind == "linear":
        return products
    inner = products * float(formula.gamma) + float(formula.coef0)
    return inner.op("Pow", float(formula.degree)) if formula.kind == "poly" else inner.op("Tanh")


def row_values(formula: Formula, row: Tensor, columns: Tensor) -> Tensor:
    """K(row, vectors) for a single row and a kernel of distance. The float32 vectors lie on their side."""
    apart = columns - row.op("Transpose").cast(np.float32)
    distances = (apart.op("Abs") if formula.kind == "manhattan" else apart * apart).sum(0, keep=True)
    return _of_distance(formula, distances, np.float32).cast(float)


def _of_distance(formula: Formula, distances: Tensor, number: Any = float) -> Tensor:
    if formula.kind == "exponential":
        distances = (distances + number(formula.coef0)).op("Sqrt") - number(formula.coef0**0.5)
    return (distances * number(-formula.gamma)).op("Exp")
