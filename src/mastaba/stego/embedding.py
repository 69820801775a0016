"""Least-significant-bit replacement with random bits, to make images to test and train on."""

from numbers import Integral
from typing import Any

import numpy as np

from mastaba.engine.arrays import Array
from mastaba.errors import InputError
from mastaba.stego.images import PathLike, as_image, check_image_output, read_cover, write_image
from mastaba.stego.measures import colour_channels

_STRIP_SAMPLES = 1 << 20


def embed(pixels: Any, bits: int = 1, rate: float = 1.0, *, sequential: bool = False, seed: int = 0) -> Array:
    """A copy of uint8 `pixels` in which a share `rate` of the colour samples has its lowest `bits` replaced.

    The samples are picked at random or, if `sequential`, from the top left, row by row. Alpha is left alone.
    """
    _check(bits, rate, seed)
    marked, random = np.array(pixels, order="C"), np.random.default_rng(seed)
    colours = colour_channels(marked)
    unwritten, step = round(rate * colours.size), 1 + _STRIP_SAMPLES // max(colours[:1].size, 1)
    for top in range(0, len(colours), step):
        strip = colours[top : top + step]
        flips = random.integers(1 << bits, size=strip.size, dtype=np.uint8)  # as random as writing new bits
        if sequential:
            flips[unwritten:] = 0
            unwritten = max(unwritten - strip.size, 0)
        elif rate < 1:
            flips *= random.random(strip.size, np.float32) < rate
        strip ^= flips.reshape(strip.shape)
    return marked


def embed_file(
    source: PathLike,
    target: PathLike,
    bits: int = 1,
    rate: float = 1.0,
    *,
    sequential: bool = False,
    seed: int = 0,
) -> None:
    """`embed`, from one file to another. The source may be a JPEG, but the target must be lossless."""
    _check(bits, rate, seed)
    check_image_output(target, source)
    pixels, looks = read_cover(source)
    marked = embed(pixels, bits, rate, sequential=sequential, seed=seed)
    del pixels
    write_image(as_image(marked), target, **looks)


def _check(bits: int, rate: float, seed: int) -> None:
    if not isinstance(bits, Integral) or bits not in (1, 2):
        raise InputError(f"bits must be 1 or 2, not {bits!r}.")
    if not 0 <= rate <= 1:
        raise InputError(f"The rate is a share of the samples, from 0 to 1, not {rate!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
