"""What PFW counts as it reads rows. Tallies of different rows add up, so fits can be split and merged.

Moments are an array (classes, 5, columns): weight, mean, summed squared deviations, least, greatest.
Evidence is an array (classes, 2, slopes + 1), by true class and by whether the first class won: the
derivative of the held-out log loss at each slope of the link, then the weight that was scored.
"""

from functools import reduce

import numpy as np
import scipy.sparse as sp

from mastaba.engine.arrays import Array, Matrix, stored
from mastaba.engine.jit import compiled, compiled_strictly, inner
from mastaba.engine.threads import checkpoint, spans, thread_map
from mastaba.stages.link import Link
from mastaba.stages.profiles import BLOCK_CELLS, EMPTY_SCORE, Profiles, block_of
from mastaba.validation.splits import row_hashes

WEIGHT, MEAN, SQUARES, LOW, HIGH = range(5)
_OFFSETS, _ORIGIN = MEAN, 5  # while rows are being added, these two stand for the mean
_NO_SUMS = np.array([0, 0, 0, np.inf, -np.inf, np.nan])[:, None]
SLOPES = 2.0 ** np.arange(-4, 12)  # each twice the last, so that one exp serves them all
_MOST_HELD_ROWS, _FEWEST_HELD_ROWS = 8192, 1024  # plenty for two slopes; a wide table gets fewer
_HELD_CELLS = 1 << 19  # and no more than this is copied at a time
_TILE_ROWS = 96  # their odds stay in the cache, even with hundreds of classes
_MOST_PARTS = 32  # fixed, so that the result does not depend on the number of threads
_PART_ROWS_PER_GROUP = 100  # keeps the parts' moments far smaller than the table
# Before any evidence, a lead of 0.1 in degree is right two times in three. This counts as one row.
_PRIOR = 0.1 * (1 / (1 + np.exp(-0.1 * SLOPES)) - 2 / 3)
_PRIOR_SHARE = 0.02  # and never as more than this share of the weight


def no_moments(groups: int, columns: int) -> Array:
    moments = np.zeros((groups, 5, columns))
    moments[:, LOW], moments[:, HIGH] = np.inf, -np.inf
    return moments


def no_evidence(classes: int) -> Array:
    return np.zeros((classes, 2, len(SLOPES) + 1))


