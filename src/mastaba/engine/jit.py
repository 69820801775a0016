"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit

# NaN and infinity keep their meaning. The rest lets sums vectorise.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # no cache folder is writable
        return njit(**_OPTIONS, **options)(function)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, cached on disk. Sums may be reordered."""
    return _compile(function, fastmath=_FAST_MATH)


def compiled_strictly(function: Callable[..., Any]) -> Any:
    """Like `compiled`, with every operation rounded exactly as written."""
    return _compile(function, fastmath=False)


def inner(function: Callable[..., Any]) -> Any:
    """A helper that only compiled code calls. It is cached as part of its callers."""
    return njit(fastmath=_FAST_MATH, no_cpython_wrapper=True, **_OPTIONS)(function)


def borrowing(function: Callable[..., Any]) -> Any:
    """A strict helper that allocates nothing, so it counts no references for threads to fight over."""
    return njit(fastmath=False, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
