"""Fifteen covers from each photo: crops and sizes of it, and the edits that trouble a detector."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

PLAIN = ("whole", "cropped", "reduced", "enlarged")  # the paper's kind of image
_LONGEST = 1024


def covers_of(photo: Image.Image, random: np.random.Generator) -> Iterator[tuple[str, Image.Image]]:
    def crop(image: Image.Image, shortest: int, longest: int) -> Image.Image:
        width, height = (min(side, int(random.integers(shortest, longest + 1))) for side in image.size)
        left, top = (
            int(random.integers(image.width - width + 1)),
            int(random.integers(image.height - height + 1)),
        )
        return image.crop((left, top, left + width, top + height))

    def resized(least: float, most: float) -> Image.Image:
        scale, kernel = random.uniform(least, most), str(random.choice(["LANCZOS", "BICUBIC", "BILINEAR"]))
        return photo.resize(
            (round(photo.width * scale), round(photo.height * scale)), Image.Resampling[kernel]
        )

    photo = crop(photo.convert("RGB"), _LONGEST, _LONGEST)
    yield "whole", photo
    for shortest, longest in ((256, 256), (257, 384), (385, 512)) * 2:
        yield "cropped", crop(photo, shortest, longest)
    yield "reduced", resized(0.5, 0.7)
    yield "reduced", resized(0.7, 0.9)
    yield "enlarged", crop(resized(1.2, 2), 384, 512)
    noise = random.normal(0, random.uniform(1, 5), (photo.height, photo.width, 3))
    yield "noisy", Image.fromarray((np.asarray(photo) + noise).round().clip(0, 255).astype(np.uint8))
    yield "stretched", ImageEnhance.Contrast(crop(photo, 384, 512)).enhance(random.uniform(1.1, 2))
    yield "stretched", ImageOps.autocontrast(crop(photo, 384, 512), cutoff=random.uniform(0, 2))
    packed = io.BytesIO()
    photo.save(packed, "JPEG", quality=int(random.integers(60, 96)))
    yield "once JPEG", crop(Image.open(packed), 384, 512)
    yield "grey", photo.convert("L")
