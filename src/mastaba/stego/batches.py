"""Runs a job on many image files: small ones side by side, and a large one alone on every thread."""

import threading
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from mastaba.engine.arrays import Array
from mastaba.engine.progress import announcer
from mastaba.engine.threads import checkpoint, single_threaded_blas, thread_map
from mastaba.stego.images import Unsupported, decoded, opened, quiet_decoders

Result = TypeVar("Result")

_PIXELS_AT_ONCE = 50_000_000  # so that more cores do not mean more memory


def map_images(
    job: Callable[[Array, int], Result], paths: list[str], step: str, threads: int, lossy: bool = False
) -> list[Result | Unsupported]:
    """`job(pixels, threads)` for each file, or the reason why that could not be done."""
    announce, finished, room = announcer(), count(1), threading.Condition()
    sizes: dict[str, int] = {}  # of the images in memory

    def run(path: str) -> Result | Unsupported:
        try:
            with opened(path, lossy) as image:
                size = image.width * image.height
                with room:
                    while sizes and sum(sizes.values()) + size > _PIXELS_AT_ONCE:
                        room.wait(0.1)
                        checkpoint()
                    sizes[path] = size
                share = max(threads // len(paths), threads * size // _PIXELS_AT_ONCE + 1)
                return job(decoded(image), min(share, threads))
        except Unsupported as refusal:
            return Unsupported(str(refusal))  # without the traceback, which holds the pixels
        finally:
            with room:
                sizes.pop(path, None)
                room.notify_all()
            announce(step, next(finished), len(paths))

    announce(step, 0, len(paths))
    with quiet_decoders(), single_threaded_blas():
        return thread_map(run, paths, threads)
