"""Fits on a Dask DataFrame, and predicts one."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from distributed import Client

from mastaba.cluster.connection import check_current, connect, gathered, shared
from mastaba.cluster.fitting import fit_model, require_spreadable
from mastaba.cluster.table import Part, Table, has_natural_repeats, tickets
from mastaba.columns.labels import encode_labels, limit_classes
from mastaba.columns.plan import LARGEST_TRAINING_VALUE, ColumnPlan
from mastaba.engine.arrays import Array
from mastaba.engine.progress import printing
from mastaba.engine.threads import single_threaded_blas
from mastaba.errors import InputError
from mastaba.estimators.pyramid.planning import sample_size
from mastaba.estimators.table_model import TableModel
from mastaba.workflow.prediction import result_names

Model = TypeVar("Model")


def fit(model: Model, frame: dd.DataFrame, target: Hashable, scheduler: str | Client | None = None) -> Model:
    """Fits a PyramidSVC, a PFWClassifier or a TableModel of either, and returns it.

    `target` names the column of labels. For `scheduler`, see `connect`. `frame` is computed once per pass.
    """
    require_spreadable(model)
    _require_dask(frame)
    if not isinstance(target, Hashable) or target not in frame.columns:
        raise InputError(f"target must name one of the columns {frame.columns.tolist()!s:.300}.")
    verbose = getattr(getattr(model, "estimator", model), "verbose", False)
    with connect(scheduler, getattr(model, "n_jobs", None)) as client, printing(verbose):
        fit_model(model, _table(client, frame, target))
    return model


def predict(model: Any, frame: dd.DataFrame) -> dd.DataFrame:
    """A lazy frame with the same index: `prediction`, then `probability_<label>` per class."""
    _require_dask(frame)
    model = on_one_thread(TableModel.around(model))
    if model.plan_.named:
        model.plan_.require_names(set(map(str, frame)))
    check_current()
    meta = _predicted(frame._meta, model)
    return dd.map_partitions(_predicted, frame, shared(model), meta=meta, enforce_metadata=False)


def on_one_thread(model: TableModel) -> TableModel:
    """A shallow copy for the workers, which already run a task on each of their threads."""
    model = copy(model)
    model.estimator_ = copy(model.estimator_)
    model.estimator_.n_jobs = 1
    return model


def _require_dask(frame: Any) -> None:
    if not isinstance(frame, dd.DataFrame):
        raise InputError(f"A cluster takes a Dask DataFrame, and this is a {type(frame).__name__}.")


def _table(client: Client, frame: dd.DataFrame, target: Hashable) -> Table:
    parts = frame.to_delayed()  # once: Dask would cut the labels alone into other partitions
    tasks = [delayed(_tally)(part, at, target) for at, part in enumerate(parts)]
    tallies = {at: tally for at, tally in enumerate(gathered(client, "Counting rows", tasks)) if tally}
    if not tallies:
        raise InputError("The table has 0 rows.")
    labels, counts = map(np.concatenate, zip(*tallies.values(), strict=True))
    classes, codes = encode_labels(labels, len(labels))
    limit_classes(classes)
    share, total = sample_size(len(frame.columns)) / counts.sum(), int(counts.sum())
    draws = [delayed(_drawn)(parts[at], at, share) for at in tallies]
    sample = pd.concat(gathered(client, "Reading the columns", draws), ignore_index=True)
    plan, values = ColumnPlan.learn(_with_categories(sample, frame).drop(columns=target))
    node = shared((plan, classes))
    return Table(
        client,
        [delayed(_part)(parts[at], at, target, node) for at in tallies],
        plan,
        classes,
        np.bincount(codes, counts),
        np.array([own.sum() for _, own in tallies.values()]),
        has_natural_repeats(values, total),
    )


def _with_categories(sample: pd.DataFrame, frame: dd.DataFrame) -> pd.DataFrame:
    """Joining partitions whose categories differ loses the type, and codes would pass for numbers."""
    return sample.astype(dict.fromkeys(frame.select_dtypes("category").columns, "category"))


@contextmanager
def _within(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In partition {number}: {error}") from None


def _tally(frame: pd.DataFrame, number: int, target: Hashable) -> tuple[Array, Array] | None:
    if not len(frame):
        return None
    with _within(number):
        classes, codes = encode_labels(frame[target], len(frame))
    limit_classes(classes)
    return classes, np.bincount(codes)


def _drawn(frame: pd.DataFrame, number: int, share: float) -> pd.DataFrame:
    return frame[tickets(number, len(frame)) < share]


def _part(frame: pd.DataFrame, number: int, target: Hashable, layout: tuple[ColumnPlan, Array]) -> Part:
    plan, classes = layout
    with _within(number):
        own, codes = encode_labels(frame[target], len(frame))
        values = plan.values(frame.drop(columns=target), LARGEST_TRAINING_VALUE)
    return Part(values, classes.searchsorted(own)[codes])


def _predicted(frame: pd.DataFrame, model: TableModel) -> pd.DataFrame:
    codes, scores = np.empty(0, int), np.empty((0, len(model.classes_)))
    if len(frame):
        with single_threaded_blas():
            codes, scores = model.decide(model.plan_.values(frame))
    labels = pd.Series(model.classes_).array.take(codes)
    return pd.DataFrame(
        {"prediction": labels, **dict(zip(result_names(model), scores.T, strict=True))}, frame.index
    )
