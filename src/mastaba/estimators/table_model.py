"""Any estimator on any table, with the facts of the job. This is what `mastaba train` saves."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mastaba.columns.cells import Column
from mastaba.columns.frames import as_table, records_of, rows_of
from mastaba.columns.labels import encode_labels, sample_weights
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.estimators.base import StagedClassifier, TableClassifier, adopt_columns, seed_of
from mastaba.estimators.job import Job
from mastaba.estimators.traces import TYPICAL_SHARES, fingerprints, lowest_prints, typical_values
from mastaba.stages.base import Widths, chunks, require, require_array, score
from mastaba.stages.curves import Encode
from mastaba.stages.standard import standard_encoding
from mastaba.validation.calibration import probabilities
from mastaba.validation.metrics import METRICS, decision_weights, positive_index
from mastaba.validation.splits import held_out_turns

_MOST_SPELT_OUT = 1 << 27  # cells of a sparse matrix: z-scores would fill in every one
_TINY = 1e-300


class TableModel(ClassifierMixin, BaseEstimator):
    """Puts a column plan in front of an estimator, and a decision threshold behind it.

    Parameters
    ----------
    estimator : one that takes only numbers gets z-scores, filled gaps and one-hot text. One that takes
        NaN, as `PFWClassifier` does, gets the numbers unchanged. A sparse matrix of over 2^27 cells, at
        most a tenth of them filled, is passed on as it is.
    metric : "accuracy", "balanced-accuracy" or "f1" picks the threshold that does best on rows held out
        for the purpose. None predicts the likeliest class.
    positive : the class of two that `f1` and `threshold_` speak of. None is the rarer.

    Attributes
    ----------
    plan_, encoding_, estimator_ : rows pass through these in turn. `encoding_` may be None.
    decision_weights_ : None, or a factor per class: the class with the largest weighted probability wins.
    job_ : the target, the ID columns and the spelling of the training file.
    """

    plan_: ColumnPlan
    encoding_: Encode | None
    classes_: Array
    positive_: int | None  # an index into `classes_`
    decision_weights_: Array | None
    job_: Job
    typical_: Array | None  # five quantiles of each column, for explanations
    importances_: Array | None  # `mastaba.train` measures them
    fingerprints_: Array | None  # the lowest hashes of the training rows, which tell if a test reuses them

    def __init__(
        self, estimator: Any, *, metric: str | None = None, positive: Any = None, random_state: Any = 0
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.positive = positive
        self.random_state = random_state

    @classmethod
    def around(cls, fitted: Any) -> "TableModel":
        """An estimator that is already fitted, as a TableModel that predicts the same."""
        if not (hasattr(fitted, "classes_") and hasattr(fitted, "n_features_in_")):
            raise InputError(f"This {type(fitted).__name__} is not a fitted classifier of tables.")
        if isinstance(fitted, cls):
            return fitted
        named = hasattr(fitted, "feature_names_in_")
        names = fitted.feature_names_in_ if named else [f"x{at}" for at in range(fitted.n_features_in_)]
        plan = getattr(fitted, "plan_", None) or ColumnPlan(tuple(map(Column, names)), named)
        return cls(fitted).adopt(fitted, plan, None)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.check_settings()
        table = as_table(X)
        plan, values = ColumnPlan.learn(table)
        classes, codes = encode_labels(y, values.shape[0])
        weights = None if sample_weight is None else sample_weights(sample_weight, len(codes))
        positive = positive_index(self.positive, classes, codes)
        tuned = self._tuned(table, values, classes, codes, weights, positive) if self.metric else None

        estimator, encoding = clone(self.estimator), None
        if not isinstance(estimator, TableClassifier) and not _stays_sparse(estimator, values):
            takes_gaps = get_tags(estimator).input_tags.allow_nan
            encoding = standard_encoding(plan, values, None if takes_gaps else "mean", not takes_gaps)
            table = encoding.curves.evaluate(values, _threads(estimator))
        estimator.fit(table, classes[codes], **({} if weights is None else {"sample_weight": weights}))
        self.adopt(estimator, plan, encoding)
        self.positive_, self.decision_weights_, self.typical_ = positive, tuned, typical_values(values)
        self.fingerprints_ = lowest_prints(fingerprints(values))
        return self

    def check_settings(self) -> None:
        if self.metric is not None and str(self.metric).replace("_", "-") not in METRICS:
            raise InputError(f"metric must be None or one of {', '.join(METRICS)}, not {self.metric!r}.")
        if self.metric and not hasattr(self.estimator, "predict_proba"):
            raise InputError("A threshold needs probabilities. For SVC, pass probability=True.")

    def adopt(self, fitted: Any, plan: ColumnPlan, encoding: Encode | None) -> Self:
        """Takes an estimator that was fitted on `plan`'s values, through `encoding`, and forgets the rest."""
        self.estimator_, self.classes_, self.encoding_, self.job_ = fitted, fitted.classes_, encoding, Job()
        self.positive_ = self.decision_weights_ = None
        self.typical_ = self.importances_ = self.fingerprints_ = None
        adopt_columns(self, plan)
        return self

    @property
    def has_probabilities(self) -> bool:
        return hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")

    @property
    def threshold_(self) -> float | None:
        """The probability of the positive class above which it is predicted, if `metric` chose one."""
        if self.decision_weights_ is None or self.positive_ is None:
            return None
        return float(self.decision_weights_[1 - self.positive_] / self.decision_weights_.sum())

    def predict(self, X: Any) -> Array:
        codes = self.decide(self._values(X))[0]
        return self.classes_[codes]

    @available_if(lambda model: model.has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The estimator's probabilities. The threshold does not change them."""
        return probabilities(self.logits(self._values(X)))

    def decision_function(self, X: Any) -> Array:
        """Scores that agree with `predict`. With two classes, one score: above 0 means `classes_[1]`."""
        logits = self.logits(self._values(X))
        if self.decision_weights_ is not None:
            logits = logits + np.log(np.maximum(self.decision_weights_, _TINY))
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def decide(self, values: Matrix) -> tuple[Array, Array]:
        """From the plan's values: each row's index in `classes_`, and probabilities or else scores."""
        if not self.has_probabilities:
            labels = np.concatenate([self.estimator_.predict(rows) for rows in self._features(values)])
            return self.classes_.searchsorted(labels), self.logits(values)
        shares = probabilities(self.logits(values))
        weighted = shares if self.decision_weights_ is None else shares * self.decision_weights_
        return weighted.argmax(1), shares

    def logits(self, values: Matrix) -> Array:
        """From the plan's values: a score per class, which is a logit if the model has probabilities."""
        estimator = self.estimator_
        if isinstance(estimator, TableClassifier):
            scores = score(estimator.stages_, values, _threads(estimator))
        else:
            scores = np.concatenate([_scores(estimator, rows) for rows in self._features(values)])
        return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores

    def check(self) -> None:
        """Raises ValueError unless the fitted parts fit together. `load` calls it."""
        estimator, columns, classes = self.estimator_, len(self.plan_.columns), len(self.classes_)
        require(isinstance(estimator, StagedClassifier), "the estimator is missing")
        for part in (estimator, self.plan_, self.job_):
            part.check()
        widths = Widths(columns, columns)
        features = (self.encoding_.check(widths) if self.encoding_ else widths).features
        require(features == estimator.n_features_in_, "the columns and the estimator differ")
        require(not (self.encoding_ and isinstance(estimator, TableClassifier)), "it has two encodings")
        require(np.array_equal(self.classes_, estimator.classes_), "the classes and the estimator differ")
        require(self.positive_ in ((None, 0, 1) if classes == 2 else (None,)), "no class is the positive one")
        if self.decision_weights_ is not None:
            require_array("the decision weights", self.decision_weights_, np.float64, classes)
        if self.typical_ is not None:
            require_array("typical values", self.typical_, float, len(TYPICAL_SHARES), columns, finite=False)
        if self.importances_ is not None:
            require_array("the importances", self.importances_, np.float64, columns)
        if self.fingerprints_ is not None:
            require_array("the fingerprints", self.fingerprints_, np.uint64, max(1, len(self.fingerprints_)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _tuned(
        self, table: Any, values: Matrix, classes: Array, codes: Array, weights: Any, positive: int | None
    ) -> Array:
        """Decision weights, from models that had not seen the rows that they are tuned on."""
        truth, shares = [], []
        for kept, held in held_out_turns(values, codes, seed_of(self.random_state) + 1):
            model = TableModel(self.estimator)
            model.fit(rows_of(table, kept), codes[kept], None if weights is None else weights[kept])
            shares.append(np.zeros((len(held), len(classes))))
            shares[-1][:, model.classes_] = model.predict_proba(rows_of(table, held))
            truth.append(codes[held])
        return decision_weights(np.concatenate(truth), np.concatenate(shares), str(self.metric), positive)

    def _values(self, X: Any) -> Matrix:
        check_is_fitted(self)
        by_place = isinstance(X, np.ndarray | list) and not records_of(X)
        if by_place and self.job_.names and self.job_.order_of(self.plan_.names) != self.plan_.names:
            raise InputError("This model finds its columns by name. Pass a DataFrame, or dicts.")
        return self.plan_.values(X, owner="TableModel")

    def _features(self, values: Matrix) -> Iterator[Any]:
        """What an estimator of numbers takes, a bounded number of rows at a time."""
        if self.encoding_:
            curves, threads = self.encoding_.curves, _threads(self.estimator_)
            return (curves.evaluate(rows, threads) for rows in chunks(values, curves.width))
        if not sp.issparse(values) and not get_tags(self.estimator_).input_tags.allow_nan:
            for place in np.flatnonzero(np.isnan(values).any(0)):
                raise InputError(
                    f"Column {self.plan_.names[place]!r} has gaps, which a bare "
                    f"{type(self.estimator_).__name__} cannot take. Fill them, or train it in a TableModel."
                )
        named = self.plan_.named
        return (pd.DataFrame(dense(r), columns=self.plan_.names) if named else r for r in chunks(values))


def _stays_sparse(estimator: Any, values: Matrix) -> bool:
    cells = values.shape[0] * values.shape[1]
    too_large = sp.issparse(values) and cells > max(_MOST_SPELT_OUT, 10 * values.nnz)
    return too_large and get_tags(estimator).input_tags.sparse


def _threads(estimator: Any) -> int:
    return thread_count(getattr(estimator, "n_jobs", None))


def _scores(estimator: Any, rows: Any) -> Array:
    if isinstance(estimator, StagedClassifier):
        return estimator._scores(rows)
    if hasattr(estimator, "predict_proba"):
        return np.log(np.maximum(estimator.predict_proba(rows), _TINY))
    return estimator.decision_function(rows).reshape(rows.shape[0], -1)
