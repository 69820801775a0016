"""A first run that needs no download."""

import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

import typer

from mastaba.cli import terminal

_COMMANDS = (
    "train tumours.csv --target diagnosis -o tumours.mastaba",
    "predict tumours.mastaba new.csv -o scored.csv",
    "evaluate tumours.mastaba new.csv",
)
_NEW_EVERY = 5
_SHOWN_LINES = 6


def demo(context: typer.Context) -> None:
    """Run train, predict and evaluate on a real table that comes with scikit-learn."""
    folder = Path(tempfile.mkdtemp(prefix="mastaba-demo-"))
    _write_tables(folder)
    terminal.say(
        "The Wisconsin breast cancer table is now in two files: tumours.csv, and a fifth of it in new.csv.\n"
        "The first run after an install also compiles the engine, and is slower for it."
    )
    terminal.say(f"\n$ cd {shlex.quote(str(folder))}")
    with chdir(folder):
        for command in _COMMANDS:
            terminal.say(f"\n$ mastaba {command}")
            context.find_root().command.main(command.split(), "mastaba", standalone_mode=False)
            if command.startswith("predict"):
                terminal.say(f"\n$ head -{_SHOWN_LINES} scored.csv")
                terminal.say("\n".join(Path("scored.csv").read_text().splitlines()[:_SHOWN_LINES]))
    terminal.say("Now on a table of your own: mastaba train DATA --target COLUMN -o MODEL")


def _write_tables(folder: Path) -> None:
    from sklearn.datasets import load_breast_cancer

    from mastaba.files.output import replacing

    bundle = load_breast_cancer(as_frame=True)
    table = bundle.data.assign(diagnosis=bundle.target_names[bundle.target])
    new = table.index % _NEW_EVERY == 0
    for name, rows in ("tumours.csv", table[~new]), ("new.csv", table[new]):
        with replacing(folder / name) as file:
            rows.to_csv(file, index_label="id")
