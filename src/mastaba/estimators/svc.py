"""The exact SVM, with scikit-learn's interface."""

import math
import warnings
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from mastaba.columns.labels import class_weights, encode_labels, require_two_classes, sample_weights
from mastaba.engine.arrays import Array, Matrix, canonical, dense
from mastaba.engine.kernels import Kernel, LinearKernel, Stored, kernel_of
from mastaba.engine.points import Formula
from mastaba.engine.progress import printing
from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.estimators.base import StagedClassifier, seed_of
from mastaba.estimators.one_against_one import Limits, Machines, train_pairs
from mastaba.stages.base import Stage, Widths, chunks, require, score
from mastaba.stages.kernel_sum import Vectors
from mastaba.stages.linear import Linear
from mastaba.stages.link import Link
from mastaba.stages.pairs import PairSums, Votes, tally
from mastaba.validation.calibration import probabilities
from mastaba.validation.splits import folds

_CALIBRATION_FOLDS = 5
_OVERFLOW = "The kernel's values overflow. Scale the columns, or lower gamma or degree."


def _has_probabilities(model: "SVC") -> bool:
    if not model._wants_probabilities:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class SVC(StagedClassifier):
    """A drop-in replacement for `sklearn.svm.SVC`: the same parameters, attributes and answers.

    It adds the kernel "exponential", exp(-gamma ‖x − y‖), and `n_jobs`, the number of threads, which is
    every core by default. `shrinking` is accepted and has no effect.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "C": [Interval(Real, 0.0, None, closed="right")],
        "kernel": [StrOptions({"linear", "poly", "rbf", "sigmoid", "exponential", "precomputed"}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "shrinking": ["boolean"],
        "probability": ["boolean", StrOptions({"deprecated"})],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "cache_size": [Interval(Real, 0, None, closed="neither")],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train one machine per pair of classes. `X`, `y` and the weights are never changed."""
        self._validate_params()
        self.__dict__.pop("stages_", None)
        if callable(self.kernel):
            self.training_rows_ = X
        X = self._matrix(X, reset=True)
        self.n_features_in_ = X.shape[1]
        self.classes_, codes = encode_labels(y, X.shape[0])
        weights = sample_weights(sample_weight, len(codes))
        self.class_weight_ = class_weights(self.class_weight, self.classes_, codes)
        weights *= self.class_weight_[codes]
        require_two_classes(self.classes_, codes, weights)
        costs = np.multiply(self.C, weights, np.zeros(len(weights)), where=weights > 0)

        kernel, formula = self._kernel(X)
        with printing(self.verbose):
            machines = self._train(kernel, codes, costs)
        if not machines.converged:
            message = f"Solver terminated early (max_iter={self.max_iter}). Consider scaling the columns."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.pairs_ = _pair_sums(machines, kernel, X, formula)
        self.n_iter_ = np.minimum(machines.steps, 2**31 - 1).astype(np.int32)
        self.fit_status_, self.shape_fit_ = int(not machines.converged), X.shape
        scorer = _scorer(self.pairs_)
        if self._wants_probabilities:
            self.stages_ = scorer, *self._calibrate(kernel, X, formula, codes, costs, weights)
        else:
            self.stages_ = scorer, Votes(len(self.classes_))
        return self

    def predict(self, X: Any) -> Array:
        """The class with the most votes or, with `probability=True`, the likeliest one."""
        self._require_fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if self.break_ties or self._calibrated:
            return super().predict(X)
        scorer, threads, best = self.stages_[0], thread_count(self.n_jobs), []
        for rows in chunks(self._values(X), self.pairs_.made_width):
            scores = (
                scorer.signs(rows, threads)
                if isinstance(scorer, PairSums)
                else score([scorer], rows, threads)
            )
            best.append(tally(dense(scores), len(self.classes_))[0].argmax(1))
        return self.classes_[np.concatenate(best)]

    def decision_function(self, X: Any) -> Array:
        """scikit-learn's scores. `probability=True` does not change them."""
        self._require_fitted()
        classes = len(self.classes_)
        by_pair = classes > 2 and self.decision_function_shape == "ovo"
        stages = self.stages_[:1] if by_pair else (self.stages_[0], Votes(classes))
        scores = score(stages, self._values(X), thread_count(self.n_jobs))
        return scores[:, 0] if classes == 2 else scores

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A probability per class, calibrated on cross-validated scores."""
        self._require_fitted()
        if not self._calibrated:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._scores(X, probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        return np.log(self.predict_proba(X))

    @property
    def support_(self) -> Array:
        return self.pairs_.support.astype(np.int32)

    @property
    def support_vectors_(self) -> Matrix:
        vectors = self.pairs_.vectors
        return np.empty((0, 0)) if vectors is None else vectors.matrix.astype(np.float64, copy=False)

    @property
    def n_support_(self) -> Array:
        return np.diff(self.pairs_.groups).astype(np.int32)

    @property
    def dual_coef_(self) -> Matrix:
        return self._as_scikit_learn(self.pairs_.weights.T)

    @property
    def intercept_(self) -> Array:
        return self._sign * self.pairs_.intercept

    @property
    def coef_(self) -> Matrix:
        if self.kernel != "linear" or not isinstance(self.stages_[0], Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._as_scikit_learn(self.stages_[0].weights.T)

    def check(self) -> None:
        super().check()
        kinds = [type(stage) for stage in self.stages_[1:]]
        require(kinds in ([Votes], [Votes, Link]), "the votes are missing")
        require(vars(self.stages_[1])["classes"] == len(self.classes_), "the votes and classes differ")
        require(isinstance(self.pairs_, PairSums), "the support vectors are missing")
        self.pairs_.check(Widths(self.n_features_in_, self.n_features_in_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @property
    def _wants_probabilities(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    @property
    def _calibrated(self) -> bool:
        return isinstance(self.stages_[-1], Link)

    @property
    def _sign(self) -> int:
        """scikit-learn turns LIBSVM's signs round for two classes."""
        return -1 if len(self.classes_) == 2 else 1

    def _as_scikit_learn(self, weights: Matrix) -> Matrix:
        sparse = self.pairs_.vectors is not None and sp.issparse(self.pairs_.vectors.matrix)
        return sp.csr_matrix(self._sign * weights) if sparse else self._sign * weights

    def _values(self, X: Any) -> Matrix:
        return self._matrix(X, reset=False)

    def _matrix(self, X: Any, reset: bool) -> Matrix:
        if callable(self.kernel):
            X = dense(check_array(self.kernel(X, self.training_rows_), accept_sparse=True))
        if sp.issparse(X) and self.kernel == "precomputed":
            raise TypeError("Sparse precomputed kernels are not supported.")
        return _number_matrix(self, X, reset)

    def _kernel(self, X: Matrix) -> tuple[Kernel, Formula | None]:
        if callable(self.kernel) or self.kernel == "precomputed":
            if X.shape[0] != X.shape[1]:
                raise InputError(f"Precomputed matrix must be a square matrix. Input is a {X.shape} matrix.")
            return Stored(dense(X)), None
        gamma = 1.0 if self.kernel == "linear" else self._resolved_gamma(X)
        coef0 = float(self.coef0) if self.kernel in ("poly", "sigmoid") else 0.0
        formula = Formula(self.kernel, gamma, coef0, int(self.degree))
        return kernel_of(X, formula), formula

    def _resolved_gamma(self, X: Matrix) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        variance = _variance(X) if self.gamma == "scale" else 1.0
        scale = 1 / (X.shape[1] * variance) if variance > 0 else 1.0
        return math.sqrt(scale) if self.kernel == "exponential" else scale  # it multiplies a plain distance

    def _train(self, kernel: Kernel, codes: Array, costs: Array) -> Machines:
        limits = Limits(self.tol, thread_count(self.n_jobs), self.cache_size * 2**20, self.max_iter)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return train_pairs(kernel, codes, costs, len(self.classes_), limits)
        except OverflowError:
            raise InputError(_OVERFLOW) from None

    def _calibrate(
        self, kernel: Kernel, X: Matrix, formula: Formula | None, codes: Array, costs: Array, weights: Array
    ) -> tuple[Stage, Stage]:
        """A link fitted to scores from machines that had not seen the row."""
        votes = Votes(len(self.classes_), by_margin=True)
        fold_of = folds(X, codes, _CALIBRATION_FOLDS, seed_of(self.random_state))
        scores = np.zeros((len(codes), 1 if votes.classes == 2 else votes.classes))
        for fold in np.unique(fold_of):
            held = fold_of == fold
            pairs = _pair_sums(self._train(kernel, codes, np.where(held, 0, costs)), kernel, X, formula)
            scores[held] = score([_scorer(pairs), votes], X[held], thread_count(self.n_jobs))
        used = weights > 0
        return votes, Link.fit(scores[used], codes[used], weights[used], may_bend=False)


