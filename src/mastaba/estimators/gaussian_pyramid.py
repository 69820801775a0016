"""The Gaussian pyramid SVM: smooth the training table down to a quarter, then fit a linear SVM to that."""

from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from mastaba.columns.labels import signs
from mastaba.engine.arrays import Array, Matrix
from mastaba.engine.primal import solve_linear
from mastaba.engine.threads import single_threaded_blas, spans, thread_count, thread_map
from mastaba.errors import InputError
from mastaba.estimators.base import Rows, TableClassifier, seed_of
from mastaba.estimators.class_gaussians import ClassGaussians
from mastaba.estimators.correlation import chain, pearson
from mastaba.estimators.reduction import MOST_LEVELS, Source, by_class, make_mask, reduce_groups, unfold
from mastaba.stages.base import Finish, Flow, require, require_array, require_indices
from mastaba.stages.curves import Encode
from mastaba.stages.linear import Linear
from mastaba.stages.link import Link
from mastaba.stages.standard import feature_names, folded_scores, standard_encoding
from mastaba.validation.calibration import probabilities
from mastaba.validation.splits import positions

AUTO_SIZES = (3, 5, 7, 9)
MOST_FEATURES = 10_000  # their correlation matrix takes 400 MB
_SAMPLE_CELLS = 1 << 22  # scales, correlations and Gaussians come from a sample of this size
_LEAST_SAMPLE_ROWS, _LEAST_CLASS_ROWS = 2048, 20
_FOLDS = 5
_CROSS_VALIDATED_CELLS = 1 << 20  # a larger table can spare some rows, and is fitted once
_SPARE_SHARE, _MOST_SPARE_ROWS = 0.1, 20_000
_SCORED_CELLS = 1 << 17  # at a time
_MOST_GROWTH = 4  # oversampling stops at this many times the rows, and weights make up the rest
_FOLDING_CELLS = 20_000  # fewer are encoded sooner than the weights are folded
_TOLERANCE = 1e-4  # of the solver's objective


class _Trial(NamedTuple):
    """One mask, judged on rows that it was not trained on."""

    loss: float
    mask: Array
    link: Link
    linear: Linear
    reduced: Rows


