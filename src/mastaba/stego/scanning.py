"""Scans files, folders and arrays, and draws the pixel classes."""

import os
from collections.abc import Iterable
from functools import cache
from importlib.resources import as_file, files
from typing import Any

from PIL import Image

from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.files.model_file import load
from mastaba.stego.batches import map_images
from mastaba.stego.detector import UNSUPPORTED, Finding, StegoDetector
from mastaba.stego.images import (
    PathLike,
    Unsupported,
    check_image_output,
    find_images,
    read_cover,
    write_image,
)
from mastaba.stego.measures import colour_channels, measure
from mastaba.stego.similarity import pixel_classes

METHODS = ("ws", "psw")
_MAP_COLOURS = (33, 64, 154, 253, 184, 51, 245, 245, 245)  # blue, amber and white differ in lightness too


def scan(
    paths: PathLike | Iterable[PathLike],
    *,
    method: str = "ws",
    model: StegoDetector | PathLike | None = None,
    n_jobs: int | None = None,
) -> list[Finding]:
    """A finding for each file, and for each image in each folder. A bad file is a finding, not an error."""
    estimate, detector, images = _estimates(method), _detector(model), find_images(paths)
    results = map_images(
        lambda pixels, threads: measure(pixels, threads, estimate), images, "Scanning", thread_count(n_jobs)
    )
    return [
        Finding(path, UNSUPPORTED, reason=str(result))
        if isinstance(result, Unsupported)
        else detector.judge(result, path)
        for path, result in zip(images, results, strict=True)
    ]


def scan_pixels(
    pixels: Any,
    *,
    method: str = "ws",
    model: StegoDetector | PathLike | None = None,
    n_jobs: int | None = None,
) -> Finding:
    """The finding for a uint8 array of grey or RGB pixels, with or without alpha."""
    estimate, detector = _estimates(method), _detector(model)
    try:
        return detector.judge(measure(pixels, thread_count(n_jobs), estimate))
    except Unsupported as refusal:
        return Finding(None, UNSUPPORTED, reason=str(refusal))


def draw_map(source: PathLike, target: PathLike) -> None:
    """Writes a picture of `source` with flat pixels blue, smooth ones amber and edgy ones white."""
    check_image_output(target, source)
    picture = Image.fromarray(pixel_classes(colour_channels(read_cover(source)[0])))
    picture.putpalette(_MAP_COLOURS)
    write_image(picture, target)


def _estimates(method: str) -> bool:
    if method not in METHODS:
        raise InputError(f"The method must be {' or '.join(METHODS)}, not {method!r}.")
    return method == "ws"


def _detector(model: StegoDetector | PathLike | None) -> StegoDetector:
    if model is None:
        return default_model()
    saved = isinstance(model, str | os.PathLike)
    detector = load(model) if saved else model  # type: ignore[arg-type]
    if not isinstance(detector, StegoDetector) or not hasattr(detector, "profiles_"):
        name = model if saved else f"This {type(model).__name__}"
        raise InputError(f"{name} is not a model of images. `mastaba stego train` makes one.")
    return detector


@cache
def default_model() -> StegoDetector:
    with as_file(files("mastaba.stego") / "default.mastaba") as path:
        return load(path)
