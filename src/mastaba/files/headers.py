"""Where a table starts in a file or a sheet, and whether its first row holds names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, pairwise
from statistics import median
from typing import NamedTuple

from mastaba.files.options import Options
from mastaba.files.source import BLANKS, Source, name_key, tidy
from mastaba.files.words import NUMBER_GAPS
from mastaba.phrases import counted, shown

HEAD_ROWS = 100
_LEAST_HEAD_ROWS, _HEAD_CELLS = 20, 50_000  # a very wide table is judged on fewer rows
_MOST_TITLE_ROWS = 50
_JUDGED_COLUMNS = 200
_FIGURE = re.compile(r"[-+−($€£¥ ]*[.,]?\d[-\d.,/: ']*([eE][-+]?\d+)?[ %€)]*")  # a number or a date
_LONG_RUN = 8  # this many figures in order are names (years, wavelengths) rather than chance

Row = Sequence[str]


class Expected(NamedTuple):
    """What the caller knows of a table before it is read."""

    names: Sequence[str]
    header: bool

    def hits(self, rows: Sequence[Row]) -> list[int]:
        """How many of the names each row holds. A name that is a number could be anyone's cell."""
        keys = {name_key(name) for name in self.names if not _FIGURE.fullmatch(name)} - {""}
        words = (filterfalse(_FIGURE.fullmatch, row) for row in rows[:_MOST_TITLE_ROWS])
        return [len(keys & set(map(name_key, row))) if keys else 0 for row in words]


def read_header(source: Source, rows: Sequence[Row], options: Options, expected: Expected) -> int:
    """Names the source's columns from the file's first rows. Returns how many of them lie above the data."""
    source.limit_columns(width := max(map(len, rows), default=0))
    rows = rows[: max(_LEAST_HEAD_ROWS, _HEAD_CELLS // (width or 1))]
    fills = [sum(1 for cell in row if cell.strip(BLANKS)) for row in rows]
    if not any(fills):
        raise source.error("The file has no rows.")
    hits = expected.hits(rows)
    if any(hits) and options.header is not False:
        top = max(range(len(hits)), key=lambda at: (hits[at], fills[at]))
        source.header = True
    else:
        top = _first_full_row(rows, fills)
        body = [row for row, fill in zip(rows[top + 1 :], fills[top + 1 :], strict=True) if fill]
        guess = options.header is None
        source.header = _holds_names(rows[top], body, expected.header) if guess else bool(options.header)
        if guess and expected.header and not source.header:
            source.note("The first row looks like data, so it is read as with --no-header.")
    if not source.header:  # a row with gaps is still a row
        top = next((at for at in range(top) if fills[at] > 1 and not rows[at][0].startswith("#")), top)
    if titles := [next(filter(tidy, row)) for row, fill in zip(rows[:top], fills, strict=False) if fill]:
        source.note(f"Skipped {counted(len(titles), 'line')} above the table, from {shown(titles[0])}.")
    if not source.header:
        source.name_columns([str(number) for number in range(1, len(rows[top]) + 1)])
        return top
    body = [row for row, fill in zip(rows[top + 1 :], fills[top + 1 :], strict=True) if fill]
    source.header_cells = _fitted(list(rows[top]), body)
    source.name_columns(source.header_cells)
    return top + 1


def _first_full_row(rows: Sequence[Row], fills: list[int]) -> int:
    used = [at for at, fill in enumerate(fills) if fill]
    lower = used[len(used) // 2 :]
    width = Counter(len(rows[at]) for at in lower).most_common(1)[0][0]
    fill = median(fills[at] for at in lower)
    return next((at for at in used if len(rows[at]) >= width - 1 and fills[at] > 0.6 * fill), used[0])


def _holds_names(first: Row, body: Sequence[Row], if_unsure: bool) -> bool:
    figures, for_names, for_data = [], 0, 0
    body = [row for row in body if row != first]  # a header may be repeated
    for column in {*range(min(len(first), _JUDGED_COLUMNS)), len(first) - 1}:
        cell = tidy(first[column])
        below = [tidy(row[column]) for row in body if len(row) > column]
        below = [other for other in below if other.lower() not in NUMBER_GAPS]
        if _FIGURE.fullmatch(cell):
            figures.append((column, cell))
        elif cell.lower() in NUMBER_GAPS:
            continue
        elif cell in below:
            for_data += 1
        elif below and all(map(_FIGURE.fullmatch, below)):
            return True
        elif len(set(below)) * 2 <= len(below) > 0:
            for_names += 1
    run = [float(cell) for _, cell in sorted(figures) if re.fullmatch(r"\d+(\.\d+)?", cell)]
    in_order = all(a < b for a, b in pairwise(run)) or all(a > b for a, b in pairwise(run))
    counts_from_zero = len(first) > 2 and run == list(range(len(first)))
    if len(run) == len(figures) > 1 and in_order and not for_data and if_unsure:
        return bool(for_names) or counts_from_zero or len(run) >= _LONG_RUN
    for_data += len(figures)
    return for_names > for_data if for_names or for_data else if_unsure


def _fitted(names: list[str], body: Sequence[Row]) -> list[str]:
    """The names, where they or all the rows end in a separator, or where R wrote none for its row numbers."""
    widths = {len(row) for row in body}
    if widths == {len(names) - 1} and not tidy(names[-1]):
        return names[:-1]
    if widths == {len(names) + 1} and not any(tidy(row[-1]) for row in body):
        return [*names, ""]
    if widths == {len(names) + 1} and [row[0] for row in body[:3]] == ["1", "2", "3"]:
        return ["", *names]
    return names