class GaussianPyramidSVC(TableClassifier):
    """Blends neighbouring rows of a class, and neighbouring columns, then fits a linear SVM.

    Parameters
    ----------
    size : the mask's side, an odd number, or "auto" for the best of 3, 5, 7 and 9 on held-out rows.
    levels : how many times to halve the rows and columns.
    mask : "random", as in the paper, or "binomial", the classical Gaussian one.
    order : "correlation" puts correlated columns side by side with the same sign; "given" leaves them.
    impute : fills gaps with the column's "mean", "median" or "mode".
    oversample : repeats random training rows until the classes are equally large.
    C : the cost of a margin error. It is small, since new rows scatter more than the blended ones do.
    random_state : seeds the mask, the oversampling and the order of the rows.
    n_jobs : threads. None is every core.

    Attributes
    ----------
    correlation_ : Pearson's matrix of the encoded features, as a DataFrame.
    order_, signs_ : the features as the mask meets them, and which of those are flipped.
    mask_, size_ : the mask and its side.
    gaussians_before_, gaussians_after_ : each class's Gaussian, either side of REDUCE.
    feature_importances_ : a share per column.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "size": [Integral, StrOptions({"auto"})],
        "levels": [Interval(Integral, 1, MOST_LEVELS, closed="both")],
        "mask": [StrOptions({"random", "binomial"})],
        "order": [StrOptions({"correlation", "given"})],
        "impute": [StrOptions({"mean", "median", "mode"})],
        "oversample": ["boolean"],
        "C": [Interval(Real, 0, None, closed="neither")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }
    pearson_: Array
    order_: Array
    signs_: Array
    mask_: Array
    gaussians_before_: ClassGaussians
    gaussians_after_: ClassGaussians

    def __init__(
        self,
        size: int | str = 3,
        *,
        levels: int = 1,
        mask: str = "random",
        order: str = "correlation",
        impute: str = "mean",
        oversample: bool = True,
        C: float = 0.1,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.size = size
        self.levels = levels
        self.mask = mask
        self.order = order
        self.impute = impute
        self.oversample = oversample
        self.C = C
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._read(X, y, None)
        seed, threads = seed_of(self.random_state), thread_count(self.n_jobs)
        sizes = AUTO_SIZES if isinstance(self.size, str) else [self.size]
        masks = [make_mask(self.mask, size, seed) for size in sizes]
        with single_threaded_blas():
            places = positions(rows.values, rows.codes, seed)
            shuffled = np.argsort(places)  # by what rows hold, so the file's order cannot matter
            classes = [shuffled[own] for own in by_class(rows.codes[shuffled])]
            sampled = _sample(classes, rows.values.shape[1])
            encode = self._encoding(rows.values[sampled])

            def read(some: Array) -> Array:  # a few rows at a time, so that the table is never copied whole
                return encode.curves.evaluate(rows.values[some])

            features = read(sampled)
            self.pearson_ = pearson(features, threads)
            given = Source.of(features)[1:]
            self.order_, self.signs_ = chain(self.pearson_) if self.order == "correlation" else given
            training = _Training(
                self, Source(read, self.order_, self.signs_), rows.codes, places, classes, seed
            )
            best = min(map(training.trial, masks), key=lambda trial: trial.loss)
            after = best.reduced.take(_sample(by_class(best.reduced.codes), features.shape[1]))
            self.gaussians_before_, self.gaussians_after_ = thread_map(
                lambda side: ClassGaussians.fit(*side), [(features, rows.codes[sampled]), after[:2]], threads
            )
        self.mask_, self.stages_ = best.mask, (encode, best.linear, best.link)
        return self

    @property
    def size_(self) -> int:
        self._require_fitted()
        return len(self.mask_)

    @property
    def correlation_(self) -> pd.DataFrame:
        names = feature_names(self._parts()[0], self.plan_, self.plan_.names)
        return pd.DataFrame(self.pearson_, names, names, copy=True)

    @property
    def feature_importances_(self) -> Array:
        """The size of each column's weights, as a share. A number's weight is per standard deviation."""
        encode, linear = self._parts()
        sources = encode.curves.sources()
        sizes = np.sqrt(np.bincount(sources, (linear.weights**2).mean(1)) / np.bincount(sources))
        return sizes / (sizes.sum() or 1.0)

    def check(self) -> None:
        super().check()
        width = self._parts()[0].curves.width
        require(self.pearson_.shape == (width, width), "the correlations and the features differ")
        require_indices("the column order", self.order_, width, width)
        require_array("the mask", self.mask_, np.float64, None, None)
        for gaussians in (self.gaussians_before_, self.gaussians_after_):
            gaussians.check(len(self.classes_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # two columns become one
        return tags

    def _scored(self, values: Matrix, finish: Finish) -> Array:
        encode, linear = self._parts()
        worthwhile = values.shape[0] * values.shape[1] > _FOLDING_CELLS
        scores = folded_scores(encode, linear, values) if worthwhile else None
        if scores is None:
            return super()._scored(values, finish)
        return finish(self.stages_[-1].apply(Flow(values, values, scores), 1).scores)

    def _parts(self) -> tuple[Encode, Linear]:
        self._require_fitted()
        encode, linear, _ = self.stages_
        assert isinstance(encode, Encode)
        assert isinstance(linear, Linear)
        return encode, linear

    def _encoding(self, values: Matrix) -> Encode:
        encode = standard_encoding(self.plan_, values, self.impute)
        if encode.curves.width > MOST_FEATURES:
            raise InputError(
                f"The table encodes to {encode.curves.width:,} features, and GaussianPyramidSVC's limit is "
                f"{MOST_FEATURES:,}. Drop some columns, or use PolygonSVC."
            )
        return encode


class _Training:
    """The steps from oversampling to calibration, which each mask goes through."""

    def __init__(
        self,
        model: GaussianPyramidSVC,
        source: Source,
        codes: Array,
        places: Array,
        classes: list[Array],
        seed: int,
    ) -> None:
        self.model, self.source, self.codes, self.classes, self.seed = model, source, codes, classes, seed
        self.threads = thread_count(model.n_jobs)
        if len(places) * len(source.order) <= _CROSS_VALIDATED_CELLS:
            self.held_out = [(places * _FOLDS).astype(int) == fold for fold in range(_FOLDS)]
        else:
            self.held_out = [places < min(_SPARE_SHARE, _MOST_SPARE_ROWS / len(places))]

    def trial(self, mask: Array) -> _Trial:
        scores, codes = [], []
        for held in filter(np.any, self.held_out):
            linear, reduced = self._fit(mask, held)
            rows = np.concatenate([own[held[own]] for own in self.classes])
            for part in spans(len(rows), len(rows) * len(self.source.order) // _SCORED_CELLS):
                scores.append(self.source.read(rows[part]) @ linear.weights + linear.intercept)
            codes.append(self.codes[rows])
        if len(self.held_out) > 1:
            linear, reduced = self._fit(mask, np.zeros_like(held))
        scored = np.concatenate(scores), np.concatenate(codes)
        link = Link.fit(*scored, np.ones(len(scored[1])))
        chances = probabilities(link.apply(Flow(None, None, scored[0]), 1).scores)
        loss = -np.log(chances[np.arange(len(chances)), scored[1]] + 1e-12).mean()
        return _Trial(loss, mask, link, linear, reduced)

    def _fit(self, mask: Array, held: Array) -> tuple[Linear, Rows]:
        model = self.model
        groups = [own if held[own].all() else own[~held[own]] for own in self.classes]  # no class is emptied
        weights = np.ones(len(groups))
        if model.oversample:
            groups, weights = _oversampled(groups, self.seed)
        matrix, codes = reduce_groups(self.source, groups, mask, model.levels, self.threads)
        targets, costs = signs(codes, len(groups)), model.C * weights[codes]
        solution = solve_linear(matrix, targets, costs, self.threads, tolerance=_TOLERANCE)
        linear = Linear(unfold(solution[:-1], self.source, mask, model.levels), solution[-1].copy())
        return linear, Rows(matrix, codes, costs)


def _sample(classes: list[Array], width: int) -> Array:
    """A bounded number of rows: the first of each class, in proportion."""
    share = max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // width) / sum(map(len, classes))
    return np.concatenate([own[: max(_LEAST_CLASS_ROWS, round(share * len(own)))] for own in classes])


def _oversampled(groups: list[Array], seed: int) -> tuple[list[Array], Array]:
    """Each group topped up with random rows of its own, and the weight that evens out what is left."""
    random, sizes = np.random.default_rng(seed), np.array([len(rows) for rows in groups])
    targets = np.maximum(sizes, min(sizes.max(), _MOST_GROWTH * sizes.sum() // len(sizes)))
    grown = [
        random.permutation(np.append(rows, random.choice(rows, target - len(rows))))
        for rows, target in zip(groups, targets, strict=True)
    ]
    return grown, sizes.max() / targets
