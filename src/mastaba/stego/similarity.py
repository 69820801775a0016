"""Pixel similarity weight (PSW): how many of a pixel's neighbours have exactly its colour.

The zones are the square rings at distance 1, 2 and 3. A pixel's class is the largest range of `value >> 2`
in any channel of its 5 × 5 window, which no message in the lowest two bits can change.
"""

from typing import NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.jit import compiled, inner
from mastaba.engine.threads import checkpoint, thread_map

PIXEL_CLASSES = ("flat", "smooth", "edgy")
ZONE_SIZES = np.array([8, 16, 24])
REACH = len(ZONE_SIZES)
_STRIP_PIXELS, _LEAST_STRIP_ROWS = 1 << 17, 32


class Similarity(NamedTuple):
    pixels: Array  # in each class
    identical: Array  # their identical neighbours, as (class, zone)

    def shares(self, extra: float = 0.0) -> Array:
        """The paper's nine features, class by class and zone by zone. An empty class gives NaN."""
        neighbours = np.where(self.pixels > 0, self.pixels, np.nan)[:, None] * ZONE_SIZES
        return ((self.identical + extra) / neighbours).ravel()

    def logs(self) -> Array:
        """PFW's bands assume a bell curve. Embedding multiplies the shares, so only their logs have one."""
        return np.log(self.shares(extra=0.5))

    def calm(self) -> float:
        """The flat pixels' share of those that are not edgy. It is the same before and after embedding."""
        return float(self.pixels[0] / max(self.pixels[:2].sum(), 1))


def similarity_of(pixels: Array, threads: int) -> Similarity:
    step = max(_LEAST_STRIP_ROWS, _STRIP_PIXELS // pixels.shape[1])

    def tally(top: int) -> Array:
        checkpoint()
        return _tally(*neighbourhoods(pixels[top : top + step + 2 * REACH]))

    totals = np.sum(thread_map(tally, range(0, len(pixels) - 2 * REACH, step), threads), 0)
    return Similarity(totals[:, 0], totals[:, 1:])


def neighbourhoods(pixels: Array) -> tuple[Array, Array]:
    """Each pixel's class, and its identical neighbours in each zone. A border of `REACH` is left out."""
    planes = pixels.transpose(2, 0, 1).copy()
    return _classes(planes), _identical(planes)


def pixel_classes(pixels: Array) -> Array:
    """An index into `PIXEL_CLASSES` for every pixel. At the border the window is what fits."""
    return _classes(np.pad(pixels.transpose(2, 0, 1), ((0,), (REACH,), (REACH,)), "edge").copy())


@inner
def _least(a: np.uint8, b: np.uint8, c: np.uint8, d: np.uint8, e: np.uint8) -> np.uint8:
    return min(min(min(a, b), min(c, d)), e)  # type: ignore[type-var]


@inner
def _most(a: np.uint8, b: np.uint8, c: np.uint8, d: np.uint8, e: np.uint8) -> np.uint8:
    return max(max(max(a, b), max(c, d)), e)  # type: ignore[type-var]


@compiled
def _classes(planes: Array) -> Array:
    channels, height, width = planes.shape
    classes = np.zeros((height - 2 * REACH, width - 2 * REACH), np.uint8)
    lows, highs = np.empty(width, np.uint8), np.empty(width, np.uint8)
    for row in range(len(classes)):
        out = classes[row]
        for channel in range(channels):
            plane = planes[channel]
            a, b, c, d, e = plane[row + 1], plane[row + 2], plane[row + 3], plane[row + 4], plane[row + 5]
            for x in range(width):
                lows[x] = _least(a[x], b[x], c[x], d[x], e[x]) >> 2
                highs[x] = _most(a[x], b[x], c[x], d[x], e[x]) >> 2
            for x in range(len(out)):
                low = _least(lows[x + 1], lows[x + 2], lows[x + 3], lows[x + 4], lows[x + 5])
                high = _most(highs[x + 1], highs[x + 2], highs[x + 3], highs[x + 4], highs[x + 5])
                out[x] = max(out[x], min(np.uint8(high - low), np.uint8(2)))
    return classes


@compiled
def _identical(planes: Array) -> Array:
    channels, height, width = planes.shape
    colours = np.zeros((height, width), np.uint32)
    for channel in range(channels):
        for row in range(height):
            for x in range(width):
                colours[row, x] = colours[row, x] << 8 | planes[channel, row, x]
    counts = np.zeros((REACH, height - 2 * REACH, width - 2 * REACH), np.uint8)
    for row in range(height - 2 * REACH):
        own = colours[row + REACH, REACH:]
        for zone in range(1, REACH + 1):
            out, y = counts[zone - 1, row], row + REACH
            for along in range(-zone, zone):  # a step along each of the ring's four sides
                top, bottom = colours[y - zone, REACH + along :], colours[y + zone, REACH - along :]
                right, left = colours[y + along, REACH + zone :], colours[y - along, REACH - zone :]
                for x in range(len(out)):
                    colour = own[x]
                    out[x] += (
                        (top[x] == colour)
                        + (bottom[x] == colour)
                        + (right[x] == colour)
                        + (left[x] == colour)
                    )
    return counts


@compiled
def _tally(classes: Array, counts: Array) -> Array:
    """Per class: its pixels, then their identical neighbours in each zone."""
    totals = np.zeros((3, 1 + REACH))
    kinds, near, middle, far = classes.ravel(), counts[0].ravel(), counts[1].ravel(), counts[2].ravel()
    for kind in range(3):
        pixels = first = second = third = np.int64(0)
        for at in range(len(kinds)):
            chosen = np.int64(kinds[at] == kind)
            pixels += chosen
            first += near[at] & -chosen
            second += middle[at] & -chosen
            third += far[at] & -chosen
        totals[kind, 0], totals[kind, 1], totals[kind, 2], totals[kind, 3] = pixels, first, second, third
    return totals
