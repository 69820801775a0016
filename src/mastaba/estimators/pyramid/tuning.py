"""Tunes a kernel by gradient descent on the cross-validated log loss of small SVMs.

Each SVM gets one neighbourhood of the rows, so it sees them as densely as a cell will.
"""

from typing import NamedTuple

import numpy as np

from mastaba.columns.labels import signs
from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled
from mastaba.engine.points import Formula
from mastaba.engine.slopes import Slopes, loss_slopes
from mastaba.estimators.pyramid.bending import Bends
from mastaba.estimators.pyramid.recipe import Recipe
from mastaba.validation.calibration import log_loss

_FOLDS = 3
_USUAL_FACTOR, _FACTOR_PRIOR = 3.0, 0.2  # from scores to logits
_ROWS_FOR_MORE_STEPS, _MOST_MORE_STEPS = 20_000, 2.5
_GLOBAL_SHARE = 0.1  # of the steps: these draw rows from everywhere, since no metric is known yet
_SEARCHED_CELLS = 1e7
# The ridge, the softness and the overall scale: where each starts, its limits and its step, as factors.
_START, _LEAST, _MOST = np.log([[0.15, 0.03, 1.5], [0.003, 0.002, 1e-3], [20, 50, 1e3]])
_RATES, _SCALE_RATE, _MIX_RATE = np.array([0.4, 0.8, 0.2]), 0.42, 0.15
_MOMENTUM, _MEMORY = 0.5, 0.9
_CAUTION = 0.2  # a feature whose slopes are this small beside the typical ones moves at half speed
_PRIOR = 0.6  # how firmly the log scales are held to their start, in units of one row's loss
_BEND_RATE, _BEND_PRIOR = 0.35, 0.1
_MIX_FROM, _MOST_MIXED, _ROWS_PER_MIX_ENTRY = 0.3, 64, 12
_NEGLIGIBLE = {"exponential": 0.05, "manhattan": 0.02}  # of a scale; less where all scales are small
LEAST_RIDGE, _MOST_RIDGE = 1e-3, 1e6  # of one row; a lower ridge only stiffens the problem


class Tuned(NamedTuple):
    """A tuned kernel: `formula` on `(features * scales) @ mix`, where a scale of 0 drops its feature."""

    formula: Formula
    scales: Array
    mix: Array | None
    ridge: float  # for a row of the mean weight
    gamma: float  # the typical distance between two rows


class Sample(NamedTuple):
    """The rows to tune on, shuffled. Copies of a row share a `place`, and `hardness` draws the batches."""

    codes: Array
    weights: Array
    places: Array
    hardness: Array


def row_ridges(ridge: float, weights: Array) -> Array:
    return np.clip(ridge / weights, np.clip(ridge, 1 / _MOST_RIDGE, LEAST_RIDGE), _MOST_RIDGE)


