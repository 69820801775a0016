"""The columns as a kernel sees them: each on a scale that its unit and its outliers do not change."""

from collections.abc import Sequence

import numpy as np

from mastaba.columns.cells import CATEGORY, Column
from mastaba.engine.arrays import Array, Matrix
from mastaba.stages.cells import KERNELS
from mastaba.stages.curves import Curve, Curves
from mastaba.stages.standard import each_column

MOST_FEATURES = 1000  # past this, the kernel gets the columns that the polygons lean on most
_ROWS = 10_000
_KNOTS = (1 - np.cos(np.linspace(0, np.pi, 56))) / 2  # as ranks; closer in the tails
_MOST_ONE_HOT, _LEAST_COUNT = 20, 3
_VARIED = 10  # values; with more, a category's polygon says which of them are alike
_FARTHEST_Z = 4.0
_UNLIKE = 0.95  # a z-score and a rank that correlate less are both offered to the metric
_MOST_TO_DOUBLE = 100  # columns
_STEP = 1.4  # between two values of a flag or a category: the distance between two z-scores


def encodings(
    columns: Sequence[Column], values: Matrix, polygons: Curves, relevance: Array
) -> dict[str, Curves]:
    """Each kernel's features, from shuffled rows. A category of many values also gets its polygon."""
    chosen = np.sort(np.argsort(-relevance, kind="stable")[:MOST_FEATURES])
    heights, pairs = {curve.column: curve.heights for curve in polygons}, []
    for index, cells in zip(chosen.tolist(), each_column(values[:_ROWS][:, chosen]), strict=True):
        if columns[index].kind == CATEGORY:
            pairs += _category(index, cells, len(columns[index].levels), heights.get(index))
        else:
            pairs += _number(index, cells, may_double=len(chosen) <= _MOST_TO_DOUBLE)
    pairs.sort(key=lambda pair: -relevance[pair[0].column])
    fitting = np.searchsorted(np.cumsum([pair[0].heights.shape[1] for pair in pairs]), MOST_FEATURES, "right")
    pairs = sorted(pairs[:fitting], key=lambda pair: pair[0].column)
    return {kind: Curves.side_by_side([pair[side] for pair in pairs]) for side, kind in enumerate(KERNELS)}


def scaled(curves: Curves, scales: Array) -> Curves:
    """Each output times its scale. Those whose scale is 0 are left out."""
    parts = [(curve, scales[curve.first : curve.first + curve.heights.shape[1]]) for curve in curves]
    return Curves.side_by_side(
        [curve._replace(heights=(curve.heights * own)[:, own > 0]) for curve, own in parts if own.any()]
    )


def _category(index: int, cells: Array, levels: int, polygon: Array | None) -> list[tuple[Curve, Curve]]:
    """One flag per common value. The last two rows of heights are for other values and for a gap."""
    knots = max(levels, 1) + 1
    counts = np.bincount(np.nan_to_num(cells, nan=knots).astype(int), minlength=knots + 1)
    least = min(_LEAST_COUNT, 1 + len(cells) // 100)
    common = np.argsort(-counts, kind="stable")[:_MOST_ONE_HOT]
    common = common[(counts[common] >= least) & (counts[common] < len(cells)) & (common != knots - 1)]
    flags = (np.arange(knots + 1)[:, None] == common).astype(float)
    if np.count_nonzero(counts) == len(common) == 2:
        flags = (flags[:, :1] - flags[:, 1:]) / 2
        both = [flags * _STEP, flags * _STEP]
    else:
        both = [flags * _STEP / 2**0.5, flags * _STEP / 2]
    if polygon is not None and levels > _VARIED:
        spread, directions = np.linalg.eigh((polygon.T * counts) @ polygon / len(cells))
        telling = polygon @ directions[:, -3:] / np.sqrt(spread[-1] or 1)
        both = [np.hstack([heights, telling]) for heights in both]
    smooth, sharp = (Curve(index, np.arange(float(knots)), heights) for heights in both)
    return [(smooth, sharp)] if smooth.heights.size else []


def _number(index: int, cells: Array, may_double: bool) -> list[tuple[Curve, Curve]]:
    known = np.sort(cells[~np.isnan(cells)])
    if not len(known):
        return []
    knots = np.unique(known[np.round(_KNOTS * (len(known) - 1)).astype(int)])
    if len(knots) == 1:
        knots, smooth = np.array([knots[0], knots[0] + max(1, abs(knots[0]))]), np.empty((3, 0))
        sharp = smooth
    else:
        knots, smooth, sharp = _shapes(known, knots, may_double)
    if len(known) < len(cells):
        gap = np.eye(len(knots) + 1, 1, -len(knots)) * _STEP
        smooth, sharp = np.hstack([smooth, gap]), np.hstack([sharp, gap])
    return [(Curve(index, knots, smooth), Curve(index, knots, sharp))] if smooth.size else []


def _shapes(known: Array, knots: Array, may_double: bool) -> tuple[Array, Array, Array]:
    """The knots, and the heights for each kernel: z-scores, ranks, or their mean. A gap sits at the mean."""
    low, span = knots[0], knots[-1] - knots[0]
    shares = (known - low) / span  # safe to square, whatever the unit
    limits = shares.mean() + _FARTHEST_Z * shares.std() * np.array([-1, 1])
    knots = np.union1d(knots, low + span * limits[(limits > 0) & (limits < 1)])
    below, upto = np.searchsorted(known, knots, "left"), np.searchsorted(known, knots, "right")
    ranks = (below + upto) / (2 * len(known))
    masses = np.diff(np.r_[0, (upto[:-1] + below[1:]) / 2, len(known)]) / len(known)

    def unit(heights: Array) -> Array:
        centred = heights - masses @ heights
        return centred / (np.sqrt(masses @ centred**2) or 1)

    z, rank = unit(np.clip((knots - low) / span, *limits)), unit(ranks)
    mean = unit(z + rank)
    if masses.max() > 0.5:  # a rare value is a flag, not an outlier
        damping = min(1, _STEP * np.sqrt(masses.max() * (1 - masses.max())) * (1 if len(knots) <= 3 else 1.4))
        z, rank, mean = z * damping, rank * damping, mean * damping
    alike = masses @ (z * rank) >= _UNLIKE * (masses @ z**2)
    smooth = [z] if alike else [z / 2**0.5, rank / 2**0.5] if may_double else [mean]
    return knots, np.vstack([np.transpose(smooth), np.zeros(len(smooth))]), np.append(mean, 0)[:, None]
