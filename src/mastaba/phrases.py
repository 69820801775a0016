"""Users' values, and counts of them, as they stand in messages."""

from collections.abc import Callable, Iterable


def shown(value: object) -> str:
    return repr(value if len(str(value)) <= 60 else f"{str(value)[:57]}...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(values: Iterable[object], most: int = 10, show: Callable[[object], str] = shown) -> str:
    values = list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(show, values[:most])) + more
