"""A model as the commands see it, whether it was trained by one or saved from Python."""

import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mastaba.columns.cells import CATEGORY, DATE, Column, level_of
from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.threads import thread_count
from mastaba.estimators.table_model import TableModel
from mastaba.files.matching import Layout
from mastaba.files.model_file import load

_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_CELLS = 5000, 200, 1 << 22


class Sample(NamedTuple):
    """A bounded number of rows, for explanations and pictures."""

    values: Array
    codes: Array | None

    @classmethod
    def of(cls, values: Matrix, codes: Array | None) -> "Sample":
        rows = sample_rows(*values.shape)
        return cls(dense(values[rows]), None if codes is None else codes[rows])


class Reservoir:
    """Keeps a fair `Sample` of rows that stream past."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._parts: list[Array] = []

    def add(self, values: Matrix, codes: Array) -> None:
        most, tickets = _sample_size(values.shape[1]), self._random.random(values.shape[0])
        rows = np.argsort(tickets)[:most]
        parts = [tickets[rows], dense(values[rows]), codes[rows] if len(codes) else codes]
        if self._parts:
            parts = [np.concatenate(pair) for pair in zip(self._parts, parts, strict=True)]
        rows = np.argsort(parts[0])[:most]
        self._parts = [part[rows] if len(part) else part for part in parts]

    def sample(self) -> Sample:
        _, values, codes = self._parts
        return Sample(values, codes if len(codes) else None)


def sample_rows(rows: int, columns: int) -> Array:
    return np.random.default_rng(0).choice(rows, min(rows, _sample_size(columns)), replace=False)


def table_model(model: Any, n_jobs: int | None = None) -> TableModel:
    """From a path or a fitted estimator. A loaded model runs on `n_jobs` threads, however it was trained."""
    if not isinstance(model, str | os.PathLike):
        return TableModel.around(model)
    loaded = TableModel.around(load(model))
    loaded.estimator_.n_jobs = n_jobs
    return loaded


def layout_of(model: TableModel) -> Layout:
    return Layout(
        model.plan_, model.job_, model.classes_, thread_count(getattr(model.estimator_, "n_jobs", None))
    )


def column_names(model: TableModel) -> list[str]:
    """As the training file had them: LIBSVM's columns are its indices."""
    first = model.job_.first_index
    return model.plan_.names if first < 0 else [str(first + at) for at in range(model.n_features_in_)]


def label_names(classes: Array) -> list[str]:
    return [str(label) for label in classes]


def label_cells(classes: Array, codes: Array) -> pa.Array:
    """Whole numbers and booleans keep their type. Any other label is text."""
    typed = classes.dtype.kind in "biu"
    return pa.array(classes if typed else label_names(classes)).take(codes)


def value_text(column: Column, value: float) -> str:
    """One of the plan's values, as a person would write it."""
    if np.isnan(value):
        return "(gap)"
    if column.kind == CATEGORY:
        return column.levels[int(value)] if 0 <= value < len(column.levels) else "(other)"
    if column.kind == DATE:
        return str(np.datetime64(round(value * 86_400), "s")).removesuffix("T00:00:00")
    return level_of(float(f"{value:.10g}"))


def _sample_size(columns: int) -> int:
    return max(_LEAST_SAMPLE_ROWS, min(_SAMPLE_ROWS, _SAMPLE_CELLS // columns))
