"""What a model is, which columns it leans on, and what drove each of its predictions."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mastaba.engine.arrays import Array, dense
from mastaba.engine.progress import announcer
from mastaba.errors import InputError
from mastaba.estimators.table_model import TableModel
from mastaba.estimators.traces import typical_values
from mastaba.files.matching import Matcher, matched
from mastaba.files.options import Options
from mastaba.files.writing import check_table_output
from mastaba.stages.standard import feature_names
from mastaba.workflow.evaluation import Evaluation, scored
from mastaba.workflow.importance import effects, importances, ranked, stand_in_rows
from mastaba.workflow.models import (
    Reservoir,
    Sample,
    column_names,
    label_cells,
    label_names,
    layout_of,
    table_model,
    value_text,
)
from mastaba.workflow.prediction import beside_ids, delivered, pieces

DRIVERS = 3
_CANDIDATES = 40  # only the most important columns are tried as a row's drivers: each costs five predictions
_PLUMBING = {"n_jobs", "verbose", "cache_size", "shrinking", "decision_function_shape", "break_ties"}


@dataclass
class Explanation:
    model: TableModel
    importances: dict[str, float]  # a share per column, the largest first
    sample: Sample | None = None
    drivers: pd.DataFrame | None = None  # a row per input row, unless they went to a file
    evaluation: Evaluation | None = None
    rows: int = 0  # in the data

    @property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.model)

    @property
    def profiles(self) -> pd.DataFrame | None:
        """PFW's profile of each class and feature. None for any other method."""
        if (profiles := getattr(self.model.estimator_, "profiles_", None)) is None:
            return None
        model, names = self.model, column_names(self.model)
        features = feature_names(model.encoding_, model.plan_, names) if model.encoding_ else names
        index = pd.MultiIndex.from_product([label_names(model.classes_), features])
        return profiles.set_axis(index.set_names(["class", "feature"]))

    def as_dict(self) -> dict[str, Any]:
        profiles = None if self.profiles is None else self.profiles.reset_index()
        return {
            "settings": self.settings,
            "columns": dict(
                zip(column_names(self.model), (c.kind for c in self.model.plan_.columns), strict=True)
            ),
            "importance": self.importances,
            "profiles": _records(profiles),
            "drivers": _records(self.drivers),
        }


def explain(
    model: Any,
    data: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    rows: int | None = None,
    score: bool = False,
    n_jobs: int | None = None,
    **options: Any,
) -> Explanation:
    """What `mastaba explain` does. `model` is a path or a fitted estimator; `data` a file or a DataFrame.

    With `data`, the first `rows` rows (all by default) get their drivers, which go to `output` if given.
    With `score`, rows that have the model's target are evaluated too. See `read_table` for the options.
    """
    if output is not None:
        if data is None:
            raise InputError("Only the drivers of rows go to a file, so -o needs DATA.")
        check_table_output(output, model, data)
    if rows is not None and rows < 1:
        raise InputError(f"--rows takes a number from 1 up, not {rows}.")
    model = table_model(model, n_jobs)
    if data is None:
        return Explanation(model, ranked(model, importances(model, None)))
    with matched(data, layout_of(model), Options(**options)) as matcher:
        sample, evaluation = _survey(model, matcher), _evaluation(model, matcher) if score else None
        sample = evaluation.sample if evaluation and evaluation.sample else sample
        shares = importances(model, sample)
        drivers = delivered(_drivers(model, matcher, sample, shares, rows), output)
    return Explanation(model, ranked(model, shares), sample, drivers, evaluation, matcher.rows)


def settings_of(model: TableModel) -> dict[str, Any]:
    """The job, the estimator's parameters and what it chose for itself, as JSON holds them."""
    estimator, labels = model.estimator_, label_names(model.classes_)
    weights = model.decision_weights_ if model.threshold_ is None else None
    facts = {
        "estimator": type(estimator).__name__,
        "target": model.job_.target or None,
        "classes": labels,
        "positive": None if model.positive_ is None else labels[model.positive_],
        "ids": list(model.job_.ids) or None,
        "metric": model.metric,
        "threshold": model.threshold_,
        "decision_weights": None if weights is None else weights.tolist(),
        **{name: value for name, value in estimator.get_params().items() if name not in _PLUMBING},
        **getattr(estimator, "settings_", {}),
    }
    return _plain({name: value for name, value in facts.items() if value is not None})


def _survey(model: TableModel, matcher: Matcher) -> Sample:
    reservoir = Reservoir()
    for batch in matcher:
        reservoir.add(batch.values, batch.codes)
    return reservoir.sample()


def _evaluation(model: TableModel, matcher: Matcher) -> Evaluation | None:
    try:
        return scored(model, matcher.again(model.job_.target))
    except InputError:  # the rows have been read once already, so it is the labels that are lacking
        return None


def _drivers(
    model: TableModel, matcher: Matcher, sample: Sample, shares: Array | None, most: int | None
) -> Iterator[pa.Table]:
    typical = model.typical_
    if typical is None:
        typical = typical_values((stand_in_rows(model) or sample).values)
    columns = np.argsort(-(np.ones(model.n_features_in_) if shares is None else shares), kind="stable")
    columns, announce = columns[:_CANDIDATES], announcer()
    done, total = 0, min(most or matcher.rows, matcher.rows)
    for batch in pieces(matcher.again(), 100 * len(columns)):
        announce("Explaining the rows", done, total)
        values = dense(batch.values[: total - done])
        codes, scores = model.decide(values)
        results = {"prediction": label_cells(model.classes_, codes)}
        results["probability" if model.has_probabilities else "score"] = scores[np.arange(len(codes)), codes]
        results |= _strongest(model, values, effects(model, values, codes, typical, columns), columns)
        yield beside_ids(
            batch._replace(ids={name: cells[: len(codes)] for name, cells in batch.ids.items()}), results
        )
        if (done := done + len(codes)) == total:
            return


def _strongest(model: TableModel, values: Array, pulls: Array, columns: Array) -> dict[str, Any]:
    """For each row, the columns that moved it most: their names, values and effects."""
    names, rows, results = np.array(column_names(model), object), np.arange(len(values)), {}
    for rank, places in enumerate(np.argsort(-abs(pulls), axis=1, kind="stable").T[:DRIVERS], 1):
        own = columns[places]
        results[f"driver_{rank}"] = pa.array(names[own], pa.string())
        cells = zip(own.tolist(), values[rows, own].tolist(), strict=True)
        results[f"value_{rank}"] = pa.array([value_text(model.plan_.columns[at], cell) for at, cell in cells])
        results[f"effect_{rank}"] = pulls[rows, places]
    return results


def _records(frame: pd.DataFrame | None) -> Any:
    return None if frame is None else _plain(frame.to_dict("records"))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, bool | np.bool_ | Integral):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Real):
        return float(value) if np.isfinite(float(value)) else None
    return str(value)
