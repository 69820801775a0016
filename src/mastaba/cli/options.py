"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from mastaba.errors import InputError
from mastaba.workflow.methods import EFFORTS


def _some_threads(jobs: int | None) -> int | None:
    if jobs == 0:
        raise InputError("--jobs takes a number of threads from 1 up, or -1 for every core.")
    return jobs


Data = Annotated[
    str,
    Argument(metavar="DATA", help="CSV, TSV, Parquet, xlsx, JSON Lines or LIBSVM. - is standard input."),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A file from `mastaba train` or `mastaba.save`.")]
Target = Annotated[str | None, Option("--target", "-t", metavar="COLUMN", help="The column of labels.")]
Effort = Annotated[str | None, Option(metavar="|".join(EFFORTS), help="How hard the pyramid tunes itself.")]
Metric = Annotated[
    str | None,
    Option(
        metavar="accuracy|balanced-accuracy|f1", help="Pick the decision threshold that is best for this."
    ),
]
Positive = Annotated[str | None, Option(metavar="LABEL", help="The positive class.  [default: the rarer]")]
Seed = Annotated[int, Option(metavar="N", help="Seeds the splits and the method.")]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", metavar="N", callback=_some_threads, help="Threads.  [default: every core]"),
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS|local", help="Work on a Dask cluster. DATA may then be a folder or a quoted pattern."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Report = Annotated[str | None, Option(metavar="OUT.html", help="Also write one self-contained page.")]


def _words(flag: str, metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, Option(flag, metavar=metavar, help=f"{text} May be repeated.")]


def _word(metavar: str, text: str) -> Any:
    return Annotated[str | None, Option(metavar=metavar, help=text)]


# Each is a field of `files.options.Options`.
_READING = {
    "header": Annotated[
        bool | None,
        Option("--header/--no-header", help="Without one, columns are numbered from 1.", show_default=False),
    ],
    "separator": _word("CHAR", "Between cells: one character, tab or space."),
    "encoding": _word("NAME", "Of a text file that is not UTF-8, UTF-16 or Windows-1252."),
    "sheet": _word("NAME", "A workbook's sheet, by name or number."),
    "decimal": _word(".|,", "The decimal mark, which settles 1,234."),
    "date_order": _word("dmy|mdy|ymd", "Settles 03/04/2023."),
    "missing": _words("--missing", "WORD", "A word that stands for a gap."),
    "keep_case": Annotated[
        bool | None, Option("--keep-case", help="Never merge spellings such as PLUS and Plus.")
    ],
    "ids": _words("--id", "COLUMN", "An ID: not learned from, and carried into predictions."),
    "drop": _words("--drop", "COLUMN", "A column to leave out."),
}
_KINDS = {
    "keep": _words("--keep", "COLUMN", "A column to use, though it looks like an ID or is constant."),
    "category": _words("--category", "COLUMN", "A column to read as categories."),
}


def reads_table(decides_kinds: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the reader's options, which it takes as `**options`."""
    added = _READING | (_KINDS if decides_kinds else {})

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_options(**given: Any) -> None:
            command(
                **{name: value for name, value in given.items() if name not in added or value is not None}
            )

        *own, _ = inspect.signature(command).parameters.values()
        keyword = inspect.Parameter.KEYWORD_ONLY
        more = [
            inspect.Parameter(name, keyword, default=None, annotation=hint) for name, hint in added.items()
        ]
        with_options.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *more)}
        return with_options

    return decorate
