"""PFW's polygons with learned heights."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mastaba.columns.cells import CATEGORY, DATE, Column
from mastaba.engine.arrays import Array
from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_count, thread_map
from mastaba.estimators.base import Rows, TableClassifier, seed_of
from mastaba.estimators.polygon_fit import Fitted, PolygonProblem
from mastaba.stages.base import require, require_array, score
from mastaba.stages.curves import Curve, Curves, Polygons
from mastaba.stages.link import Link
from mastaba.validation.blending import beats_chance
from mastaba.validation.calibration import NEVER, class_logits, pieces
from mastaba.validation.splits import positions

_FOLDS = 5
_ENOUGH_HELD, _MOST_HELD = 2000, 50_000  # rows for the probabilities; a small table gives several folds
_FEWEST_FOR_BIAS = 100  # with fewer rows, the SVM's own threshold is the better one


class PolygonSVC(TableClassifier):
    """An additive SVM. A row's score is `intercept_` plus one height per column, read off its polygon.

    It takes a table as it is, places the knots, and picks each column's smoothness itself.

    Parameters
    ----------
    class_weight : None, "balanced" or a dict from label to weight
    n_jobs : int or None
        Threads. None is every core. The model does not depend on it.
    random_state : int, RandomState or None
        Picks the rows that the probabilities are calibrated on.

    Attributes
    ----------
    polygons_ : dict from column name to DataFrame
        The heights at each knot or category value, and for a gap.
    intercept_ : array with an entry per score
    feature_importances_ : array
        Each column's share of the mean absolute contribution.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "class_weight": "no_validation",
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }
    feature_importances_: Array

    def __init__(self, *, class_weight: Any = None, n_jobs: int | None = None, random_state: Any = 0) -> None:
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows = self._read(X, y, sample_weight, self.class_weight)
        announce = announcer()
        announce("Polygons", 0, 2)
        problem = PolygonProblem(self.plan_, rows, len(self.classes_), thread_count(self.n_jobs))
        held, scores, draft = _held_out_scores(problem, rows, seed_of(self.random_state))
        announce("Polygons", 1, 2)
        totals = np.bincount(rows.codes, rows.weights, len(self.classes_))
        if beats_chance(scores, rows.codes[held], rows.weights[held]):
            enough = len(held) >= _FEWEST_FOR_BIAS
            fitted = problem.fit(start=draft if enough else None)
            polygons, spreads = problem.stage(fitted), problem.spreads(fitted)
            shift, link = _calibration(scores, rows.codes[held], rows.weights[held], enough)
            curves, intercept = polygons.curves, polygons.intercept + shift
            if len(totals) > 2:
                intercept[totals == 0] = NEVER
        else:
            intercept, spreads = class_logits(totals), np.zeros(self.n_features_in_)
            curves = Curves.of([], len(intercept))
            link = Link(np.empty(0), np.ones(1), np.zeros(len(intercept)))
        self.feature_importances_ = spreads / (spreads.sum() or 1)
        self.stages_ = (Polygons(curves, intercept), link)
        announce("Polygons", 2, 2)
        return self

    def decision_function(self, X: Any) -> Array:
        """`intercept_` plus the contributions. With two classes, one score: above 0 means `classes_[1]`."""
        scores = score([self._polygons()], self._values(X), thread_count(self.n_jobs))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def contributions(self, X: Any) -> Array:
        """What each column adds to each row's score: (rows, columns), or (rows, columns, classes) past two.

        With `intercept_` they sum to `decision_function`.
        """
        curves = self._polygons().curves
        apart = [curve._replace(first=curve.column * curves.width) for curve in curves]
        heights = Curves.of(apart, self.n_features_in_ * curves.width).evaluate(
            self._values(X), thread_count(self.n_jobs)
        )
        return heights if curves.width == 1 else heights.reshape(len(heights), -1, curves.width)

    @property
    def intercept_(self) -> Array:
        return self._polygons().intercept

    @property
    def polygons_(self) -> dict[str, pd.DataFrame]:
        """A frame per column that has any effect, with a column per score and a last row for a gap."""
        curves, columns = self._polygons().curves, self.plan_.columns
        classes = self.classes_[-curves.width :]
        return {
            columns[curve.column].name: pd.DataFrame(
                curve.heights, _knot_labels(columns[curve.column], curve), classes, copy=True
            )
            for curve in curves
        }

    def check(self) -> None:
        super().check()
        require([type(stage) for stage in self.stages_] == [Polygons, Link], "the stages are not polygons")
        require_array("the importances", self.feature_importances_, np.float64, self.n_features_in_)

    def _polygons(self) -> Polygons:
        self._require_fitted()
        return self.stages_[0]  # type: ignore[return-value]


def _held_out_scores(problem: PolygonProblem, rows: Rows, seed: int) -> tuple[Array, Array, Fitted]:
    """Some rows, their scores from fits that did not see them, and one of those fits."""
    share = min(1 / _FOLDS, _MOST_HELD / len(rows.codes))
    fold = (positions(rows.values, rows.codes, seed) / share).astype(int)
    needed = np.searchsorted(np.cumsum(np.bincount(fold)), _ENOUGH_HELD)
    masks = [fold == index for index in np.unique(fold[fold <= needed])]
    threads = max(1, problem.threads // len(masks))
    fits = thread_map(lambda held: problem.fit(held, threads=threads), masks, problem.threads)
    held = np.concatenate([np.flatnonzero(mask) for mask in masks])
    return held, np.vstack([fit.held_scores for fit in fits]), fits[0]


def _calibration(scores: Array, codes: Array, weights: Array, may_shift: bool) -> tuple[Array, Link]:
    """A shift per score, and the link for the shifted scores, which keeps their order and their sign.

    The thresholds thus lie in the intercept, and the sum of the polygons alone decides a row's class.
    """
    if not may_shift:
        return np.zeros(scores.shape[1]), Link.fit(scores, codes, weights, with_bias=False)
    if scores.shape[1] > 1:
        straight = Link.fit(scores, codes, weights, may_bend=False)
        shift = straight.bias / straight.slopes
        shift -= shift.mean()
        return shift, Link.fit(scores + shift, codes, weights, with_bias=False)
    link, zero = Link.fit(scores, codes, weights), np.zeros(1)
    logits = pieces(np.append(0, link.bends), link.bends) @ link.slopes + link.bias  # at 0, then at the bends
    shift = (pieces(logits[:1], logits[1:]) - pieces(zero, logits[1:])) @ (1 / link.slopes)
    bends = link.bends + shift
    return shift, Link(bends, link.slopes, -pieces(zero, bends) @ link.slopes)


def _knot_labels(column: Column, curve: Curve) -> pd.Index:
    if column.kind == CATEGORY:
        others = ["(other)"] * (len(curve.knots) - len(column.levels))
        return pd.Index([*column.levels, *others, None], object, name=column.name)
    knots = np.append(curve.knots, np.nan)
    if column.kind == DATE:
        return pd.Index((knots * 86_400_000).round().astype("datetime64[ms]"), name=column.name)
    return pd.Index(knots, name=column.name)
