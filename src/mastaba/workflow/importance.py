"""Which columns a model leans on, overall and row by row. It only asks the model, so any method will do."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.progress import announcer
from mastaba.estimators.table_model import TableModel
from mastaba.validation.calibration import probabilities
from mastaba.workflow.models import Sample, column_names

_TRIED_ROWS = 20_000  # predictions, over all columns: far less than a fit costs
_MOST_ROWS, _LEAST_ROWS = 1000, 2  # per column
_WIDE = 1000  # columns, past which each would get too few rows to tell
_CALL_CELLS = 1 << 21


def importances(model: TableModel, sample: Sample | None) -> Array | None:
    """Each column's share of how far the probabilities move when its value comes from another row."""
    if model.importances_ is not None:
        return model.importances_
    own = getattr(model.estimator_, "feature_importances_", None)
    if own is not None and model.encoding_:
        own = np.bincount(model.encoding_.curves.sources(), own)
    if sample is None or len(sample.values) < _LEAST_ROWS:
        sample = stand_in_rows(model) if own is None else None
    if sample is not None and (own is None or model.n_features_in_ <= _WIDE):
        own = _shuffled_effects(model, sample.values[:_MOST_ROWS])
    return None if own is None else own / (own.sum() or 1.0)


def ranked(model: TableModel, shares: Array | None) -> dict[str, float]:
    names = column_names(model)
    return (
        {} if shares is None else {names[at]: float(shares[at]) for at in np.argsort(-shares, kind="stable")}
    )


def stand_in_rows(model: TableModel) -> Sample | None:
    """Rows like the training rows, from what the model keeps."""
    if model.typical_ is not None:
        return Sample(np.random.default_rng(0).permuted(np.tile(model.typical_, (40, 1)), axis=0), None)
    vectors = getattr(model.estimator_, "support_vectors_", np.empty((0, 0)))
    return Sample.of(vectors, None) if vectors.shape[0] else None


def effects(model: TableModel, values: Matrix, codes: Array, typical: Array, columns: Array) -> Array:
    """How much each of `columns` adds to the log odds of each row's class, beside its typical values."""
    values, rows = dense(values), np.arange(values.shape[0])
    trials = [
        (at, count / len(typical), np.flatnonzero(_differ(values[:, column], value)), value)
        for at, column in enumerate(columns)
        for value, count in zip(*np.unique(typical[:, column], return_counts=True), strict=True)
    ]
    own, total = _log_odds(model.logits(values), codes), np.zeros((len(rows), len(columns)))
    changed = _with_changes(model, values, [(some, columns[at], value) for at, _, some, value in trials])
    for (at, weight, some, _), logits in zip(trials, changed, strict=True):
        total[some, at] += weight * (own[some] - _log_odds(logits, codes[some]))
    return total


def _shuffled_effects(model: TableModel, values: Array) -> Array:
    announcer()("Weighing the columns", 0, 1)
    most = max(_LEAST_ROWS, _TRIED_ROWS // values.shape[1])
    others = np.roll(values, 1, axis=0)  # the rows are in random order
    differ = _differ(values, others)
    rows = [np.flatnonzero(column)[:most] for column in differ.T]
    own = probabilities(model.logits(values))
    changed = _with_changes(model, values, [(some, at, others[some, at]) for at, some in enumerate(rows)])
    moves = [
        abs(probabilities(logits) - own[some]).sum() / max(len(some), 1)
        for some, logits in zip(rows, changed, strict=True)
    ]
    return np.array(moves) * differ.mean(0)


def _with_changes(
    model: TableModel, values: Array, changes: list[tuple[Array, int, Array]]
) -> Iterator[Array]:
    """The logits of each (rows, column, new values). Small ones share a call, which has a cost of its own."""
    waiting, cells = [], 0
    for number, (rows, column, new) in enumerate(changes, 1):
        waiting.append(values[rows])
        waiting[-1][:, column] = new
        cells += waiting[-1].size
        if cells >= _CALL_CELLS or number == len(changes):
            logits = model.logits(np.vstack(waiting)) if cells else np.empty((0, len(model.classes_)))
            yield from np.split(logits, np.cumsum([len(part) for part in waiting])[:-1])
            waiting, cells = [], 0


def _differ(values: Array, others: Array) -> Array:
    return (values != others) & ~(np.isnan(values) & np.isnan(others))


def _log_odds(logits: Array, codes: Array) -> Array:
    own = np.arange(logits.shape[1]) == codes[:, None]
    return logits[own] - logsumexp(np.where(own, -np.inf, logits), axis=1) if len(codes) else np.empty(0)
