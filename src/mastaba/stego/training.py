"""Builds a model from clean photos, by embedding messages in crops and sizes of each."""

import warnings
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from mastaba.engine.arrays import Array
from mastaba.engine.threads import checkpoint, thread_count
from mastaba.errors import InputError
from mastaba.stego.batches import map_images
from mastaba.stego.detector import Example, StegoDetector
from mastaba.stego.embedding import embed
from mastaba.stego.images import PathLike, Unsupported, as_image, as_pixels, find_images
from mastaba.stego.measures import measure

LEAST_PHOTOS = 3
# Each view's scale, and its longest side. So a photo costs the same however large it is.
_VIEWS = ((1, 1024), (1, 512), (1, 384), (1, 256), (1, 256), (1, 256), (0.75, 512), (0.5, 512))
_SUSPECT_PAYLOAD = 0.15  # beyond a clean photo's estimate, with three deviations on top


def train(photos: PathLike | Iterable[PathLike], *, n_jobs: int | None = None) -> StegoDetector:
    """A model from files and folders of clean photos. One that cannot be used is left out, with a warning."""
    paths, usable = find_images(photos), []
    results = map_images(examples_of, paths, "Measuring photos", thread_count(n_jobs), lossy=True)
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, Unsupported):
            warnings.warn(f"Left out {path}. {result}", stacklevel=2)
        else:
            usable.append(result)
    if len(usable) < LEAST_PHOTOS:
        raise InputError(f"Training needs {LEAST_PHOTOS} usable photos or more, and found {len(usable)}.")
    return StegoDetector().fit(usable)


def examples_of(pixels: Array, threads: int = 1) -> list[Example]:
    """Views of one clean photo, in colour and in grey, each with 0, 1 and 2 bits replaced."""
    message = measure(pixels, threads).message
    if message and message.payload > _SUSPECT_PAYLOAD + 3 * message.error:
        raise Unsupported("It seems to carry a message already.")
    random, examples = np.random.default_rng(zlib.crc32(pixels[len(pixels) // 2].tobytes())), []
    for view in _views(pixels, random):
        checkpoint()
        try:
            examples.append(Example(0, measure(view, threads)))
        except Unsupported:  # a crop may be blank, or a reduced copy tiny
            continue
        for bits in (1, 2):
            marked = embed(view, bits, seed=int(random.integers(2**32)))
            examples.append(Example(bits, measure(marked, threads, estimate=False)))
    if not any(example.measures.grey for example in examples):
        raise Unsupported("It is nearly blank.")
    return examples


def _views(pixels: Array, random: np.random.Generator) -> Iterator[Array]:
    for scale, longest in _VIEWS:
        side = round(longest / scale)
        top, left = (random.integers(max(length - side, 0) + 1) for length in pixels.shape[:2])
        crop = as_image(pixels[top : top + side, left : left + side])
        crop = crop.resize((round(crop.width * scale), round(crop.height * scale)), Image.Resampling.LANCZOS)
        colour, grey = as_pixels(crop), as_pixels(crop.convert("L"))
        yield from [grey] if (colour == grey).all() else [colour, grey]
