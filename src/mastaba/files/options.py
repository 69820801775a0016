"""What a user may tell the reader."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mastaba.errors import InputError
from mastaba.phrases import listed

DATE_ORDERS = ("dmy", "mdy", "ymd")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass
class Options:
    """What a file may leave open. The command line has an option for each."""

    header: bool | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    keep_case: bool = False
    category: Sequence[str] = ()
    ids: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("missing", "category", "ids", "drop", "keep"):
            given = getattr(self, name)
            words = [] if given is None else [given] if np.isscalar(given) else given
            setattr(self, name, tuple(map(str, words)))
        if self.separator is not None:
            self.separator = _SEPARATORS.get(self.separator, self.separator)
            if len(self.separator) != 1 or not self.separator.isascii() or self.separator in '"\r\n\0':
                raise InputError(f"--separator takes one character, tab or space, not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes a point or a comma, not {self.decimal!r}.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"--date-order takes {listed(DATE_ORDERS)}, not {self.date_order!r}.")
