"""What the estimators share: a fitted one is its `stages_`, and every prediction comes from their scores."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from mastaba.columns.labels import (
    class_weights,
    encode_labels,
    limit_classes,
    require_two_classes,
    sample_weights,
)
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.threads import thread_count
from mastaba.stages.base import Finish, Stage, check_stages, require, score, unchanged
from mastaba.validation.calibration import probabilities, winners


def seed_of(random_state: Any) -> int:
    """One whole number from any `random_state` that scikit-learn allows."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def adopt_columns(model: Any, plan: ColumnPlan) -> None:
    model.plan_ = plan
    describe_input(model, len(plan.columns), plan.names if plan.named else None)


def describe_input(model: Any, width: int, names: list[str] | None) -> None:
    """In the attributes that scikit-learn reads."""
    model.n_features_in_ = width
    vars(model).pop("feature_names_in_", None)
    if names is not None:
        model.feature_names_in_ = np.array(names, object)


class StagedClassifier(ClassifierMixin, BaseEstimator):
    """Its last stage gives logits, so `predict`, `predict_proba` and `decision_function` always agree."""

    n_jobs: int | None
    classes_: Array
    n_features_in_: int
    stages_: tuple[Stage, ...]

    def decision_function(self, X: Any) -> Array:
        """A score per class. With two classes, one score: above 0 means `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Array:
        """A calibrated probability per class, in the order of `classes_`."""
        return self._scores(X, probabilities)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        return self._scores(X, self._labels)

    def check(self) -> None:
        """Raises ValueError unless the fitted parts fit together. `load` calls it."""
        require(isinstance(self.classes_, np.ndarray) and self.classes_.ndim == 1, "the classes are no list")
        scores = check_stages(self.stages_, self.n_features_in_).scores
        require(scores and max(scores, 2) == max(len(self.classes_), 2), "the scores and classes differ")

    def _values(self, X: Any) -> Matrix:
        """Checked input for the first stage."""
        raise NotImplementedError

    def _require_fitted(self) -> None:
        if "stages_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.")

    def _labels(self, scores: Array) -> Array:
        return self.classes_[winners(scores)]

    def _scores(self, X: Any, finish: Finish = unchanged) -> Array:
        self._require_fitted()
        return self._scored(self._values(X), finish)

    def _scored(self, values: Matrix, finish: Finish) -> Array:
        return score(self.stages_, values, thread_count(self.n_jobs), finish)


class Rows(NamedTuple):
    """Training rows, checked. Every weight is above zero."""

    values: Matrix
    codes: Array
    weights: Array

    def take(self, rows: Array) -> "Rows":
        return Rows(self.values[rows], self.codes[rows], self.weights[rows])


class TableClassifier(StagedClassifier):
    """Takes a table as it is, through a column plan."""

    plan_: ColumnPlan

    def _read(self, X: Any, y: Any, sample_weight: Any, class_weight: Any = None) -> Rows:
        """Learns the columns and the classes. Rows that weigh nothing are left out."""
        self._validate_params()
        self.__dict__.pop("stages_", None)  # an interrupted fit must not leave old stages on new columns
        plan, values = ColumnPlan.learn(X)
        classes, codes = encode_labels(y, values.shape[0])
        limit_classes(classes)
        weights = sample_weights(sample_weight, len(codes))
        weights *= class_weights(class_weight, classes, codes, weights)[codes]
        require_two_classes(classes, codes, weights)
        self.classes_ = classes
        adopt_columns(self, plan)
        rows = Rows(values, codes, weights)
        return rows if weights.all() else rows.take(np.flatnonzero(weights))

    def _values(self, X: Any) -> Matrix:
        return self.plan_.values(X, owner=type(self).__name__)

    def check(self) -> None:
        self.plan_.check()
        require(len(self.plan_.columns) == self.n_features_in_, "the plan and the columns differ")
        super().check()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
