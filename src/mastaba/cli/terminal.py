"""Results go to standard output, everything else to standard error. Users' text stays text in both."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# Control codes and direction overrides can rewrite what a terminal shows.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST_CELL = 100
_displays: list[Any] = []


def prepare() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def safe(text: object) -> str:
    """The text with its control codes spelt out. Line breaks stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object = "") -> None:
    """A result."""
    print(safe(text), flush=True)


def say_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def say_table(header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Aligned columns: the first `left` to the left and the others to the right."""
    from rich.cells import cell_len

    lines = [[_cell(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = (line[at] + pad if at < left else pad + line[at] for at, pad in enumerate(pads))
        say(("  " + "  ".join(cells)).rstrip())


def tell(text: object) -> None:
    """Anything that is not a result."""
    print(safe(text), file=sys.stderr, flush=True)


def warn(text: object) -> None:
    tell(f"Warning: {text}")


@contextmanager
def progress() -> Iterator[None]:
    """Shows what `mastaba.engine.progress` announces: a bar on a terminal, else a line per step."""
    from mastaba.engine.progress import listening

    if not sys.stderr.isatty():
        seen: set[str] = set()

        def log(step: str, done: int, total: int) -> None:
            if step not in seen:
                seen.add(step)
                tell(f"{step}...")

        with listening(log):
            yield
        return

    from rich import progress as bars
    from rich.console import Console

    columns = bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
    console = Console(file=sys.stderr, soft_wrap=True)
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    ) as display:
        task = display.add_task("", total=None)

        def draw(step: str, done: int, total: int) -> None:
            # Rich stops the spinner and the clock for good once a task is complete.
            display.update(task, description=safe(step), completed=done, total=max(total, done) + 0.01)

        _displays.append(display)
        try:
            with listening(draw):
                yield
        finally:
            _displays.remove(display)


@contextmanager
def paused() -> Iterator[None]:
    """Takes the progress bar off the screen, for results that come before the work is over."""
    for display in _displays:
        display.stop()
    yield
    for display in _displays:
        display.start()


def _cell(cell: object) -> str:
    text = safe(cell).replace("\n", "\\n")
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."
