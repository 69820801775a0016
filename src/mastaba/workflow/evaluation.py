"""Scores a model's predictions against known labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mastaba.engine.arrays import Array
from mastaba.engine.progress import announcer
from mastaba.estimators.table_model import TableModel
from mastaba.estimators.traces import fingerprints
from mastaba.files.matching import UNKNOWN, Matcher, matched
from mastaba.files.options import Options
from mastaba.phrases import counted, listed
from mastaba.validation import metrics
from mastaba.validation.metrics import positive_index
from mastaba.workflow.models import Reservoir, Sample, label_names, layout_of, table_model

SCORES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "auc")
_REUSED_SHARE = 0.1  # beyond the natural repeats, and more than chance


@dataclass
class Evaluation:
    """Classes are indices into `classes`. `scores` are probabilities, if the model has them."""

    model: TableModel
    classes: Array
    truth: Array
    predicted: Array
    scores: Array
    positive: int | None
    sample: Sample | None = None
    unseen_labels: dict[str, int] = field(default_factory=dict)  # their rows are not scored
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        scores = ", ".join(f"{name}={value:.4f}" for name, value in self.metrics.items())
        return f"Evaluation(rows={len(self.truth)}, {scores})"

    @cached_property
    def confusion(self) -> Array:
        """A row per true class and a column per predicted one."""
        return metrics.confusion(self.truth, self.predicted, len(self.classes))

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Of the positive one of two classes, or else the mean over classes. NaN where undefined."""
        area = metrics.auc(self.truth, self.scores, self.positive)
        return metrics.rates(self.confusion, self.positive) | {"auc": area}

    def per_class(self) -> list[tuple[str, int, float, float]]:
        """Each class's label, rows, recall and precision."""
        matrix = self.confusion
        parts = matrix.sum(1).tolist(), metrics.recalls(matrix).tolist(), metrics.precisions(matrix).tolist()
        return list(zip(label_names(self.classes), *parts, strict=True))

    def guessing(self, code: int) -> "Evaluation":
        """The same rows, with every prediction the same."""
        scores = np.broadcast_to(np.arange(len(self.classes)) == code, (len(self.truth), len(self.classes)))
        return replace(self, predicted=np.full_like(self.truth, code), scores=scores * 1.0)

    def as_dict(self) -> dict[str, Any]:
        labels = label_names(self.classes)
        return {
            **{name: defined(value) for name, value in self.metrics.items()},
            "rows": len(self.truth),
            "classes": labels,
            "positive": None if self.positive is None else labels[self.positive],
            "confusion_matrix": self.confusion.tolist(),
            "recall": {label: defined(recall) for label, _, recall, _ in self.per_class()},
            "unseen_labels": self.unseen_labels,
            "notes": list(self.notes),
        }


def evaluate(
    model: Any,
    data: Any,
    target: str | None = None,
    *,
    positive: Any = None,
    n_jobs: int | None = None,
    **options: Any,
) -> Evaluation:
    """Scores `model`, a path or a fitted estimator, on a file or a DataFrame. See `read_table` for options.

    Rows whose label the model has never seen are left out, and named in a warning.
    """
    model = table_model(model, n_jobs)
    target = model.job_.target if target is None else str(target)
    with matched(data, layout_of(model), Options(**options), target) as rows:
        return scored(model, rows, positive)


def scored(model: TableModel, rows: Matcher, positive: Any = None) -> Evaluation:
    parts, reservoir, announce = [], Reservoir(), announcer()
    announce(f"Scoring {rows.source.name}", 0, 1)
    for values, _, codes in rows:
        if (known := codes != UNKNOWN).any():
            values, codes = (values, codes) if known.all() else (values[known], codes[known])
            parts.append((codes, *model.decide(values), _reused(model, values)))
            reservoir.add(values, codes)
    unseen = dict(rows.unseen_labels.most_common())
    strangers = f"The model has never seen the label{'s' * (len(unseen) > 1)} {listed(unseen)}"
    known_labels = f"It knows {listed(label_names(model.classes_))}."
    if not parts:
        raise rows.source.error(f"{strangers}. {known_labels}" if unseen else "No row has a label.")
    if unseen:
        rows.source.note(
            f"{strangers}, so {counted(sum(unseen.values()), 'row')} went unscored. {known_labels}"
        )
    truth, predicted, scores, reused = map(np.concatenate, zip(*parts, strict=True))
    if len(reused) and reused.mean() > _natural_repeats(model) + _REUSED_SHARE:
        rows.source.note(
            f"About {reused.mean():.0%} of the rows are also in the training data, "
            "so the scores may flatter the model."
        )
    index = positive_index(positive, model.classes_, truth)
    index = index if positive is not None or model.positive_ is None else model.positive_
    return Evaluation(
        model, model.classes_, truth, predicted, scores, index, reservoir.sample(), unseen, rows.source.notes
    )


def defined(value: float) -> float | None:
    """JSON has no NaN."""
    return None if math.isnan(value) else value


def _natural_repeats(model: TableModel) -> float:
    """The share of training rows that have a twin. New rows have one among them about as often."""
    return float(pd.Series(model.fingerprints_).duplicated(keep=False).mean())


def _reused(model: TableModel, values: Any) -> Array:
    """For the rows whose hash is low enough for the model to remember, whether it does."""
    if model.fingerprints_ is None:
        return np.empty(0, bool)
    hashes = fingerprints(values)
    return np.isin(hashes[hashes <= model.fingerprints_[-1]], model.fingerprints_)
