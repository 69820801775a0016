"""How good predictions are, and the decision rule that makes them best. Classes are codes from 0."""

from typing import Any

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.errors import InputError

METRICS = ("accuracy", "balanced-accuracy", "f1")
_PRIOR_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)  # from no correction for rare classes to a full one


def rarer_class(codes: Array) -> int:
    """Of two classes, the one that counts as positive. The second wins a tie."""
    counts = np.bincount(codes, minlength=2)
    return int(counts[1] <= counts[0])


def positive_index(label: Any, classes: Array, codes: Array) -> int | None:
    """Which of two classes is the positive one: `label`, or else the rarer. None for more classes."""
    if label is None:
        return rarer_class(codes) if len(classes) == 2 else None
    if len(classes) != 2:
        raise InputError(f"A positive class needs two classes, and there are {len(classes)}.")
    for index, known in enumerate(classes.tolist()):
        if label == known or str(label) == str(known):
            return index
    raise InputError(f"The positive class {label!r} is not among the labels {classes.tolist()}.")


def confusion(truth: Array, predicted: Array, classes: int) -> Array:
    """A row per true class and a column per predicted one."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def recalls(matrix: Array) -> Array:
    """NaN for a class without rows."""
    return _ratio(np.diag(matrix), matrix.sum(1))


def precisions(matrix: Array) -> Array:
    return _ratio(np.diag(matrix), matrix.sum(0))


def rates(matrix: Array, positive: int | None) -> dict[str, float]:
    """Scores of the `positive` class, or else the mean over classes. One that is undefined is NaN."""
    hits, actual, called, rows = np.diag(matrix), matrix.sum(1), matrix.sum(0), matrix.sum()
    per_class = {
        "sensitivity": recalls(matrix),
        "specificity": _ratio(rows - actual - called + hits, rows - actual),
        "f1": _ratio(2 * hits, actual + called),
    }
    return {
        "accuracy": float(hits.sum() / rows),
        "balanced_accuracy": _mean(recalls(matrix)),
        **{
            name: _mean(each) if positive is None else float(each[positive])
            for name, each in per_class.items()
        },
    }


def auc(truth: Array, scores: Array, positive: int | None) -> float:
    """The area under the ROC curve, one class against the rest. `scores` has a column per class."""
    classes = range(scores.shape[1]) if positive is None else [positive]
    return _mean(np.array([_area(truth == code, scores[:, code]) for code in classes]))


def tallies(wanted: Array, scores: Array) -> tuple[Array, Array, Array]:
    """Each distinct score, falling, and how many wanted and unwanted rows reach it."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.r_[np.diff(scores[order]) != 0, True])
    hits = np.cumsum(wanted[order])[ends]
    return scores[order][ends], hits, ends + 1 - hits


def decision_weights(truth: Array, shares: Array, metric: str, positive: int | None) -> Array:
    """Factors on the classes' probabilities, such that the largest product does best on `metric`."""
    metric = metric.replace("-", "_")
    if positive is not None:
        threshold = _best_threshold(truth == positive, shares[:, positive], metric)
        return np.where(np.arange(2) == positive, 1 - threshold, threshold)
    classes = shares.shape[1]
    counts = np.bincount(truth, minlength=classes) + 1.0

    def merit(weights: Array) -> float:
        matrix = confusion(truth, (shares * weights).argmax(1), classes)
        return rates(matrix, None)[metric]

    return max(((counts.min() / counts) ** power for power in _PRIOR_POWERS), key=merit)


def _best_threshold(wanted: Array, shares: Array, metric: str) -> float:
    levels, hits, alarms = tallies(wanted, shares)
    if len(levels) < 2 or not hits[-1] or not alarms[-1]:
        return 0.5
    merit = {
        "accuracy": hits - alarms,
        "balanced_accuracy": hits / hits[-1] - alarms / alarms[-1],
        "f1": hits / (hits + alarms + hits[-1]),
    }[metric][:-1]
    best = ((levels[:-1] + levels[1:]) / 2)[merit == merit.max()]
    return float(best[abs(best - 0.5).argmin()])


def _area(wanted: Array, scores: Array) -> float:
    _, hits, alarms = tallies(wanted, scores)
    if not hits[-1] or not alarms[-1]:
        return np.nan
    return float(np.trapezoid(np.r_[0, hits / hits[-1]], np.r_[0, alarms / alarms[-1]]))


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, np.full(len(above), np.nan), where=below > 0)


def _mean(each: Array) -> float:
    known = each[~np.isnan(each)]
    return float(known.mean()) if len(known) else np.nan
