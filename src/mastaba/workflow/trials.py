"""Fits on some rows of a table and scores on the others."""

from dataclasses import dataclass, replace

import numpy as np

from mastaba.columns.frames import rows_of
from mastaba.columns.labels import encode_labels
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array
from mastaba.estimators.table_model import TableModel
from mastaba.files.reading import TrainingTable
from mastaba.validation.metrics import decision_weights, positive_index
from mastaba.validation.splits import held_out_turns
from mastaba.workflow.evaluation import Evaluation
from mastaba.workflow.methods import Recipe
from mastaba.workflow.models import Sample, sample_rows

Turn = tuple[Array, Array]  # the rows to fit on, and the rows held out


@dataclass
class Trials:
    table: TrainingTable
    recipe: Recipe

    def __post_init__(self) -> None:
        self.classes, self.codes = encode_labels(self.table.labels, len(self.table.labels))
        self.positive = positive_index(self.recipe.positive, self.classes, self.codes)
        self.largest = int(np.bincount(self.codes).argmax())

    def turns(self, folds: int = 0) -> list[Turn]:
        return held_out_turns(ColumnPlan.learn(self.table.features)[1], self.codes, self.recipe.seed, folds)

    def fit(
        self, rows: Array | None = None, method: str = "", time_budget: float | None = None
    ) -> TableModel:
        """On the given rows, or all of them."""
        positive = None if self.positive is None else self.classes.tolist()[self.positive]
        model = replace(self.recipe, method=method or self.recipe.method, positive=positive).model(
            time_budget
        )
        features, labels = self.table.features, self.table.labels
        model.fit(*((features, labels) if rows is None else (rows_of(features, rows), labels[rows])))
        model.job_ = self.table.job
        return model

    def fit_tuned_on(self, held_out: Evaluation, time_budget: float | None) -> TableModel:
        """On all rows. The threshold comes from predictions that are already made, which saves a fit."""
        model = replace(self, recipe=replace(self.recipe, metric=None)).fit(time_budget=time_budget)
        if metric := self.recipe.metric:
            model.metric = metric
            model.decision_weights_ = decision_weights(held_out.truth, held_out.scores, metric, self.positive)
        return model

    def score(self, model: TableModel, rows: Array) -> Evaluation:
        predicted, scores = model.decide(model.plan_.values(rows_of(self.table.features, rows)))
        own = self.classes.searchsorted(model.classes_)  # its rows may have lacked a class
        shares = np.zeros((len(rows), len(self.classes)))
        shares[:, own] = scores
        return Evaluation(model, self.classes, self.codes[rows], own[predicted], shares, self.positive)

    def sample(self, model: TableModel) -> Sample:
        rows = sample_rows(*self.table.features.shape)
        return Sample.of(model.plan_.values(rows_of(self.table.features, rows)), self.codes[rows])


def pooled(parts: list[Evaluation]) -> Evaluation:
    """The held-out rows of every turn together."""
    fields = ("truth", "predicted", "scores")
    truth, predicted, scores = (np.concatenate([getattr(part, name) for part in parts]) for name in fields)
    return replace(parts[-1], truth=truth, predicted=predicted, scores=scores)
