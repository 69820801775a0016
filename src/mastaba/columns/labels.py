"""The target column: its classes, and how much each row counts."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from mastaba.columns.cells import factorize
from mastaba.engine.arrays import Array
from mastaba.errors import InputError

MOST_CLASSES = 1000


def encode_labels(y: Any, rows: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    if y is None:
        raise InputError("A classifier requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"y should be a 1d array, got an array of shape {labels.shape} instead.")
    if len(labels) != rows:
        raise InputError(f"Found input variables with inconsistent numbers of samples: {[rows, len(labels)]}")
    if labels.dtype.kind == "c":
        raise InputError("The labels are complex. Complex data not supported.")
    sort = labels.dtype.kind == "U"  # hashing is quicker, but would first make an object of each
    codes, distinct = np.unique(labels, return_inverse=True)[::-1] if sort else factorize(labels)
    if codes.min() < 0:
        raise InputError(f"Row {codes.argmin()} has no label: y contains NaN or None.")
    if any(isinstance(label, float | np.floating) and not float(label).is_integer() for label in distinct):
        raise InputError("Unknown label type: continuous. The labels look like measurements, not classes.")
    try:
        order = np.argsort(distinct)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in distinct})
        raise InputError(f"Unknown label type: the labels mix {' and '.join(kinds)}.") from None
    return distinct[order].astype(labels.dtype), np.argsort(order)[codes]


def sample_weights(sample_weight: Any, rows: int) -> Array:
    """One finite, non-negative weight per row, as our own copy."""
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight.shape == {weights.shape}, expected {(rows,)}.")
    if weights.min() < 0:
        raise InputError(f"Negative values in sample_weight: row {weights.argmin()} has {weights.min()}.")
    if not weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to learn from.")
    return weights


def class_weights(class_weight: Any, classes: Array, codes: Array, weights: Array | None = None) -> Array:
    """One factor per class. "balanced" evens out the classes' total `weights`."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, Mapping):
        known = classes.tolist()
        unknown = [label for label in class_weight if label not in known]
        if unknown and len(class_weight) - len(unknown) < len(known):
            raise InputError(f"class_weight names {unknown[0]!r}, but the classes are {known}.")
        factors = np.array([class_weight.get(label, 1.0) for label in known], float)
        if not np.isfinite(factors).all() or factors.min() < 0:
            raise InputError(f"class_weight must be finite and not negative, but is {class_weight}.")
        return factors
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise InputError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    totals = np.bincount(codes, weights, len(classes))
    return np.divide(totals.sum() / np.count_nonzero(totals), totals, np.zeros(len(totals)), where=totals > 0)


def limit_classes(classes: Array) -> None:
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The labels hold {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")


def require_two_classes(classes: Array, codes: Array, weights: Array) -> None:
    present = np.flatnonzero(np.bincount(codes, weights))
    if len(present) < 2:
        found = f"1 class, {classes[present].tolist()[0]!r}" if len(present) else "no class"
        rows = "The rows" if weights.all() else "The rows with a weight above zero"
        raise InputError(f"{rows} hold {found}. A classifier needs two classes or more.")


def signs(codes: Array, classes: int) -> Array:
    """Targets of ±1, one against the rest: a column per class, or one for the second of two."""
    return np.where(codes[:, None] == np.arange(classes == 2, classes), 1.0, -1.0)
