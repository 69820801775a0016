"""The textbook encoding: z-scores, filled gaps and one-hot text."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from mastaba.columns.cells import CATEGORY
from mastaba.columns.plan import ColumnPlan
from mastaba.engine.arrays import Array, Matrix, dense
from mastaba.engine.jit import compiled
from mastaba.engine.lookup import FARTHEST
from mastaba.stages.curves import Curve, Curves, Encode
from mastaba.stages.linear import Linear

MOST_ONE_HOT = 200  # rarer values of a column share one output
_BLOCK_CELLS = 1 << 22
_FAR_SCORE = 100


def each_column(values: Matrix) -> Iterator[Array]:
    """The columns one by one, dense and contiguous, in bounded memory."""
    source = values.tocsc() if sp.issparse(values) else values
    step = max(8, _BLOCK_CELLS // values.shape[0])
    for start in range(0, values.shape[1], step):
        yield from dense(source[:, start : start + step].T)


def standard_encoding(
    plan: ColumnPlan, values: Matrix, impute: str | None = "mean", scale: bool = True
) -> Encode:
    """`impute` is "mean", "median", "mode", or None to leave a number's gaps as NaN.

    A gap in a category counts as the commonest value under "mode", and as no value otherwise.
    """
    curves = []
    for index, (column, cells) in enumerate(zip(plan.columns, each_column(values), strict=True)):
        if column.kind == CATEGORY:
            curves.append(_one_hot(index, len(column.levels), impute == "mode"))
        else:
            curves.append(_straight(index, cells[~np.isnan(cells)], impute, scale))
    return Encode(Curves.side_by_side(curves))


def feature_names(encoding: Encode, plan: ColumnPlan, names: Sequence[str]) -> list[str]:
    """Of a standard encoding: a column's own name, or one per value of a category."""
    features = []
    for curve in encoding.curves:
        column, name, outputs = plan.columns[curve.column], names[curve.column], curve.heights.shape[1]
        levels = [*column.levels[: outputs - (outputs != len(column.levels))], "(other)"][:outputs]
        features += [f"{name}={level}" for level in levels] if column.kind == CATEGORY else [name]
    return features


def folded_scores(encoding: Encode, linear: Linear, values: Matrix) -> Array | None:
    """A linear model's scores by one product with the values themselves, which keeps sparse ones sparse.

    None if there is text, a gap, a far-out value, or an offset that would drown its column.
    """
    if encoding.curves.lines is None:
        return None
    left, run, below, rise, _ = encoding.curves.lines
    if np.abs(left / run).max() > FARTHEST:
        return None
    with np.errstate(all="ignore"):
        scores = values @ (linear.weights * (rise / run)[:, None])
    scores += linear.intercept + (below - left / run * rise) @ linear.weights
    return scores if np.abs(scores).max() < _FAR_SCORE else None


def _one_hot(index: int, levels: int, gap_is_commonest: bool) -> Curve:
    shown = min(levels, MOST_ONE_HOT)
    heights = np.eye(max(shown, 1) + 2, max(shown + (levels > shown), 1))
    heights[-1] = heights[0] if gap_is_commonest else 0
    return Curve(index, np.arange(len(heights) - 1.0), heights)


def _straight(index: int, known: Array, impute: str | None, scale: bool) -> Curve:
    known = known if len(known) else np.zeros(1)
    mean, deviation, varies = _summary(known)
    spread = max(deviation, abs(mean) * 1e-15, 1e-300) if varies else max(abs(mean), 1.0)
    if impute == "mode":
        distinct, counts = np.unique(known, return_counts=True)
        fill = distinct[counts.argmax()]
    else:
        fill = np.median(known) if impute == "median" else mean if impute else np.nan
    points = np.array([mean, mean + spread, fill])
    if not scale:  # between 0 and a power of two, every value comes out exactly as it went in
        points[:2] = 0, 2.0 ** math.frexp(abs(mean) + spread)[1]
    heights = (points - mean) / spread * varies if scale else points
    return Curve(index, points[:2], heights[:, None], extends=True)


@compiled
def _summary(known: Array) -> tuple[float, float, bool]:
    """Mean, standard deviation, and whether it varies. NumPy's four calls outlast a short column."""
    total, squares, varies = 0.0, 0.0, False
    for row in range(len(known)):
        total += known[row]
        varies |= known[row] != known[0]
    mean = total / len(known) if varies else known[0]
    for row in range(len(known)):
        squares += (known[row] - mean) ** 2
    return mean, np.sqrt(squares / len(known)), varies
