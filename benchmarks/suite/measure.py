"""Clocks, and how their readings are shown."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from reproduction.common import timed

_ENOUGH = 0.4  # seconds; a quicker job is repeated, and its best time counts
# The peak of a child counts its parent's memory at the fork, so a small process starts the job.
_WATCH = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL); "
    "print(); print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def best_time(job: Callable[[], Any]) -> tuple[float, Any]:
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
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), output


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
