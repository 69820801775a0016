"""What the estimators share: a fitted one is its `stages_`, and every prediction comes from their scores."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from mastaba.columns.labels import class_weights, encode_labels, require_two_classes, sample_weights
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix, canonical
from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.stages.base import Stage, check_stages, require, score
from mastaba.validation.calibration import probabilities, winners

MOST_CLASSES = 1000


def seed_of(random_state: Any) -> int:
    """One whole number from any `random_state` that scikit-learn allows."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def number_matrix(model: Any, X: Any, reset: bool) -> Matrix:
    """Finite float32 or float64 cells, dense or canonical CSR, checked as scikit-learn checks them."""
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.char in "fd"
    fits = plain and not hasattr(model, "feature_names_in_") and (reset or X.shape[1] == model.n_features_in_)
    if fits and np.isfinite(X).all():  # the full check would be most of a small job
        return X
    X = validate_data(model, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
    return canonical(X) if sp.issparse(X) else np.asarray(X)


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
        return probabilities(self._scores(X))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        best = winners(self._scores(X))
        return self.classes_[best]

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

    def _scores(self, X: Any) -> Array:
        self._require_fitted()
        return self._scored(self._values(X))

    def _scored(self, values: Matrix) -> Array:
        return score(self.stages_, values, thread_count(self.n_jobs))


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
        if len(classes) > MOST_CLASSES:
            raise InputError(f"The labels hold {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
        weights = sample_weights(sample_weight, len(codes))
        weights *= class_weights(class_weight, classes, codes, weights)[codes]
        require_two_classes(classes, codes, weights)
        self._adopt(plan, classes)
        rows = Rows(values, codes, weights)
        return rows if weights.all() else rows.take(np.flatnonzero(weights))

    def _adopt(self, plan: ColumnPlan, classes: Array) -> None:
        self.plan_, self.classes_, self.n_features_in_ = plan, classes, len(plan.columns)
        self.__dict__.pop("feature_names_in_", None)
        if plan.named:
            self.feature_names_in_ = np.array(plan.names, object)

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
