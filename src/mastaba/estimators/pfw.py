"""The classifier of "PFW: Polygonal Fuzzy Weighted, an SVM Kernel for the Classification of Overlapping
Data Groups"."""

from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import ndtri
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from mastaba.columns.labels import (
    encode_labels,
    limit_classes,
    require_two_classes,
    sample_weights,
)
from mastaba.columns.plan import LARGEST_TRAINING_VALUE, refuse_beyond
from mastaba.engine.arrays import Array, Matrix, canonical
from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.estimators import pfw_tallies as tallies
from mastaba.estimators.base import StagedClassifier
from mastaba.estimators.frame_view import ColumnViews, matrix_of
from mastaba.stages.base import require, require_array, score
from mastaba.stages.profiles import Profiles

Model = TypeVar("Model", bound="PFWClassifier")

_SLACK = 1e-9  # in σ. Counts often end exactly on a border, and rounding must not open a band beyond it.
_QUANTILES = ndtri((np.arange(16)[:, None] + 0.5) / 16)  # of a standard normal, each equally likely


class PFWClassifier(TransformerMixin, StagedClassifier):
    """Keeps a profile of each class, and gives a row to the class whose profile it fits best.

    It takes numbers, with NaN for a gap. A value's degree is 1 within one standard deviation of the
    class's mean, ½ at two and 0 from three, or outside the range that the class has shown.

    Parameters
    ----------
    membership : "polygon", or "printed" for the sawtooth that the paper's Equations 14 to 16 print.
    n_jobs : threads. None is every core.

    Attributes
    ----------
    profiles_ : the paper's Table 2, a row per class and feature.
    feature_importances_ : a share per feature.
    """

    moments_: Array
    evidence_: Array

    def __init__(self, membership: str = "polygon", *, n_jobs: int | None = None) -> None:
        self.membership = membership
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        for name in ("stages_", "moments_"):
            self.__dict__.pop(name, None)
        values = self._numbers(X, reset=True)
        classes, codes = encode_labels(y, values.shape[0])
        weights = sample_weights(sample_weight, len(codes))
        require_two_classes(classes, codes, weights)
        return self._add(values, classes, codes, weights)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows to the profiles. New classes may turn up in any batch, so `classes` is optional."""
        values = self._numbers(X, reset="moments_" not in self.__dict__)
        seen, codes = encode_labels(y, values.shape[0])
        known = seen if classes is None else encode_labels(classes, len(classes))[0]
        if strangers := set(seen.tolist()) - set(known.tolist()):
            raise InputError(f"y holds {strangers.pop()!r}, which is not in classes={known.tolist()}.")
        known = _union(self.classes_, known) if "moments_" in self.__dict__ else known
        return self._add(
            values, known, known.searchsorted(seen)[codes], sample_weights(sample_weight, len(codes))
        )

    def merge(self, other: "PFWClassifier") -> Self:
        """Adds the rows that `other` was fitted on, as if by `partial_fit`. `other` stays as it is."""
        self._require_fitted()
        if not isinstance(other, PFWClassifier):
            raise InputError(f"Only another PFWClassifier can be merged, but this is {type(other).__name__}.")
        other._require_fitted()
        if self._names() != other._names():
            raise InputError("Only models of the same columns, in the same order, can be merged.")
        classes = _union(self.classes_, other.classes_)
        (moments, evidence), (more_moments, more_evidence) = self._tallies(classes), other._tallies(classes)
        return keep_tallies(self, classes, tallies.pooled(moments, more_moments), evidence + more_evidence)

    def predict(self, X: Any) -> Array:
        """The class of the highest mean degree. A tie goes to the smallest mean z."""
        return score([self._profiles()], self._values(X), thread_count(self.n_jobs), self._labels)

    def membership_degrees(self, X: Any) -> Array:
        """The mean degree of each row in each class, from 0 to 1. Gaps are left out of the mean."""
        return self._profiles().degrees(self._numbers(X), thread_count(self.n_jobs))

    def transform(self, X: Any) -> Array:
        """A degree per class and feature, class by class. A gap gives 0."""
        return self._profiles().each_degree(self._numbers(X), thread_count(self.n_jobs))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        self._require_fitted()
        names = self._names() if input_features is None else list(input_features)
        if len(names) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        return np.array([f"{name} in {label}" for label in self.classes_ for name in names], object)

    @property
    def profiles_(self) -> pd.DataFrame:
        """Mean, std, min, max and the band borders LL3 to RR3 of Equations 12 and 13. Null is NaN."""
        profiles = self._profiles()
        mean, std, low, high = profiles.means, profiles.deviations, profiles.lows, profiles.highs
        table = {"mean": mean, "std": std, "min": low, "max": high}
        slack = _SLACK * std + 8 * np.spacing(np.abs(mean))
        for band in (3, 2, 1):
            exists = (mean - std * band >= low) | (mean - std * (band - 1) > low + slack * (band > 1))
            table[f"LL{band}"] = np.where(exists, np.maximum(mean - std * band, low), np.nan)
        for band in (1, 2, 3):
            exists = (mean + std * band <= high) | (mean + std * (band - 1) < high - slack * (band > 1))
            table[f"RR{band}"] = np.where(exists, np.minimum(mean + std * band, high), np.nan)
        index = pd.MultiIndex.from_product([self.classes_, self._names()], names=["class", "feature"])
        return pd.DataFrame({name: cells.ravel() for name, cells in table.items()}, index)

    @property
    def feature_importances_(self) -> Array:
        """How much the classes' degrees differ in each feature, at values that are typical of each class."""
        profiles = self._profiles()
        spread = np.zeros(self.n_features_in_)
        for at, mean in enumerate(profiles.means):
            typical = np.clip(
                mean + _QUANTILES * profiles.deviations[at], profiles.lows[at], profiles.highs[at]
            )
            spread += profiles.each_degree(typical, 1).reshape(-1, *profiles.means.shape).std(1).mean(0)
        return spread / (spread.sum() or 1.0)

    def check(self) -> None:
        super().check()
        classes, columns = len(self.classes_), self.n_features_in_
        require(isinstance(self.stages_[0], Profiles), "the profiles are missing")
        require_array("the moments", self.moments_, np.float64, classes, 5, columns, finite=False)
        require_array("the evidence", self.evidence_, np.float64, *tallies.no_evidence(classes).shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _add(self, values: Matrix, classes: Array, codes: Array, weights: Array) -> Self:
        if self.membership not in ("polygon", "printed"):
            raise InputError(f"membership must be 'polygon' or 'printed', not {self.membership!r}.")
        limit_classes(classes)
        earlier, evidence = self._tallies(classes)
        printed, threads = self.membership == "printed", thread_count(self.n_jobs)
        moments, more_evidence = tallies.tally(values, codes, weights, earlier, printed, threads)
        extreme = max(moments[:, tallies.HIGH].max(), -moments[:, tallies.LOW].min())
        if extreme >= LARGEST_TRAINING_VALUE:
            counted = np.asarray(values) if isinstance(values, ColumnViews) else values
            refuse_beyond(extreme, counted, self._names())
        return keep_tallies(self, classes, moments, evidence + more_evidence)

    def _tallies(self, classes: Array) -> tuple[Array, Array]:
        """The moments and evidence so far, laid out for `classes`."""
        moments = tallies.no_moments(len(classes), self.n_features_in_)
        evidence = tallies.no_evidence(len(classes))
        if "moments_" in self.__dict__:
            places = classes.searchsorted(self.classes_)
            moments[places], evidence[places] = self.moments_, self.evidence_
        return moments, evidence

    def _profiles(self) -> Profiles:
        self._require_fitted()
        assert isinstance(self.stages_[0], Profiles)
        return self.stages_[0]

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)]))

    def _values(self, X: Any) -> Matrix:
        if len(self.classes_) < 2:
            raise InputError("The model has seen 1 class so far. A classifier needs two classes or more.")
        return self._numbers(X)

    def _numbers(self, X: Any, reset: bool = False) -> Matrix:
        """`X` as a matrix, uncopied. A plain array skips scikit-learn's checks, which outlast a fit."""
        plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
        if (
            plain
            and "feature_names_in_" not in self.__dict__
            and (reset or X.shape[1] == self.n_features_in_)
        ):
            if reset:
                self.n_features_in_ = X.shape[1]
            return X
        if isinstance(X, pd.DataFrame):
            dtypes = X.dtypes
            if X.size and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
                return matrix_of(validate_data(self, X, reset=reset, skip_check_array=True))
            for name, dtype in dtypes.items():
                if dtype.kind not in "biuf" and X[name].infer_objects().dtype.kind not in "biuf":
                    raise InputError(
                        f"Column {name!r} does not hold numbers. TableModel(PFWClassifier()) takes any table."
                    )
        floats = [np.float64, np.float32]
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=floats, ensure_all_finite=False)
        return canonical(X) if sp.issparse(X) else X


def keep_tallies(model: Model, classes: Array, moments: Array, evidence: Array) -> Model:
    """Makes `model` the fit of the rows that were tallied, here or on other machines."""
    profiles = tallies.profiles_of(moments, model.membership == "printed")
    model.classes_, model.moments_, model.evidence_ = classes, moments, evidence
    model.stages_ = (profiles, tallies.link_of(moments, evidence))
    return model


def _union(classes: Array, others: Array) -> Array:
    if isinstance(classes[0], str) != isinstance(others[0], str):
        raise InputError(f"The labels mix text and numbers: {classes.tolist()[0]!r}, {others.tolist()[0]!r}.")
    return np.union1d(classes, others)
