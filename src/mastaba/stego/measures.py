"""Everything that a verdict needs from an image's pixels. No model is involved yet."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.engine.threads import single_threaded_blas
from mastaba.errors import InputError
from mastaba.stego.images import Unsupported
from mastaba.stego.payload import Message, likeliest_message
from mastaba.stego.residuals import residual_sums
from mastaba.stego.similarity import Similarity, similarity_of

LEAST_SIDE, LEAST_PIXELS = 16, 64 * 64
_COMPARED_PIXELS = 1 << 12


class Measures(NamedTuple):
    grey: bool
    similarity: Similarity
    message: Message | None  # None if it was not asked for


def measure(pixels: Array, threads: int = 1, estimate: bool = True) -> Measures:
    """Raises Unsupported for a tiny or blank image."""
    pixels = colour_channels(pixels)
    height, width, channels = pixels.shape
    if min(height, width) < LEAST_SIDE or height * width < LEAST_PIXELS:
        raise Unsupported(
            f"It is too small, at {width} × {height}. "
            f"Judging takes {LEAST_PIXELS:,} pixels, and {LEAST_SIDE} on each side."
        )
    if all((strip >> 2 == pixels[0, 0] >> 2).all() for strip in _strips(pixels)):
        raise Unsupported("It is blank: there is no picture above its lowest two bits to compare them with.")
    # Three equal channels would predict each other perfectly, and hide a message written before the copying.
    if channels == 3 and all(
        (strip[..., 0] == strip[..., at]).all() for strip in _strips(pixels) for at in (1, 2)
    ):
        pixels = pixels[..., :1]
    pixels, message = np.ascontiguousarray(pixels), None
    if estimate:
        with single_threaded_blas():
            message = likeliest_message(pixels, residual_sums(pixels, threads))
    return Measures(pixels.shape[2] == 1, similarity_of(pixels, threads), message)


def colour_channels(pixels: Any) -> Array:
    """A view (rows, columns, 1 or 3), without any alpha channel."""
    array = np.asarray(pixels)
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or not 1 <= np.atleast_3d(array).shape[2] <= 4:
        raise InputError(
            "The pixels must be uint8, as (rows, columns) or (rows, columns, 1 to 4 channels). "
            f"These are {array.dtype}, as {array.shape}."
        )
    array = np.atleast_3d(array)
    return array[..., : 3 if array.shape[2] >= 3 else 1]


def _strips(pixels: Array) -> Iterator[Array]:
    """For tests that an ordinary photo fails at once."""
    step = 1 + _COMPARED_PIXELS // pixels.shape[1]
    return (pixels[top : top + step] for top in range(0, len(pixels), step))
