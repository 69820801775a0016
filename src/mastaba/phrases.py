"""Users' values, and counts of them, as they stand in messages."""

from collections.abc import Iterable, Sequence


def shown(value: object) -> str:
    return repr(value if len(str(value)) <= 60 else f"{str(value)[:57]}...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(values: Iterable[object], most: int = 10) -> str:
    return first_few(list(map(shown, values)), most)


def first_few(phrases: Sequence[str], most: int) -> str:
    return ", ".join(phrases[:most]) + (f" and {len(phrases) - most:,} more" if len(phrases) > most else "")
