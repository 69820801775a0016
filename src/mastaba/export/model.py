"""A whole model as an ONNX graph: typed inputs, the stages, then labels and probabilities."""

import json
import os
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import helper

from mastaba.columns.cells import CATEGORY, Column
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array
from mastaba.errors import InputError
from mastaba.estimators.base import StagedClassifier
from mastaba.estimators.svc import SVC
from mastaba.estimators.table_model import TableModel
from mastaba.export.graph import IR_VERSION, OPSET, Graph, Tensor, typed
from mastaba.export.stages import through, votes
from mastaba.files.output import replacing
from mastaba.stages.base import Flow
from mastaba.version import __version__

_BLOCK_ROWS = 128


def save_onnx(model: Any, path: str | os.PathLike[str]) -> onnx.ModelProto:
    """Writes `to_onnx(model)`, and returns it."""
    exported = to_onnx(model)
    with replacing(path) as file:
        file.write(exported.SerializeToString())
    return exported


def to_onnx(model: Any) -> onnx.ModelProto:
    """Any fitted mastaba estimator or TableModel. Raises InputError if it is too large for ONNX."""
    table = TableModel.around(model)
    estimator, plan, labels = table.estimator_, table.plan_, _labels(table.classes_)
    if not isinstance(estimator, StagedClassifier) or callable(getattr(estimator, "kernel", None)):
        raise InputError("Only mastaba's own estimators, with its own kernels, can be exported.")
    by_column, calibrated = plan.named or not plan.all_numbers, table.has_probabilities
    inputs = [name or _unused("column", plan.names) for name in plan.names] if by_column else ["X"]
    outputs = [_unused(name, inputs) for name in ("label", "probabilities" if calibrated else "scores")]
    by_pair = not calibrated and getattr(model, "decision_function_shape", "") == "ovo" and len(labels) > 2
    width = len(labels) * (len(labels) - 1) // 2 if by_pair else len(labels)
    shape = ["rows", width] if calibrated or len(labels) > 2 else ["rows"]

    graph = Graph([*inputs, *outputs])
    values = _values(graph, plan, inputs) if by_column else Tensor(graph, "X")
    answers = graph.in_blocks(values, _BLOCK_ROWS, lambda block: _answers(table, block, by_pair))
    label = answers.columns(0).cast(np.int64).look_up(labels)
    scores = answers.columns(np.arange(1, width + 1) if len(shape) == 2 else 1)
    for result, name in zip((label, scores), outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [result.name], [name]))

    kinds = [object if column.kind == CATEGORY else float for column in plan.columns]
    takes = map(typed, inputs, kinds, ["rows"] * len(kinds))
    whole = helper.make_graph(
        graph.nodes,
        type(estimator).__name__,
        list(takes) if by_column else [typed("X", float, "rows", len(kinds))],
        [typed(outputs[0], labels.dtype, "rows"), typed(outputs[1], float, *shape)],
        graph.used_constants(),
    )
    exported = helper.make_model(
        whole,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="mastaba",
        producer_version=__version__,
    )
    helper.set_model_props(exported, {"classes": json.dumps(labels.tolist())})
    return exported


def _answers(table: TableModel, values: Tensor, by_pair: bool) -> Tensor:
    """Per row, the index of its class and then its probabilities or scores."""
    graph, estimator, classes = values.graph, table.estimator_, len(table.classes_)
    features = through([table.encoding_] if table.encoding_ else [], Flow(values, values)).features
    first = through(estimator.stages_[:1], Flow(features, features))
    scores = merits = through(estimator.stages_[1:], first).scores
    if classes == 2:
        merits = scores.op("Pad", [0, 1, 0, 0])
    if table.has_probabilities:
        scores = merits.op("Softmax", axis=1)
        merits = merits if table.decision_weights_ is None else scores * table.decision_weights_
    elif isinstance(estimator, SVC) and not estimator.break_ties:
        merits = votes(first.scores, classes)
    best = merits.op("ArgMax", axis=1).cast(float)
    return graph.op("Concat", best, first.scores if by_pair else scores, axis=1)


def _values(graph: Graph, plan: ColumnPlan, inputs: list[str]) -> Tensor:
    cells = [Tensor(graph, name).op("Unsqueeze", [1]) for name in inputs]
    numbers = [
        _codes(column, part) if column.kind == CATEGORY else part
        for column, part in zip(plan.columns, cells, strict=True)
    ]
    return graph.op("Concat", *numbers, axis=1)


def _codes(column: Column, cells: Tensor) -> Tensor:
    """As `Column.values`. ONNX text has no gap, so empty text is one, unless the column has that value."""
    matches = cells.op("Equal", np.array([*column.levels, ""], object)).cast(np.uint8)
    codes = np.array([*range(len(column.levels)), np.nan, len(column.levels)])
    return matches.op("Pad", [0, 0, 0, 1], np.uint8(1)).op("ArgMax", axis=1).look_up(codes)


def _labels(classes: Array) -> Array:
    """Booleans and numbers stay so. Any other label becomes text."""
    plain = pd.Series(classes).infer_objects() if classes.dtype.kind in "biufO" else classes
    wide = {"b": bool, "i": np.int64, "u": np.uint64, "f": float}.get(plain.dtype.kind)
    return np.asarray(plain, wide) if wide else np.array([str(label) for label in classes], object)


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name
