"""Predicts each sample from the 5 × 5 pixels around it, and sums how the residuals follow the low bits.

For bit plane k, let d be +1 where a sample's bit is set and −1 where not. In a clean photo d says nothing
about the residual r. Replacing the bit moves the sample by 2ᵏ·d half of the time, so s = 2·d·r / 2ᵏ averages
to the share of replaced samples: the weighted stego-image (WS) estimate. Replacing the neighbours' bits
moves the prediction too, and b, which is s of the neighbours' low bits alone, measures by how much.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import compiled, inner
from mastaba.engine.threads import checkpoint, spans, thread_map

# The sums: of the weight w, of w times the bias that clipping may cause, and per plane of w·s, (w·s)²
# and w·b. In plane 0, b has two forms: for a message in one bit, and for one in two.
WEIGHT, DOUBT, S0, SQUARE0, B0, B0_OF_TWO, S1, SQUARE1, B1 = range(9)
_SUMS = 9

_MARGIN = 4  # a weight reaches 2 pixels to residuals, which reach 2 more
_BLOCK_ROWS, _BLOCK_COLUMNS = 256, 512
_KEPT_ROWS = 8  # a block streams through this many rows, which stay in the cache
_LEAST_PATCHES, _MOST_PATCHES = 1000, 3000  # to fit a predictor of up to 23 free taps
_LEAST_VARIANCE = 0.3  # below it, rounding and not the photo sets the error
# An area that lingers on one level is biased by where it lies between two. That counts as this much more
# variance, fading once the levels nearby vary by more than the second number.
_LINGERING, _LINGERING_SPREAD = 10.0, 4.0
_MESSAGE_VARIANCE = 2.0  # the most that two replaced bits add to a flat area
_LEAST_RANGE = 32  # in fewer levels, a pile at one end is the scene itself
_CLIPPED_WEIGHT = 3e-4  # not 0, so that a row of pure white still shows a message

# The taps that share a value, by their distance in rows and columns. The centre is ring 0.
_RINGS = np.arange(9).reshape(3, 3)[np.ix_([2, 1, 0, 1, 2], [2, 1, 0, 1, 2])].ravel()
_RING_MEANS = np.eye(9)[:, _RINGS] / np.bincount(_RINGS)[:, None]
# Each ring less the mean of the four nearest pixels, so that no predictor sees brightness.
_CONTRASTS = np.delete(_RING_MEANS - (_RING_MEANS[1] + _RING_MEANS[3]) / 2, 3, axis=0).astype(np.float32)


class Sums(NamedTuple):
    rows: Array  # (sums, channels, rows)
    columns: Array  # (sums, channels, columns)
    histograms: Array  # (channels, 256)


def residual_sums(pixels: Array, threads: int) -> Sums:
    height, width, channels = pixels.shape
    patches = _patches(pixels)
    taps, ends = _predictors(patches), _clipping_levels(patches)
    blocks = list(
        product(spans(height, -(-height // _BLOCK_ROWS)), spans(width, -(-width // _BLOCK_COLUMNS)))
    )

    def sum_block(block: tuple[slice, slice]) -> Sums:
        checkpoint()
        rows, columns = (np.zeros((_SUMS, channels, span.stop - span.start), np.float32) for span in block)
        sums = Sums(rows, columns, np.zeros((channels, 256), np.int64))
        _sum_block(_with_margin(pixels, *block), taps, ends, *sums)
        return sums

    total = Sums(
        np.zeros((_SUMS, channels, height)), np.zeros((_SUMS, channels, width)), np.zeros((channels, 256))
    )
    for (rows, columns), sums in zip(blocks, thread_map(sum_block, blocks, threads), strict=True):
        total.rows[..., rows] += sums.rows
        total.columns[..., columns] += sums.columns
        total.histograms[:] += sums.histograms
    return total


def _with_margin(pixels: Array, rows: slice, columns: slice) -> Array:
    """The block as planes. Past an edge lies a mirror that skips a line, so no sample predicts itself."""
    block, pads = pixels, []
    for axis, span in enumerate((rows, columns)):
        start, stop = max(span.start - _MARGIN, 0), min(span.stop + _MARGIN, pixels.shape[axis])
        block = block[start:stop] if axis == 0 else block[:, start:stop]
        pads.append((start - span.start + _MARGIN, span.stop + _MARGIN - stop))
    (top, bottom), (left, right), (height, width, channels) = *pads, block.shape
    planes = np.empty((channels, top + height + bottom, left + width + right), np.uint8)
    planes[:, top : top + height, left : left + width] = block.transpose(2, 0, 1)
    for lines, before, after in ((planes.swapaxes(0, 1), top, bottom), (planes.T, left, right)):
        for side, count in ((lines, before), (lines[::-1], after)):
            side[:count] = side[count + 2 : 2 * count + 2][::-1]
    return planes


def _patches(pixels: Array) -> Array:
    """Some 5 × 5 windows from all over the image, as (window, 25, channel)."""
    height, width, channels = pixels.shape
    random, span = np.random.default_rng(0), np.arange(5)
    count = min(max(height * width // 128, _LEAST_PATCHES), _MOST_PATCHES)
    corners = random.integers(height - 4, size=count) * width + random.integers(width - 4, size=count)
    return pixels.reshape(-1, channels).take(corners[:, None] + (span[:, None] * width + span).ravel(), 0)


def _clipping_levels(patches: Array) -> Array:
    """Per channel: 0 and 255, or nearer ends where samples pile up, such as video's 16 and 235."""
    ends = np.tile(np.array([0, 255], np.float32), (patches.shape[2], 1))
    for channel, samples in enumerate(patches[:, ::4].T):
        counts = np.bincount(samples.ravel() >> 2)  # of what no message can change
        low, high, few = int(counts.nonzero()[0][0]), len(counts) - 1, samples.size / 1000
        if 4 * (high - low) < _LEAST_RANGE:
            continue
        if counts[low] > max(counts[low + 1], few):
            ends[channel, 0] = 4 * low
        if counts[high] > max(counts[high - 1], few):
            ends[channel, 1] = 4 * high + 3
    return ends


