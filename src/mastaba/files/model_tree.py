"""A model's objects as JSON beside a list of arrays, and back.

None, booleans, numbers, text and lists stand for themselves. Anything else is `{tag: contents}`.
"""

import dataclasses
import datetime as dt
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cache
from importlib import import_module
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mastaba.engine.arrays import Array
from mastaba.errors import InputError
from mastaba.stages.base import require, require_array

ARRAY_KINDS = "biufSUMm"

# The only classes that a file can name, and where each lives. A name is part of the format; a home is not.
_HOMES = {
    "Cells": "stages.cells",
    "ClassGaussians": "estimators.class_gaussians",
    "Column": "columns.cells",
    "ColumnPlan": "columns.plan",
    "Curves": "stages.curves",
    "Encode": "stages.curves",
    "GaussianPyramidSVC": "estimators.gaussian_pyramid",
    "Job": "estimators.job",
    "Linear": "stages.linear",
    "Link": "stages.link",
    "Mix": "stages.linear",
    "PFWClassifier": "estimators.pfw",
    "PairSums": "stages.pairs",
    "PolygonSVC": "estimators.polygon",
    "Polygons": "stages.curves",
    "Profiles": "stages.profiles",
    "PyramidSVC": "estimators.pyramid",
    "SVC": "estimators.svc",
    "StegoDetector": "stego.detector",
    "TableModel": "estimators.table_model",
    "Tree": "stages.tree",
    "Vectors": "stages.kernel_sum",
    "Votes": "stages.pairs",
}
_UNSAVED = {"_metadata_request"}  # scikit-learn's, and of use only to a fit inside a pipeline


def _random_state(*state: Any) -> np.random.RandomState:
    require(0 <= state[2] <= len(state[1]), "a random state points outside itself")  # NumPy does not check
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _csr(data: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Any:
    require(columns.dtype.kind == starts.dtype.kind == "i", "a sparse matrix has the wrong type")
    require((np.diff(starts.astype(float)) >= 0).all(), "a sparse matrix has rows out of order")
    matrix = sp.csr_matrix((data, columns, starts), shape)
    matrix.check_format()
    return matrix


def _scalar(array: Array) -> Any:
    return array.reshape(())[()]


def _items(kind: str, shape: tuple[int, ...], items: list[Any]) -> Array:
    array = np.fromiter(items, object).reshape(shape)
    return array.astype(np.dtypes.StringDType()) if kind == "T" else array


def _text(value: Any) -> list[str]:
    return [str(value)]


# A tag's type, its parts, and the value from its parts. The first that fits is used, so subclasses lead.
_VALUES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *parts: parts),
    "dict": (Mapping, lambda value: [list(pair) for pair in value.items()], lambda *pairs: dict(pairs)),
    "scalar": (np.generic, lambda value: [np.array(value)], _scalar),
    "items": (np.ndarray, lambda value: [value.dtype.kind, value.shape, list(value.flat)], _items),
    "csr": (sp.csr_matrix | sp.csr_array, lambda m: [m.data, m.indices, m.indptr, m.shape], _csr),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "timestamp": (pd.Timestamp, _text, pd.Timestamp),
    "datetime": (dt.datetime, _text, dt.datetime.fromisoformat),
    "date": (dt.date, _text, dt.date.fromisoformat),
    "time": (dt.time, _text, dt.time.fromisoformat),
    "timedelta": (dt.timedelta, lambda value: [pd.Timedelta(value).to_timedelta64()], pd.Timedelta),
    "period": (
        pd.Period,
        lambda p: [p.ordinal, p.freqstr],
        lambda at, freq: pd.Period(ordinal=at, freq=freq),
    ),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "decimal": (Decimal, _text, Decimal),
    "fraction": (Fraction, Fraction.as_integer_ratio, lambda above, below: Fraction(above, below)),
    "uuid": (UUID, _text, UUID),
    "random": (np.random.RandomState, np.random.RandomState.get_state, _random_state),
}


