"""A fitted model is a short list of stages. Rows flow through them: values, then features, then scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix

Finish = Callable[[Array], Array]  # from some rows' scores to a result for each

_CHUNK_CELLS = 1 << 23  # bounds the memory that scoring needs, whatever the number of rows
_LEAST_CHUNK_ROWS = 256


class Flow(NamedTuple):
    """Some rows on their way through a model."""

    values: Matrix  # the input, as the column plan gives it
    features: Matrix  # the values themselves, until a stage encodes them
    scores: Any = 0.0  # (rows, scores) once a stage has scored


class Widths(NamedTuple):
    """The number of columns in each part of a `Flow`."""

    values: int
    features: int
    scores: int = 0


class Record:
    """A frozen dataclass of arrays, plain values and other records, saved field by field."""

    def __getstate__(self) -> dict[str, Any]:
        """Without the layouts that it has cached for compiled code."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


class Stage(Record, ABC):
    """One step from a row's values towards its scores."""

    @property
    def made_width(self) -> int:
        """The cells that it makes per row, where those can far outnumber the input's."""
        return 0

    @abstractmethod
    def apply(self, flow: Flow, threads: int) -> Flow:
        """The rows after this stage. Changes no array that it is given."""

    @abstractmethod
    def check(self, widths: Widths) -> Widths:
        """The widths after this stage. Raises ValueError unless every type, shape and index is safe.

        Compiled code has no bounds checks, and a loaded stage may come from anyone.
        """


def chunks(values: Matrix, made_width: int = 0) -> Iterator[Matrix]:
    """The rows, a bounded number of cells at a time. `made_width` is the widest thing made from a row."""
    rows = values.shape[0]
    width = values.nnz // rows + 1 if sp.issparse(values) else values.shape[1]
    step = max(_LEAST_CHUNK_ROWS, _CHUNK_CELLS // max(width, made_width, 64))
    return (
        iter([values]) if rows <= step else (values[start : start + step] for start in range(0, rows, step))
    )


def flow_through(stages: Sequence[Stage], values: Matrix, threads: int) -> Flow:
    flow = Flow(values, values)
    for stage in stages:
        flow = stage.apply(flow, threads)
    return flow


def unchanged(scores: Array) -> Array:
    return scores


def score(stages: Sequence[Stage], values: Matrix, threads: int, finish: Finish = unchanged) -> Array:
    """The last stage's scores for every row, or what `finish` makes of them, a chunk at a time."""
    widest, rows = max(stage.made_width for stage in stages), values.shape[0]
    parts = (finish(flow_through(stages, chunk, threads).scores) for chunk in chunks(values, widest))
    first = next(parts)
    if len(first) == rows:
        return first
    whole = np.empty((rows, *first.shape[1:]), first.dtype)
    for start, part in zip(range(0, rows, len(first)), chain([first], parts), strict=True):
        whole[start : start + len(part)] = part
    return whole


def check_stages(stages: Sequence[Stage], columns: int) -> Widths:
    widths = Widths(columns, columns)
    for stage in stages:
        widths = stage.check(widths)
    return widths


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def require_array(name: str, array: Any, dtype: Any, *shape: int | None, finite: bool = True) -> None:
    """None in `shape` stands for any length."""
    require(isinstance(array, np.ndarray) and array.dtype == dtype, f"{name} has the wrong type")
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    require(fits, f"{name} has the shape {array.shape}")
    require(not finite or np.isfinite(array).all(), f"{name} is not finite")


def require_indices(name: str, array: Any, length: int | None, limit: int) -> None:
    """A vector of int64 from 0 up to, but not including, `limit`."""
    require_array(name, array, np.int64, length)
    require(((array >= 0) & (array < limit)).all(), f"{name} points outside the model")


def added_scores(widths: Widths, count: int) -> Widths:
    """The widths after a stage adds `count` scores to any that are there."""
    require(count > 0 and widths.scores in (0, count), "two stages differ in their number of scores")
    return widths._replace(scores=count)
