"""What held-out rows say about some models' scores: how to blend them, and whether they beat chance."""

import numpy as np
from scipy.optimize import minimize

from mastaba.engine.arrays import Array, dense
from mastaba.validation.calibration import log_loss

_USUAL_FACTOR = 1.0  # for scores that aim at ±1. Each factor is held to it as firmly as by one row
_MOST_CELLS = 200_000
# Of the factors, and of the loss. A model with less of either is not worth its time at prediction.
_LEAST_SHARE, _LEAST_GAIN = 0.06, 0.002
_FEWEST_JUDGES = 15  # rows outside the largest class; fewer cannot show that a model is useless
_CHANCE = 2.0  # in standard errors


def blend(scores: list[Array], codes: Array, weights: Array) -> Array:
    """A factor per model, 0 or more, that makes the sum of their scores the likeliest logits."""
    if len(scores) == 1 or not len(codes):
        return np.full(len(scores), _USUAL_FACTOR)
    rows, width = min(len(codes), _MOST_CELLS // scores[0].shape[1]), scores[0].shape[1]
    design = np.column_stack([*(part[:rows].ravel() for part in scores), np.ones(rows * width)])
    codes, weights = dense(codes[:rows], np.int64), weights[:rows] / weights[:rows].mean()
    usual = np.append(np.full(len(scores), _USUAL_FACTOR), 0)  # the last factor is a bias

    def loss(factors: Array) -> tuple[float, Array]:
        value, excess = log_loss((design @ factors).reshape(rows, width), codes, weights, 0.0)
        drift = factors - usual
        return (value + drift @ drift / 2) / rows, (excess.ravel() @ design + drift) / rows

    def best(allowed: Array) -> tuple[Array, float]:
        bounds = [(1e-6, None) if on else (0, 0) for on in allowed] + [(None, None)]
        start = usual * np.append(allowed, 0)
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
        return found.x[:-1], found.fun

    kept = np.ones(len(scores), bool)
    factors, lowest = best(kept)
    while kept.sum() > 1:
        weakest = np.where(kept, factors, np.inf).argmin()
        kept[weakest] = False
        fewer, without = best(kept)
        if factors[weakest] >= _LEAST_SHARE * factors.sum() and without > (1 + _LEAST_GAIN) * lowest:
            break
        factors = fewer
    return factors


def beats_chance(scores: Array, codes: Array, weights: Array) -> bool:
    """Whether the scores go with the labels more than a shuffle's would."""
    if len(codes) - np.bincount(codes, minlength=1).max() < _FEWEST_JUDGES:
        return True
    truth = codes[:, None] == np.arange(max(2, scores.shape[1]))[-scores.shape[1] :]
    centred = [part - weights @ part / weights.sum() for part in (scores, truth)]
    pulls = weights[:, None] * centred[1]
    shuffled_variance = np.vdot(pulls.T @ pulls, centred[0].T @ centred[0]) / len(scores)
    return bool(np.vdot(pulls, centred[0]) > _CHANCE * np.sqrt(shuffled_variance))