class Describer:
    """Collects the arrays that it meets, each once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def describe(self, value: Any, place: str) -> Any:
        """`place` only names the value in an error."""
        if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.arrays)
                self.arrays.append(value)
            return {"array": self._numbers[id(value)]}
        if value is None or (isinstance(value, int | float | str) and not isinstance(value, np.generic)):
            return value
        if isinstance(value, list):
            return [self.describe(item, place) for item in value]
        name = type(value).__name__
        if name in _HOMES and type(value) is _class(name):
            fields = _fields(value)
            _check_fields(type(value), fields)  # so that a file is never written that would not load
            return {name: {key: self.describe(field, f"{place}.{key}") for key, field in fields.items()}}
        for tag, (kind, split, _) in _VALUES.items():
            if isinstance(value, kind):
                return {tag: [self.describe(part, place) for part in split(value)]}
        raise InputError(
            f"Cannot save {place}, of type {type(value).__module__}.{name}. A model file holds mastaba's "
            "own estimators and plain data, never code. Use pickle for anything else."
        )


def rebuild(node: Any, arrays: list[Array]) -> Any:
    """The value that was described. May raise anything if `node` has been altered."""
    if isinstance(node, list):
        return [rebuild(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, contents),) = node.items()
    if tag == "array":
        return arrays[contents]
    if tag in _VALUES:
        return _VALUES[tag][2](*(rebuild(part, arrays) for part in contents))
    require(tag in _HOMES, f"it holds a {tag}, which this version does not know")
    kind, fields = _class(tag), {key: rebuild(field, arrays) for key, field in contents.items()}
    _check_fields(kind, fields)
    if not hasattr(kind, "get_params"):
        floats = [name for name in fields if _annotations(kind).get(name) is float]
        return kind(**fields | {name: float(fields[name]) for name in floats})  # as compiled code needs them
    estimator = kind(**{name: fields.pop(name) for name in kind._get_param_names()})
    require(not any(hasattr(kind, name) for name in fields), f"it replaces a part of {tag}")
    vars(estimator).update(fields)
    if fields:
        _check_fitted(estimator)
    return estimator


def _check_fitted(estimator: Any) -> None:
    """What scikit-learn's conventions promise. The estimator's own `check` does the rest."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()
    require(len(set(estimator.classes_.tolist())) == len(estimator.classes_) > 0, "its classes repeat")
    if hasattr(estimator, "feature_names_in_"):
        names = estimator.feature_names_in_
        require_array("the columns' names", names, object, estimator.n_features_in_, finite=False)
        require(all(isinstance(name, str) for name in names), "a column's name is not text")


@cache
def _class(name: str) -> Any:
    return getattr(import_module(f"mastaba.{_HOMES[name]}"), name)


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return {name: field for name, field in vars(value).items() if name not in _UNSAVED}


_annotations = cache(get_type_hints)


def _check_fields(kind: Any, fields: dict[str, Any]) -> None:
    hints = _annotations(kind)
    for name, value in fields.items():
        if not _fits(value, hints.get(name, Any)):
            raise ValueError(f"{kind.__name__}.{name} has the wrong type")


def _fits(value: Any, hint: Any) -> bool:
    origin, parts = _opened(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str | int) and value in parts
    if not isinstance(value, origin):
        return False
    if origin is tuple and parts and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    if origin is dict and parts:
        return all(_fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items())
    return origin not in (tuple, list) or not parts or all(_fits(item, parts[0]) for item in value)


@cache
def _opened(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """What to test a value's type against, and the hints of its parts."""
    origin = get_origin(hint) or hint
    if hasattr(origin, "__value__"):  # an alias, as NumPy's NDArray is from 2.5
        return _opened(origin.__value__)
    wider = {Any: object, int: Integral, float: Real, bool: (bool, np.bool_)}
    return wider.get(origin, origin), get_args(hint)
