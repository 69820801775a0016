"""Arguments in, text out. Commands import what they compute with only when run, so `--help` is quick."""

import atexit
import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from mastaba.cli import stego, tables, terminal
from mastaba.cli.demo import demo
from mastaba.cli.export import export
from mastaba.errors import InputError
from mastaba.version import __version__

MISTAKE = 2
_OBJECTS_PER_COLLECTION = 200_000
_EXTRA_OF = {
    "matplotlib": "report",
    "jinja2": "report",
    "PIL": "stego",
    "onnx": "onnx",
    "dask": "dask",
    "distributed": "dask",
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"mastaba {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Kernel SVM classifiers for tables. Start with `mastaba demo`."""


for _command in (demo, tables.train, tables.predict, tables.evaluate, tables.compare, tables.explain, export):
    app.command()(_command)
app.add_typer(stego.app, name="stego")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. A mistake ends in one message and status 2."""
    terminal.prepare()
    if arguments is None:
        _take_over_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            app(arguments, prog_name="mastaba")
    except SystemExit as done:
        return int(done.code or 0)
    except (InputError, OSError, MemoryError, ModuleNotFoundError) as error:
        terminal.tell(f"Error: {_message(error)}")
        return MISTAKE
    return 0


def _take_over_process() -> None:
    # Looking for garbage among the libraries' lasting objects, at import and at exit, would be a third
    # of a small command.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed


def _message(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and (extra := _EXTRA_OF.get(str(error.name).split(".")[0])):
        return f'This needs the {extra} extra. In mastaba\'s folder, run: pip install ".[{extra}]"'
    if isinstance(error, MemoryError):
        return f"This machine ran out of memory. {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