def _predictors(patches: Array) -> Array:
    """Taps (channel, channel read, 5, 5) that give the residuals, by least squares on this very image."""
    channels = patches.shape[2]
    terms = (patches.transpose(0, 2, 1).reshape(-1, 25) @ _CONTRASTS.T).reshape(len(patches), -1)
    weighted = terms / (1 + (terms**2).mean(1, keepdims=True))  # as calm areas will count for more
    gram = weighted.T.astype(float) @ terms + 1e-4 * len(patches) * np.eye(terms.shape[1])
    # A row of the inverse regresses one term on all the others. Scale each so that a sample's own tap is 1.
    centres = np.linalg.inv(gram)[:: len(_CONTRASTS)]
    centres /= centres[:, :: len(_CONTRASTS)].diagonal()[:, None]
    # Grey gets two idle channels, so that one loop serves both.
    taps = np.zeros((3, channels, 25), np.float32)
    taps[:channels] = centres.reshape(channels, channels, -1) @ _CONTRASTS
    return taps.reshape(3, channels, 5, 5)


@inner
def _filter_row(kept: Array, taps: Array, row: int, first: Array, second: Array, third: Array) -> None:
    """One row of the three channels' residuals, which share their loads. `first[x]` is for column x + 2."""
    for x in range(len(first)):
        first[x] = second[x] = third[x] = 0
    for channel in range(len(kept)):
        for dy in range(3):
            above = kept[channel, (row - 2 + dy) % _KEPT_ROWS]
            below = kept[channel, (row + 2 - dy) % _KEPT_ROWS]
            tap, share = taps[:, channel, dy], np.float32(0.5 if dy == 2 else 1)  # the middle row is both
            a0, a1, a2 = share * tap[0, 0], share * tap[0, 1], share * tap[0, 2]
            b0, b1, b2 = share * tap[1, 0], share * tap[1, 1], share * tap[1, 2]
            c0, c1, c2 = share * tap[2, 0], share * tap[2, 1], share * tap[2, 2]
            for x in range(len(first)):
                far = above[x] + above[x + 4] + below[x] + below[x + 4]
                near = above[x + 1] + above[x + 3] + below[x + 1] + below[x + 3]
                middle = above[x + 2] + below[x + 2]
                first[x] += a0 * far + a1 * near + a2 * middle
                second[x] += b0 * far + b1 * near + b2 * middle
                third[x] += c0 * far + c1 * near + c2 * middle