def tune(
    kind: str,
    features: Array,
    start: Array,
    bends: Bends | None,
    sample: Sample,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Tuned:
    """`start` is a guess at each feature's scale. `bends` are tuned too, in place."""
    search = _Search(kind, features, start if recipe.learn_metric else np.ones(len(start)), recipe)
    steps = round(recipe.steps * np.clip((len(features) / _ROWS_FOR_MORE_STEPS) ** 0.4, 1, _MOST_MORE_STEPS))
    draws = np.cumsum(sample.hardness)
    for done in np.arange(steps) / steps:
        kernel, full = search.kernel(), search.mix is not None and done >= _MIX_FROM
        rows = _batch(features, kernel, draws if done >= _GLOBAL_SHARE else None, recipe.batch, rng)
        batch, rate = features[rows], min(1, 2 * (1 - done))
        if bends:
            bends.bend(batch, places := bends.places(batch))
        slopes = _slopes(batch, kernel, sample, rows, full, rng)
        if not np.isfinite(slopes.metric.sum() + slopes.ridge + slopes.softness):
            continue
        search.move(slopes, rate)
        if bends:
            by_log_slope = bends.by_log_slope(places, slopes.cells * kernel.scales)
            by_log_slope += _BEND_PRIOR * (bends.log_slopes - bends.start)
            bends.log_slopes -= _BEND_RATE * rate * search.step("bends", by_log_slope)
    return _pruned(search.kernel())


class _Search:
    """Adam, by Kingma and Ba, on the logarithms of the settings and on the mix."""

    def __init__(self, kind: str, features: Array, start: Array, recipe: Recipe) -> None:
        rows, width = features.shape
        self.kind, self.recipe = kind, recipe
        half = min(rows // 2, 400)
        self.differences = features[:half] - features[half : 2 * half]
        self.start = np.log(start / self._typical_distance(start, None))
        self.log_scales, self.settings = self.start.copy(), _START.copy()
        may_mix = kind == "exponential" and 1 < width <= _MOST_MIXED and recipe.learn_metric
        self.mix = np.eye(width) if may_mix and rows >= _ROWS_PER_MIX_ENTRY * width**2 else None
        self.moments: dict[str, tuple[Array, Array, int]] = {}

    def kernel(self) -> Tuned:
        ridge, softness, overall = np.exp(self.settings)
        scales = np.exp(self.log_scales) * overall
        typical = self._typical_distance(scales, self.mix)
        gamma = self.recipe.gamma or typical
        formula = Formula(self.kind, 1.0, float(softness) if self.kind == "exponential" else 0.0)
        ridge = 0.5 / self.recipe.C if self.recipe.C else ridge
        return Tuned(formula, scales * (gamma / typical), self.mix, float(ridge), float(gamma))

    def move(self, slopes: Slopes, rate: float) -> None:
        by_scale, by_ridge, by_softness, _ = slopes
        if by_scale.ndim == 2 and self.mix is not None:
            mean, square = self._moments("mix", by_scale)
            change = _MIX_RATE * rate * mean / (np.sqrt(square.sum() / len(mean)) + 1e-30)
            by_scale = np.einsum("ij,ji->i", self.mix @ by_scale, np.linalg.inv(self.mix))
            self.mix = self.mix @ (np.eye(len(change)) - change / max(1, 2 * np.linalg.norm(change, 2)))
        mean, square = self._moments("settings", np.array([by_ridge, by_softness, by_scale.sum()]))
        self.settings = np.clip(
            self.settings - _RATES * rate * mean / (np.sqrt(square) + 1e-30), _LEAST, _MOST
        )
        if self.recipe.learn_metric:
            drift = self.log_scales - self.start
            by_scale = by_scale + _PRIOR * (drift - drift.mean())
            self.log_scales -= _SCALE_RATE * rate * self.step("scales", by_scale)

    def step(self, name: str, slope: Array) -> Array:
        """Up to about 1 for each of many like settings, by how steady its slope has been."""
        mean, square = self._moments(name, slope)
        return mean / (np.sqrt(square) + _CAUTION * np.sqrt(square.mean()) + 1e-30)

    def _moments(self, name: str, slope: Array) -> tuple[Array, Array]:
        """The running mean of a slope, and of its square."""
        mean, square, count = self.moments.get(name, (0 * slope, 0 * slope, 0))
        mean, square = mean + (1 - _MOMENTUM) * (slope - mean), square + (1 - _MEMORY) * (slope**2 - square)
        self.moments[name] = mean, square, count + 1
        return mean / (1 - _MOMENTUM ** (count + 1)), square / (1 - _MEMORY ** (count + 1))

    def _typical_distance(self, scales: Array, mix: Array | None) -> float:
        if self.kind == "manhattan":
            return float((np.abs(self.differences) @ scales).mean()) or 1.0
        apart = self.differences * scales if mix is None else self.differences * scales @ mix
        return float(np.sqrt((apart**2).sum(1).mean())) or 1.0


def _batch(features: Array, kernel: Tuned, draws: Array | None, size: int, rng: np.random.Generator) -> Array:
    """The rows nearest to one that is drawn by its hardness. With no `draws`, any rows."""
    rows = len(features)
    if rows <= size or draws is None:
        return rng.choice(rows, min(rows, size), replace=False)
    centre = features[np.searchsorted(draws, rng.random() * draws[-1])]
    searched = features[: max(10 * size, int(_SEARCHED_CELLS / features.shape[1]))]
    distances = _distances(
        searched, centre, kernel.scales.astype(np.float32), kernel.formula.kind == "manhattan"
    )
    return np.sort(np.argpartition(distances, size)[:size])


def _slopes(
    features: Array, kernel: Tuned, sample: Sample, rows: Array, full: bool, rng: np.random.Generator
) -> Slopes:
    features = features * kernel.scales
    features = features if kernel.mix is None else features @ kernel.mix
    groups, copies = np.unique(sample.places[rows], return_inverse=True)
    held = rng.permutation(len(groups))[copies] % _FOLDS == np.arange(_FOLDS)[:, None]
    present, codes = np.unique(sample.codes[rows], return_inverse=True)
    weights, targets = sample.weights[rows], signs(codes, max(2, len(present))).T.copy()

    def loss_slope(scores: Array) -> Array:
        return _log_loss_slope(scores.T, codes, weights / weights.mean()).T

    ridges = row_ridges(kernel.ridge, weights)
    return loss_slopes(features, targets, ridges, held, kernel.formula, loss_slope, full)


def _log_loss_slope(scores: Array, codes: Array, weights: Array) -> Array:
    """At each score, once all are multiplied by the factor that suits them best."""
    scores, factor = dense(scores), _USUAL_FACTOR
    for _ in range(4):  # Newton's method, with the bend from a second slope close by
        slope, further = (
            np.vdot(log_loss(scores * at, codes, weights, 0.0)[1], scores) for at in (factor, factor + 0.01)
        )
        step = (slope + _FACTOR_PRIOR * (factor - _USUAL_FACTOR)) / ((further - slope) / 0.01 + _FACTOR_PRIOR)
        factor = min(max(factor - step, factor / 1.5), factor * 1.5)
    return factor * log_loss(scores * factor, codes, weights, 0.0)[1]


def _pruned(kernel: Tuned) -> Tuned:
    """Without the features that hardly move any distance."""
    reach = kernel.scales * (1 if kernel.mix is None else np.linalg.norm(kernel.mix, axis=1))
    kept = reach >= _NEGLIGIBLE[kernel.formula.kind] * min(1, 2 * reach.max())
    mix = None if kernel.mix is None else np.linalg.qr(kernel.mix[kept].T).R.T
    return kernel._replace(scales=kernel.scales * kept, mix=mix)


@compiled
def _distances(features: Array, centre: Array, scales: Array, manhattan: bool) -> Array:
    """In rising order of the true distance, leaving any mix aside."""
    distances = np.empty(len(features), np.float32)
    for row in range(len(features)):
        total = np.float32(0)
        for k in range(len(centre)):
            difference = abs(features[row, k] - centre[k]) * scales[k]
            total += difference if manhattan else difference * difference
        distances[row] = total
    return distances
