"""How a long job tells whoever is listening where it has got to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