@inner
def _weigh_row(values: Array, residuals: Array, taps: Array, ends: Array, row: int, terms: Array) -> None:
    """The weight, one over a sample's expected variance, and the doubt. `terms[:, x]` is for column x + 4.

    A weight that could see its own sample would shun the very samples that a message has changed.
    So that sample's part is taken out of the residuals around it.
    """
    own, one = residuals[row % _KEPT_ROWS], np.float32(1)
    out, doubts = terms[WEIGHT], terms[DOUBT]
    centre, reach = (ends[0] + ends[1]) / np.float32(2), (ends[1] - ends[0]) / np.float32(2)
    for x in range(len(out)):
        out[x] = _LEAST_VARIANCE
    for dy in range(5):
        line = residuals[(row + dy - 2) % _KEPT_ROWS]
        far, near, middle = taps[dy, 0], taps[dy, 1], taps[dy, 2]
        for x in range(len(out)):
            r = own[x + 2]
            a, b, c = line[x] - far * r, line[x + 1] - near * r, line[x + 2] - middle * r
            d, e = line[x + 3] - near * r, line[x + 4] - far * r
            out[x] += (a * a + b * b + c * c + d * d + e * e) * np.float32(1 / 24)
    above, below = values[(row - 2) % _KEPT_ROWS], values[(row + 2) % _KEPT_ROWS]
    level = values[row % _KEPT_ROWS]
    for x in range(len(out)):
        guess = level[x + 4] - own[x + 2]
        a, b, c, d = above[x + 2] - guess, above[x + 4] - guess, above[x + 6] - guess, level[x + 2] - guess
        e, f, g, h = below[x + 2] - guess, below[x + 4] - guess, below[x + 6] - guess, level[x + 6] - guess
        spread = (a * a + b * b + c * c + d * d + e * e + f * f + g * g + h * h) * np.float32(1 / 8)
        lingering = np.float32(_LINGERING_SPREAD) / (np.float32(_LINGERING_SPREAD) + spread)
        # Clipping piles samples up on one level, which biases them as a message would. So the outermost
        # four levels get no weight, and it fades from 4.5 deviations before them, down to 2.5.
        variance = out[x]
        room = (reach - np.float32(3.5) - abs(guess - centre)) / np.sqrt(one + variance)
        fade = min((room - np.float32(2.5)) * np.float32(1 / 2), one)
        fade = fade if abs(level[x + 4] - centre) < reach - np.float32(3.5) else np.float32(0)
        least = np.float32(_CLIPPED_WEIGHT) / (variance + variance * variance * np.float32(1 / 4))
        weight = fade / (variance + np.float32(_LINGERING) * lingering * lingering)
        noise = min(max(variance - np.float32(_MESSAGE_VARIANCE), np.float32(0)), np.float32(4))
        out[x], doubts[x] = max(weight, least), least * noise if weight < least else np.float32(0)


@inner
def _terms_of_row(values: Array, residuals: Array, lows: Array, terms: Array) -> None:
    """Each sample's part of every sum, given its weight. `lows` are the residuals of the low bits alone."""
    weights = terms[WEIGHT]
    for plane, at in ((0, S0), (1, S1)):
        s, square, bit, scale = terms[at], terms[at + 1], np.uint8(1 << plane), np.float32(2 >> plane)
        for x in range(len(weights)):
            term = (scale if values[x + 4] & bit else -scale) * weights[x] * residuals[x + 2]
            s[x], square[x] = term, term * term
    for plane, part, at in ((0, 0, B0), (0, 1, B0_OF_TWO), (1, 1, B1)):
        b, low, bit, scale = terms[at], lows[part], np.uint8(1 << plane), np.float32(2 >> plane)
        mask, middle = np.uint8(2 * part + 1), np.float32(part + 0.5)
        for x in range(len(weights)):
            neighbours = np.float32(np.uint8(values[x + 4] & mask)) - middle - low[x + 2]
            b[x] = (scale if values[x + 4] & bit else -scale) * weights[x] * neighbours


@compiled
def _sum_block(
    planes: Array, taps: Array, ends: Array, rows: Array, columns: Array, histograms: Array
) -> None:
    """Each step reads a row, filters the one two above it, and sums the one two above that."""
    channels, height, width = planes.shape
    kept = np.empty((3, channels, _KEPT_ROWS, width), np.float32)  # the lowest bit, the lowest two, the whole
    residuals = np.empty((3, _KEPT_ROWS, width - 4), np.float32)
    lows = np.empty((3, 2, width - 4), np.float32)
    terms = np.empty((_SUMS, width - 2 * _MARGIN), np.float32)
    for step in range(height):
        for channel in range(channels):
            for part, mask in enumerate((1, 3, 255)):
                source, line = planes[channel, step], kept[part, channel, step % _KEPT_ROWS]
                for x in range(width):
                    line[x] = np.uint8(source[x] & mask)
        if step < 4:
            continue
        at, row = (step - 2) % _KEPT_ROWS, step - _MARGIN
        _filter_row(kept[2], taps, step - 2, residuals[0, at], residuals[1, at], residuals[2, at])
        if row < _MARGIN:
            continue
        for part in range(2):
            _filter_row(kept[part], taps, row, lows[0, part], lows[1, part], lows[2, part])
        for channel in range(channels):
            _weigh_row(
                kept[2, channel], residuals[channel], taps[channel, channel], ends[channel], row, terms
            )
            _terms_of_row(planes[channel, row], residuals[channel, row % _KEPT_ROWS], lows[channel], terms)
            for kind in range(_SUMS):
                term, column, total = terms[kind], columns[kind, channel], np.float32(0)
                for x in range(len(term)):
                    total += term[x]
                    column[x] += term[x]
                rows[kind, channel, row - _MARGIN] = total
            source, histogram = planes[channel, row], histograms[channel]
            for x in range(width - 2 * _MARGIN):
                histogram[source[x + _MARGIN]] += 1
