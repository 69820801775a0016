"""Threads over compiled functions that release the GIL: safe under fork, nesting and Ctrl-C."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import count, pairwise
from numbers import Integral
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from mastaba.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 512  # the pool starts a thread only when none is idle


class _Shared:
    """What a forked child must not inherit."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_MOST_THREADS, "mastaba")
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()
_this_thread = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]

_cores = cache(cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`. None is every core, or the share that joblib or Dask gave this worker."""
    if n_jobs is None:
        share = os.environ.get("OMP_NUM_THREADS", "")
        return min(int(share), _cores()) if share.isdigit() and int(share) else _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return min(int(n_jobs), _MOST_THREADS) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


def checkpoint() -> None:
    """Call this in long loops: only the main thread sees Ctrl-C, so the others leave here."""
    for failures in getattr(_this_thread, "watched", ()):
        if failures:
            raise CancelledError


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """After so long, the next `checkpoint` of this job raises CancelledError."""
    outer, expired = getattr(_this_thread, "watched", ()), list[bool]()
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expired.append, [True])
    _this_thread.watched = (*outer, expired)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        _this_thread.watched = outer


def thread_map(job: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """`job` on every item, in order. The caller works too, and the first failure stops the rest."""
    todo = list(items)
    if threads <= 1 or len(todo) <= 1:
        return [job(item) for item in todo]
    slots: list[Any] = [partial(job, item) for item in todo]  # each call gives way to its result
    failures: list[BaseException] = []
    outer = getattr(_this_thread, "watched", ())
    tickets = count()

    def work() -> None:
        _this_thread.watched = (*outer, failures)
        try:
            while (index := next(tickets)) < len(slots):
                checkpoint()
                slots[index] = slots[index]()
        except BaseException as failure:
            failures.append(failure)
        finally:
            _this_thread.watched = outer

    helpers = [_shared.pool.submit(work) for _ in range(min(threads, len(todo)) - 1)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException as interrupt:
        failures.append(interrupt)
        raise
    if failures:
        raise failures[0]
    results = slots.copy()
    slots.clear()  # a cancelled helper waits in the pool's queue, and must not keep arrays alive
    return results


def ahead(items: Iterator[Item], threads: int) -> Generator[Item, None, None]:
    """The same items. With threads to spare, the next is made while the caller works on this one."""
    if threads == 1:
        yield from items
        return
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:
        # The garbage collector may close an abandoned generator in any thread, holding any lock.
        pool.shutdown(wait=False)


def spans(length: int, parts: int, multiple: int = 1) -> list[slice]:
    """Up to `parts` near-equal slices that cover `length`, each starting at a multiple of `multiple`."""
    units = -(-length // multiple)
    parts = max(1, min(parts, units))
    edges = [min(length, units * part // parts * multiple) for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (a controller sees only the libraries already loaded)

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS off our cores, and its rounding the same for any `n_jobs`. Fits may overlap."""
    with _shared.lock:
        if not _shared.blas_users:
            _shared.blas_limit = _blas().limit(limits=1, user_api="blas")
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.blas_users -= 1
            if not _shared.blas_users:
                _shared.blas_limit.restore_original_limits()