def _number_matrix(model: Any, X: Any, reset: bool) -> Matrix:
    """Finite float32 or float64 cells, dense or canonical CSR, checked as scikit-learn checks them."""
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.char in "fd"
    fits = plain and not hasattr(model, "feature_names_in_") and (reset or X.shape[1] == model.n_features_in_)
    if fits and np.isfinite(X).all():  # the full check would be most of a small job
        return X
    X = validate_data(model, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
    return canonical(X) if sp.issparse(X) else np.asarray(X)


def _pair_sums(machines: Machines, kernel: Kernel, X: Matrix, formula: Formula | None) -> PairSums:
    vectors = None if formula is None else Vectors(X[machines.support], *formula)
    pairs = PairSums(vectors, machines.support, machines.groups, machines.weights, machines.intercept)
    if isinstance(kernel, LinearKernel) and (centre := kernel.source.centre) is not None:
        return replace(pairs, intercept=pairs.intercept - centre @ pairs.directions())  # it was trained there
    return pairs


def _scorer(pairs: PairSums) -> Stage:
    linear = pairs.vectors is not None and pairs.vectors.kind == "linear"
    return Linear(pairs.directions(), pairs.intercept) if linear else pairs


def _variance(X: Matrix) -> float:
    """Of all cells, in float64."""
    if sp.issparse(X):
        cells = X.shape[0] * X.shape[1]
        return float(np.square(X.data).sum() / cells - (X.data.sum() / cells) ** 2)
    return float(X.var(dtype=np.float64))
