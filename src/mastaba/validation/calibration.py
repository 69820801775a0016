"""From scores to probabilities. Scores have a column per class, or one for the second of two classes."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mastaba.engine.arrays import Array, dense
from mastaba.engine.jit import compiled

NEVER = -1e9  # the logit of a class whose rows all weigh nothing
_ROWS_PER_PIECE = 150  # of the rarer outcome; with fewer, a bend in the link is noise
_MOST_PIECES = 5
_LEAST_SLOPE = 1e-3  # per standard deviation: above zero, so that the link keeps the scores' order
_MOST_CELLS = 400_000


def probabilities(logits: Array) -> Array:
    """A column per class."""
    if logits.shape[1] == 1:
        return expit(logits * (-1, 1))
    shares = np.exp(logits - logits.max(1, keepdims=True))
    return shares / shares.sum(1, keepdims=True)


@compiled
def log_loss(logits: Array, codes: Array, weights: Array, doubt: float) -> tuple[float, Array]:
    """The weighted sum, and its slope at each logit. A share `doubt` of each label goes to all classes."""
    width, loss, slopes = logits.shape[1], 0.0, np.empty(logits.shape)
    classes = max(width, 2)
    for row in range(len(logits)):
        top = logits[row, 0] if width > 1 else 0.0
        for at in range(width):
            top = max(top, logits[row, at])
        total = 0.0 if width > 1 else np.exp(-top)
        for at in range(width):
            slopes[row, at] = np.exp(logits[row, at] - top)
            total += slopes[row, at]
        loss += weights[row] * (np.log(total) + top)
        for at in range(width):
            truth = (1 - doubt) * (codes[row] == at + classes - width) + doubt / classes
            slopes[row, at] = weights[row] * (slopes[row, at] / total - truth)
            loss -= weights[row] * truth * logits[row, at]
    return loss, slopes


def class_logits(totals: Array) -> Array:
    """The logits that give every row the classes' shares of these total weights."""
    logits = np.log(totals / totals.sum(), np.full(len(totals), NEVER), where=totals > 0)
    return np.diff(logits) if len(totals) == 2 else logits


def winners(scores: Array) -> Array:
    """Each row's class."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)


def pieces(scores: Array, bends: Array) -> Array:
    """How far each score reaches into each piece of the line that `bends` cut. The last axis is the piece."""
    edges = np.concatenate([[-np.inf], bends, [np.inf]])
    return np.minimum(np.maximum(scores[..., None], edges[:-1]), edges[1:])


def fit_link(
    scores: Array, codes: Array, weights: Array, with_bias: bool = True, may_bend: bool = True
) -> tuple[Array, Array, Array]:
    """The bends, slopes and bias of the rising polygon that turns scores into the likeliest logits.

    One polygon serves every class. Without a bias, probabilities keep the order of the scores, and a
    single score of 0 stays at one half. Pass rows that the scores were not trained on.
    """
    step = -(-scores.size // _MOST_CELLS)
    scores, codes = scores[::step], dense(codes[::step], np.int64)
    weights = weights[::step] / weights[::step].sum()
    rows, width = scores.shape
    count = min(_MOST_PIECES, 1 + (rows - np.bincount(codes).max()) // _ROWS_PER_PIECE) if may_bend else 1
    telling = scores if width == 1 else np.sort(scores, axis=1)[:, -2:]
    bends = np.unique(np.quantile(telling, np.arange(1, count) / count))
    spread = scores.std() or 1.0
    origin = pieces(np.array(np.median(scores) if with_bias else 0.0), bends)
    design = (pieces(scores, bends) - origin).reshape(rows * width, -1) / spread
    # Half a row of doubt, as in Platt's method, keeps separable scores from an infinite slope.
    doubt = 0.5 / (rows + 1)
    pull = 0.1 / rows  # on the bias of a class that these rows lack

    def loss(parameters: Array) -> tuple[float, Array]:
        slopes, bias = parameters[:-width], parameters[-width:]
        value, excess = log_loss((design @ slopes).reshape(rows, width) + bias, codes, weights, doubt)
        gradient = np.concatenate([excess.ravel() @ design, excess.sum(0) + pull * bias])
        return value + pull * (bias @ bias) / 2, gradient

    bounds = [(_LEAST_SLOPE, None)] * len(origin) + [(None, None) if with_bias else (0, 0)] * width
    start = np.concatenate([np.full(len(origin), 2.0), np.zeros(width)])
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}).x
    slopes = best[:-width] / spread
    return bends, slopes, best[-width:] - origin @ slopes