def tally(
    values: Matrix, codes: Array, weights: Array, earlier: Array, printed: bool, threads: int
) -> tuple[Array, Array]:
    """The `earlier` moments with these rows added, and the evidence of these rows, in one pass.

    A sample is counted apart, in two folds, so that each fold is scored by profiles that lack it.
    """
    classes, rows = len(earlier), len(codes)
    step = max(16, _HELD_CELLS // values.shape[1])
    most = min(max(step, _FEWEST_HELD_ROWS), _MOST_HELD_ROWS)
    step = most if sp.issparse(values) else step
    held = np.arange(rows) if rows <= most else np.random.default_rng(0).choice(rows, most, replace=False)
    batches = [held[start : start + step] for start in range(0, len(held), step)]
    folds = [(row_hashes(values[batch], 0) >> np.uint64(63)).view(np.int64) for batch in batches]
    groups = codes + 2 * classes
    groups[held] = codes[held] + np.concatenate(folds) * classes
    first, second, rest = _moments(values, groups, weights, 3 * classes, threads).reshape(3, *earlier.shape)
    rest = pooled(earlier, rest)
    others = pooled(rest, second), pooled(rest, first)
    evidence = no_evidence(classes)
    for fold, moments in enumerate(others):
        profiles = profiles_of(moments, printed)
        for batch, fold_of in zip(batches, folds, strict=True):
            own = batch[fold_of == fold]
            _weigh(profiles.ranks(values[own], threads), codes[own], weights[own], evidence)
    moments = pooled(others[0], first)
    return moments, evidence * moments[:, WEIGHT].max()  # a stream's first profiles say little of its last


def profiles_of(moments: Array, printed: bool) -> Profiles:
    means, deviations, lows, highs = _statistics(moments)
    return Profiles(means, deviations, lows, highs, printed)


def link_of(moments: Array, evidence: Array) -> Link:
    """The likeliest slope from degrees to logits. Of two classes, each gets its own for when it leads."""
    totals, scored = moments[:, WEIGHT].max(1), evidence[:, :, -1].sum(1)
    shares = np.zeros(len(totals))
    if np.count_nonzero(scored) > 1:  # the rows of one class would only ever vouch for that class
        np.divide(totals, scored, shares, where=scored > 0)
    second, first = (shares @ evidence.reshape(len(shares), -1)).reshape(2, -1)[:, :-1]
    prior = _PRIOR * min(1.0, _PRIOR_SHARE * totals.sum() or 1.0)
    sides = [first, second] if len(totals) == 2 else [first + second]
    slopes = np.exp(np.array([np.interp(0, side + prior, np.log(SLOPES)) for side in sides]))
    return Link(np.zeros(len(sides) - 1), slopes, np.zeros(1 if len(totals) == 2 else len(totals)))


def _moments(values: Matrix, groups: Array, weights: Array, count: int, threads: int) -> Array:
    rows, columns = values.shape
    if sp.issparse(values):
        return _stored_moments(*stored(values), groups, weights, no_moments(count, columns))
    step = max(1, BLOCK_CELLS // columns)

    def count_part(part: slice) -> Array:
        sums, totals = np.empty((count, 6, columns)), np.zeros((count, 2))
        sums[:] = _NO_SUMS
        for start in range(part.start, part.stop, step):
            checkpoint()
            block = slice(start, min(start + step, part.stop))
            _add_rows(block_of(values, block), groups[block], weights[block], sums, totals)
        return _finished(sums)

    parts = spans(rows, min(_MOST_PARTS, rows // (_PART_ROWS_PER_GROUP * count)), step)
    return reduce(pooled, thread_map(count_part, parts, threads))


@compiled_strictly
def _stored_moments(
    cells: Array, columns: Array, starts: Array, groups: Array, weights: Array, moments: Array
) -> Array:
    """Of a CSR matrix: those of its stored cells, one at a time (Welford), pooled with those of its zeros."""
    zeros, absent = moments.copy(), np.zeros((len(moments), 2, moments.shape[2]))  # rows, and their weight
    totals = np.zeros((len(moments), 2))
    for row in range(len(groups)):
        group, weight = groups[row], weights[row]
        if weight == 0:
            continue
        totals[group, 0], totals[group, 1] = totals[group, 0] + 1, totals[group, 1] + weight
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, value = columns[cell], cells[cell]
            absent[group, 0, column] -= 1
            absent[group, 1, column] -= weight
            if value == value:
                before, offset = moments[group, WEIGHT, column], value - moments[group, MEAN, column]
                share = weight / (before + weight)
                moments[group, WEIGHT, column] += weight
                moments[group, MEAN, column] += offset * share
                moments[group, SQUARES, column] += offset * (before * share) * offset
                moments[group, LOW, column] = min(moments[group, LOW, column], value)
                moments[group, HIGH, column] = max(moments[group, HIGH, column], value)
    for group in range(len(moments)):
        for column in range(moments.shape[2]):
            if totals[group, 0] + absent[group, 0, column]:
                zeros[group, WEIGHT, column] = max(totals[group, 1] + absent[group, 1, column], 0.0)
                zeros[group, LOW, column] = zeros[group, HIGH, column] = 0
    return pooled(moments, zeros)


@compiled_strictly
def _add_rows(rows: Array, groups: Array, weights: Array, sums: Array, totals: Array) -> None:
    """Sums of offsets from an origin near the mean: exact for a constant column, and accurate far from zero.

    The origin starts at a group's first value, and moves to its mean each time that its weight doubles.
    `totals` holds each group's weight, now and at the last move.
    """
    for row in range(len(rows)):
        group, weight = groups[row], weights[row]
        if weight == 0:
            continue
        for column in range(rows.shape[1]):
            value, origin = rows[row, column], sums[group, _ORIGIN, column]
            sums[group, _ORIGIN, column] = origin if origin == origin else value
            low, high = sums[group, LOW, column], sums[group, HIGH, column]
            sums[group, LOW, column] = value if value < low else low
            sums[group, HIGH, column] = value if value > high else high
        totals[group, 0] += weight
        if totals[group, 0] >= 2 * totals[group, 1]:
            totals[group, 1] = totals[group, 0]
            _centre(sums[group], rows[row], weight)
        for column in range(rows.shape[1]):
            value = rows[row, column]
            offset = value - sums[group, _ORIGIN, column] if value == value else 0.0
            sums[group, WEIGHT, column] += weight if value == value else 0.0
            sums[group, _OFFSETS, column] += weight * offset
            sums[group, SQUARES, column] += weight * offset * offset


@compiled_strictly
def _centre(sums: Array, row: Array, row_weight: float) -> None:
    """Moves the origins to where the means will be once `row` is added."""
    for column in range(sums.shape[1]):
        weight, offsets, origin = sums[WEIGHT, column], sums[_OFFSETS, column], sums[_ORIGIN, column]
        if row[column] == row[column]:
            sums[_ORIGIN, column] += (offsets + row_weight * (row[column] - origin)) / (weight + row_weight)
            move = sums[_ORIGIN, column] - origin  # as it was rounded
            sums[_OFFSETS, column] -= move * weight
            sums[SQUARES, column] -= move * (offsets + sums[_OFFSETS, column])


@compiled_strictly
def _finished(sums: Array) -> Array:
    moments = np.empty((len(sums), 5, sums.shape[2]))
    for group in range(len(sums)):
        for column in range(sums.shape[2]):
            for at in range(5):
                moments[group, at, column] = sums[group, at, column]
            weight, offsets = sums[group, WEIGHT, column], sums[group, _OFFSETS, column]
            if weight > 0:
                move = offsets / weight
                moments[group, MEAN, column] = sums[group, _ORIGIN, column] + move
                moments[group, SQUARES, column] = max(0.0, sums[group, SQUARES, column] - move * offsets)
    return moments


@compiled_strictly
def _statistics(moments: Array) -> Array:
    """Means, standard deviations, lows and highs. NaN where a class never had a value."""
    out = np.full((4, len(moments), moments.shape[2]), np.nan)
    for group in range(len(moments)):
        for column in range(moments.shape[2]):
            weight = moments[group, WEIGHT, column]
            if weight > 0:
                out[0, group, column] = moments[group, MEAN, column]
                out[1, group, column] = np.sqrt(moments[group, SQUARES, column] / weight)
                out[2, group, column] = moments[group, LOW, column]
                out[3, group, column] = moments[group, HIGH, column]
    return out


@compiled_strictly
def pooled(left: Array, right: Array) -> Array:
    """The moments of two sets of rows together (Chan, Golub and LeVeque)."""
    both = np.empty_like(left)
    for group in range(len(both)):
        a, b, out = left[group], right[group], both[group]
        for column in range(both.shape[2]):
            total, offset = a[WEIGHT, column] + b[WEIGHT, column], b[MEAN, column] - a[MEAN, column]
            share = b[WEIGHT, column] / total if total else 0.0
            between = offset * (a[WEIGHT, column] * share) * offset
            out[WEIGHT, column] = total
            out[MEAN, column] = a[MEAN, column] + offset * share
            out[SQUARES, column] = a[SQUARES, column] + b[SQUARES, column] + between
            out[LOW, column] = min(a[LOW, column], b[LOW, column])
            out[HIGH, column] = max(a[HIGH, column], b[HIGH, column])
    return both


@compiled
def _weigh(ranks: Array, codes: Array, weights: Array, evidence: Array) -> None:
    """Adds the rows to the evidence. The loss's derivative is the expected rank less the true class's."""
    for start in range(0, len(ranks), _TILE_ROWS):
        stop = start + _TILE_ROWS
        _weigh_tile(ranks[start:stop], codes[start:stop], weights[start:stop], evidence)


@inner
def _weigh_tile(ranks: Array, codes: Array, weights: Array, evidence: Array) -> None:
    rows, classes = ranks.shape
    # Rows lie along the last axis, so that the loops over slopes vectorise.
    odds, leads = np.empty((classes, rows)), np.empty((classes, rows))
    sides, derivatives = np.empty(rows, np.int64), np.empty((len(SLOPES), rows))
    for row in range(rows):
        own, best, rivals = ranks[row, codes[row]], EMPTY_SCORE, -1
        for group in range(classes):
            best = max(best, ranks[row, group])
            rivals += ranks[row, group] > EMPTY_SCORE
        sides[row] = -1 if own == EMPTY_SCORE or not rivals else int(ranks[row, 0] == best)
        for group in range(classes):
            odds[group, row] = np.exp(SLOPES[0] * (ranks[row, group] - best))
            leads[group, row] = ranks[row, group] - own
    totals, excess = np.empty(rows), np.empty(rows)
    for slope in range(len(SLOPES)):
        totals[:] = excess[:] = 0.0
        for group in range(classes):
            for row in range(rows):
                odd = odds[group, row]
                totals[row] += odd
                excess[row] += odd * leads[group, row]
                odds[group, row] = odd * odd if odd > 1e-100 else 0.0  # denormals are slow
        for row in range(rows):
            derivatives[slope, row] = weights[row] * excess[row] / totals[row]
    for row in range(rows):
        if sides[row] >= 0:
            sums = evidence[codes[row], sides[row]]
            for slope in range(len(SLOPES)):
                sums[slope] += derivatives[slope, row]
            sums[len(SLOPES)] += weights[row]
