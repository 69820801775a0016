"""Clocks and memory gauges, and how their readings are shown."""

import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from numba.core.event import install_recorder
from PIL import Image

_PALETTE = 64  # colours in a picture, which keeps its file small
_ENOUGH = 0.4  # seconds; a quicker job is repeated, and its best time counts
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes
# The peak of a child counts its parent's memory at the fork, so a small process starts the job.
_WATCH = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL); "
    "print(); print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def timed(job: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The shortest wall time in seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def best_time(job: Callable[[], Any]) -> tuple[float, Any]:
    with install_recorder("numba:compile") as compiles:
        seconds, result = timed(job)
    if compiles.buffer:  # some inputs need loops that the warm-up did not
        seconds, result = timed(job)
    if repeats := min(30, int(_ENOUGH / seconds)):
        seconds = min(seconds, timed(job, repeats)[0])
    return seconds, result


def in_new_process(*arguments: str, **environment: str) -> tuple[float, float, str]:
    """The seconds, peak megabytes and output of Python with these arguments."""
    command = [sys.executable, "-c", _WATCH, sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True, text=True)
    output, _, last = done.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, last.split())
    return seconds, peak * _PEAK_UNIT / 1e6, output


def peak_megabytes() -> float:
    """Of this process, so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT / 1e6


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def ratio(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}×"


def machine() -> None:
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text().splitlines() if cpus.exists() else []
    name = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    versions = [f"Python {platform.python_version()}"]
    for package in "numba", "numpy", "scikit-learn", "scikit-learn-intelex", "lightgbm":
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"no {package}")
    print(f"{os.cpu_count()} cores of an {name}, {platform.system()}; {', '.join(versions)}.")


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Markdown, a row as soon as it is known. A float is a share, shown as .123."""
    header = list(header)
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_text, row))} |", flush=True)


def save_picture(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(_PALETTE, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"\nWrote {path}", file=sys.stderr)


def _text(cell: Any) -> str:
    return f"{cell:.3f}".removeprefix("0") if isinstance(cell, float) else str(cell)
