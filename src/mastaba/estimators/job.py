"""What a model remembers of the file that it was trained on."""

from dataclasses import dataclass, field, fields


@dataclass(frozen=True)
class Job:
    """The columns' roles, and the spellings to fall back on where a new file leaves them open."""

    target: str = ""
    ids: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # every column of the file, in order
    header: bool = True
    separator: str = ""
    decimal: str = ""
    date_order: str = ""
    missing: tuple[str, ...] = ()
    keep_case: bool = False
    units: dict[str, str] = field(default_factory=dict)  # "%" or a word that follows a column's numbers
    sizes: dict[str, float] = field(default_factory=dict)  # a typical size, which tells 12% from 0.12
    first_index: int = -1  # of a LIBSVM file: 0 or 1

    def order_of(self, columns: list[str]) -> list[str]:
        """The columns in the order that the file had them."""
        places = {name: place for place, name in enumerate(self.names)}
        return sorted(columns, key=lambda name: places.get(name, 0))

    def check(self) -> None:
        blank = Job()
        if any(type(getattr(self, f.name)) is not type(getattr(blank, f.name)) for f in fields(self)):
            raise ValueError("a fact about the training file has the wrong type")
        words = (*self.ids, *self.names, *self.missing, *self.units, *self.units.values(), *self.sizes)
        if not (
            all(isinstance(word, str) for word in words)
            and all(isinstance(size, float) and size > 0 for size in self.sizes.values())
            and self.decimal in ("", ".", ",")
            and self.date_order in ("", "dmy", "mdy", "ymd")
            and self.first_index in (-1, 0, 1)
        ):
            raise ValueError("a fact about the training file is out of range")
