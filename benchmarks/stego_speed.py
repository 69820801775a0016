"""Times a scan after decoding, and measures the command's peak memory on a 50-megapixel photo.

The large images are mirrored tilings of PHOTO. With sealwatch installed, its WS is timed too.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import in_new_process, print_table, timed

from mastaba.stego import scan_pixels
from mastaba.stego.images import as_image, read_cover, write_image

try:
    from sealwatch.ws import attack
except ImportError:
    attack = None

_SIZES = ((256, 256), (512, 768), (1500, 2000), (3000, 4000), (5774, 8660))
_PEER_PIXELS = 12_000_000  # beyond it, the peer needs gigabytes
_QUICKLY = {".png": {"compress_level": 1}, ".webp": {"method": 0, "quality": 0}}


def tiled(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    more = ((0, max(height - photo.shape[0], 0)), (0, max(width - photo.shape[1], 0)), (0, 0))
    return np.pad(photo, more, "symmetric")[:height, :width].copy()


def speeds(photo: np.ndarray, height: int, width: int) -> list[str]:
    pixels, repeats = tiled(photo, height, width), 20 if height * width < 10**6 else 3
    jobs = [
        partial(scan_pixels, pixels),
        partial(scan_pixels, pixels, n_jobs=1),
        partial(scan_pixels, pixels, method="psw"),
    ]
    jobs += [partial(attack, pixels)] if attack and height * width <= _PEER_PIXELS else []
    cells = [f"{timed(job, repeats)[0] * 1e6 / (height * width):.3f}" for job in jobs]
    return [f"{width} × {height}", *cells, *[""] * (4 - len(cells))]


def memory(pixels: np.ndarray, path: Path) -> list[str]:
    write_image(as_image(pixels), path, **_QUICKLY.get(path.suffix, {}))
    seconds, peak, _ = in_new_process("-m", "mastaba", "stego", "scan", os.fspath(path))
    return [path.suffix[1:].upper(), f"{seconds:.1f}", f"{peak:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", metavar="PHOTO")
    photo = read_cover(parser.parse_args().photo)[0]
    header = ("Image", "Default", "Default, one thread", "PSW", "sealwatch WS")
    print_table("Seconds a megapixel", header, (speeds(photo, *size) for size in _SIZES))
    with tempfile.TemporaryDirectory() as folder:
        large = tiled(photo, *_SIZES[-1])
        rows = (memory(large, Path(folder, f"large.{suffix}")) for suffix in ("png", "bmp", "tiff", "webp"))
        print_table("The whole command on 50 megapixels", ("Format", "Seconds", "Peak MB"), rows)


if __name__ == "__main__":
    main()
