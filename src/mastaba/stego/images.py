"""Finds, reads and writes images, and refuses those whose pixels are not the bytes that were stored."""

import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mastaba.engine.arrays import Array
from mastaba.errors import InputError
from mastaba.files.output import check_output, replacing

PathLike = str | os.PathLike[str]

MOST_PIXELS = 150_000_000
# Each suffix's format, and what keeps every bit. `exact` keeps the colour under transparent pixels.
_WRITERS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {}),
    ".bmp": ("BMP", {}),
    ".tif": ("TIFF", {}),
    ".tiff": ("TIFF", {}),
    ".webp": ("WEBP", {"lossless": True, "exact": True}),
}
# A folder's other images are listed too, so that nobody takes silence for "clean".
_SUFFIXES = {*_WRITERS, ".jpg", ".jpeg", ".jfif", ".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2"}
_SUFFIXES |= {".apng", ".dib", ".dng", ".pgm", ".ppm", ".pnm", ".tga"}
_LONGEST_WEBP_SIDE = 16383
_COPIED_PIXELS = 1 << 20
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _EXTRA_SAMPLES = 254, 258, 338  # TIFF tags


class Unsupported(InputError):
    """An image that cannot be judged. The message is the reason, without the file's name."""


def find_images(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """Each file named, and the images in each folder and below it. A file comes once."""
    named = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    found: list[str] = []
    for path in named:
        if not os.path.exists(path):
            raise InputError(f"{path} does not exist.")
        found += _images_in(path) if os.path.isdir(path) else [path]
    if not found:
        raise InputError(f"There are no images in {', '.join(named) or 'an empty list'}.")
    return list(dict.fromkeys(found))


def _images_in(folder: str) -> list[str]:
    found: list[str] = []
    # A folder that cannot be listed stays in, to be reported like a file that cannot be read.
    for parent, _, names in os.walk(folder, onerror=lambda error: found.append(error.filename)):
        found.extend(os.path.join(parent, name) for name in names if Path(name).suffix.lower() in _SUFFIXES)
    return sorted(found)


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Pillow warns of sizes below our limit and of odd metadata. Filters are global: enter before threads."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


@contextmanager
def opened(path: PathLike, lossy: bool = False) -> Iterator[Image.Image]:
    """An 8-bit colour or grey image, not yet decoded. `lossy` lets JPEG and the like in, as covers."""
    with _decoding():
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            raise Unsupported("It is not a regular file.")  # reading a pipe could wait for ever
        image = Image.open(path)
    try:
        with _decoding():
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            if not lossy:
                _require_lossless(image, path)
            _require_bytes(image)
        yield image
    finally:
        image.close()


def decoded(image: Image.Image, alpha: bool = False) -> Array:
    """(rows, columns, channels). The image is closed, to free its memory."""
    with _decoding():
        image.load()
    channels = len(image.getbands()) if alpha else 1 if image.mode in ("L", "LA") else 3
    pixels = np.empty((image.height, image.width, channels), np.uint8)
    step = 1 + _COPIED_PIXELS // image.width
    for top in range(0, image.height, step):  # at once, Pillow would make two more copies of the whole
        strip = image.crop((0, top, image.width, min(top + step, image.height)))
        pixels[top : top + step] = as_pixels(
            strip if alpha else strip.convert("RGB" if channels == 3 else "L")
        )
    image.close()
    return pixels


def as_pixels(image: Image.Image) -> Array:
    return np.atleast_3d(np.asarray(image))


def as_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def read_cover(path: PathLike) -> tuple[Array, dict[str, Any]]:
    """A photo's pixels, upright and with any alpha, and its colour profile as `write_image` takes it."""
    try:
        with quiet_decoders(), opened(path, lossy=True) as image:
            with _decoding():
                ImageOps.exif_transpose(image, in_place=True)
            profile = image.info.get("icc_profile")
            return decoded(image, alpha=True), {"icc_profile": profile} if profile else {}
    except Unsupported as refusal:
        raise InputError(f"Cannot use {path}. {refusal}") from None


def check_image_output(path: PathLike, *inputs: PathLike) -> None:
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(
            f"Cannot write {path}: a lossy or palette format would change the pixels. "
            f"End the name in one of {', '.join(_WRITERS)}."
        )
    check_output(path, *inputs)


def write_image(image: Image.Image, path: PathLike, **metadata: Any) -> None:
    name, options = _WRITERS[Path(path).suffix.lower()]
    if name == "BMP" and image.mode in ("LA", "RGBA"):
        raise InputError(f"Cannot write {path}: BMP would lose the image's transparency. Use PNG.")
    if name == "WEBP" and max(image.size) > _LONGEST_WEBP_SIDE:
        raise InputError(f"Cannot write {path}: WebP holds {_LONGEST_WEBP_SIDE:,} pixels a side. Use PNG.")
    with replacing(path) as file:
        image.save(file, name, **options, **metadata)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Unsupported:
        raise
    except Image.DecompressionBombError:
        raise Unsupported(f"It is too large: the limit is {MOST_PIXELS // 10**6} megapixels.") from None
    except UnidentifiedImageError:
        raise Unsupported("It is broken, or not an image in a format that can be read.") from None
    except MemoryError:
        raise Unsupported("It is too large for this machine's memory.") from None
    except Exception as fault:  # damaged bytes make a decoder fail in any way
        if isinstance(fault, OSError) and fault.filename:
            raise Unsupported(f"It cannot be read: {fault.strerror}.") from fault
        raise Unsupported(f"It is broken: {str(fault).rstrip('.') or type(fault).__name__}.") from fault


def _require_lossless(image: Image.Image, path: PathLike) -> None:
    lossy = "is lossy, so the lowest bits of its pixels cannot carry a message."
    if image.format in ("JPEG", "MPO"):
        raise Unsupported(f"JPEG {lossy} One in its coefficients is not looked for.")
    if image.format == "WEBP" and b"VP8 " in _riff_chunks(path):
        raise Unsupported(f"This WebP {lossy}")
    if image.format == "TIFF" and re.search("jpeg|webp", image.info.get("compression", "")):
        raise Unsupported(f"This TIFF's {image.info['compression']} compression {lossy}")
    if image.format not in ("PNG", "BMP", "DIB", "TIFF", "WEBP", "GIF"):  # a GIF is refused for its palette
        raise Unsupported(f"It is {image.format}. Only PNG, BMP, TIFF and lossless WebP are judged.")
    if _has_more_pictures(image):
        raise Unsupported("It has several frames or pages. Save each as an image of its own.")


def _require_bytes(image: Any) -> None:
    """Pillow turns 16-bit colour and 4-bit grey into 8 bits without a word, so ask how they are stored."""
    if image.mode in ("P", "PA"):
        raise Unsupported("It is a palette image: its pixels are indices, not levels.")
    tags = getattr(image, "tag_v2", {})
    layout = re.search(r";(\d+)", str(image.tile[0].args)) if image.tile else None
    depths = tags.get(_BITS_PER_SAMPLE) or [1 if image.mode == "1" else int(layout[1]) if layout else 8]
    if odd := set(depths) - {8}:
        raise Unsupported(f"It is a {max(odd)}-bit image. Only 8 bits per sample are judged.")
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        raise Unsupported(f"Its colours are {image.mode}. Only RGB and grey are judged.")
    if 1 in tags.get(_EXTRA_SAMPLES, ()):
        raise Unsupported("Its colours are premultiplied by alpha, and decoding changes their lowest bits.")


def _has_more_pictures(image: Any) -> bool:
    """A TIFF's thumbnail does not count."""
    if not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    for page in range(1, image.n_frames):
        image.seek(page)
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & 1:
            return True
    image.seek(0)
    return False


def _riff_chunks(path: PathLike) -> Iterator[bytes]:
    """The names of a WebP's chunks. Pillow does not say whether it found `VP8 `, the lossy one."""
    with open(path, "rb") as file:
        file.seek(12)
        while len(header := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            yield name
            file.seek(size + size % 2, os.SEEK_CUR)
