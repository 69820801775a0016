"""How a long job tells whoever is listening where it has got to."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]  # the step's name, parts done, parts in all

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hear from the jobs that this thread starts. The calls may come from other threads."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def announcer() -> Listener:
    """A function that tells this thread's listeners, from any thread."""
    listeners = _listeners.get()

    def announce(step: str, done: int, total: int) -> None:
        for listener in listeners:
            listener(step, done, total)

    return announce


def printing(wanted: bool | int) -> AbstractContextManager[None]:
    """For `verbose`: a line on standard error as each step starts, and every second or so within it."""
    start, last_step, last_time = time.monotonic(), "", 0.0

    def show(step: str, done: int, total: int) -> None:
        nonlocal last_step, last_time
        elapsed = time.monotonic() - start
        if step != last_step or elapsed > last_time + 1:
            last_step, last_time = step, elapsed
            print(f"{elapsed:6.1f} s  {step}{f' {done}/{total}' if total > 1 else ''}", file=sys.stderr)

    return listening(show) if wanted else nullcontext()
