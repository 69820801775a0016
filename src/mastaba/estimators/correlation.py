"""Pearson's correlation matrix, and the order of columns that it suggests for blending."""

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.threads import spans, thread_map

_WIDEST_DOUBLE = 1000  # columns; past it the matrix is float32, for half the time and memory
_STRIP = 400  # columns per job


def pearson(features: Array, threads: int) -> Array:
    """A constant column correlates with nothing but itself."""
    width = features.shape[1]
    units = np.empty(features.shape, np.float64 if width <= _WIDEST_DOUBLE else np.float32)
    matrix, strips = np.empty((width, width), units.dtype), spans(width, width // _STRIP)

    def normalise(strip: slice) -> None:
        cells = features[:, strip]
        offsets, varies = cells - cells.mean(0), cells.min(0) < cells.max(0)
        offsets *= varies / np.where(varies, np.sqrt(np.einsum("ij,ij->j", offsets, offsets)), 1)
        units[:, strip] = offsets

    def fill(strip: slice) -> None:
        matrix[strip, strip.start :] = (units[:, strip].T @ units[:, strip.start :]).clip(-1, 1)
        matrix[strip.stop :, strip] = matrix[strip, strip.stop :].T

    thread_map(normalise, strips, threads)
    thread_map(fill, strips, threads)
    np.fill_diagonal(matrix, 1)
    return matrix


def chain(correlations: Array) -> tuple[Array, Array]:
    """An order in which neighbours correlate, and a sign per place that makes them do so positively.

    It starts from the strongest pair, and adds the closest free column to whichever end is closer.
    """
    strengths = np.abs(correlations)
    np.fill_diagonal(strengths, 0)
    order = [int(strengths.max(1).argmax())]
    taken = np.zeros(len(strengths), strengths.dtype)
    taken[order] = np.inf
    while len(order) < len(strengths):
        end, column = divmod(int((strengths[[order[0], order[-1]]] - taken).argmax()), len(strengths))
        order.insert(end * len(order), column)
        taken[column] = np.inf
    flips = np.where(correlations[order[:-1], order[1:]] < 0, -1.0, 1.0)
    return np.array(order, np.int64), np.cumprod([1.0, *flips])
