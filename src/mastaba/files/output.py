"""The one way that a file gets written."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mastaba.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` only once it is whole."""
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe must not be renamed over
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        with open(draft, "rb+") as written:  # the writer may have closed its own handle
            os.fsync(written.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: str | os.PathLike[str], *others: object) -> None:
    """Refuses, before any work, a path that cannot be written or that is among a command's `others`."""
    target = Path(path)
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise InputError(f"Cannot write {path}: it is a folder. Give a file's name.")
    if path in ("", "-"):
        raise InputError(f"Cannot write {path!r}: this output needs a file's name.")
    if target.exists() and not target.is_file():
        return
    paths = (other for other in others if isinstance(other, str | os.PathLike))
    for other in (Path("/dev/stdin" if other == "-" else other) for other in paths):
        if other.resolve() == target.resolve() or (
            other.exists() and target.exists() and other.samefile(path)
        ):
            raise InputError(f"Cannot write {path}: it is an input, or another output, of this command.")
    folder = target.resolve().parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
