"""From a path, a stream or a DataFrame to a `Source`. The content decides the format, not the name."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from mastaba.files import containers, delimited, libsvm
from mastaba.files.headers import Expected
from mastaba.files.options import Options
from mastaba.files.source import Source

_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError, ValueError)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 1 << 16
_JSON = re.compile(r'\s*(```\w*\s+|(//|#).*\s+)*((\[\s*)?\{\s*"|\[\s*(\[|([-\d.]+|"[^"]*")\s*,))')


@contextmanager
def opened(
    data: Any, options: Options, names: Sequence[str] = (), header: bool = True
) -> Iterator[tuple[Source, Options]]:
    """`names` are columns that it should have, and `header` is the guess where its rows do not tell."""
    if isinstance(data, Source):
        yield data, options
        return
    expected = Expected(names, header)
    stream = sys.stdin.buffer if isinstance(data, str) and data == "-" else data
    if not isinstance(data, str | os.PathLike | io.IOBase):
        yield containers.from_frame(data), replace(options, keep_case=True)
        return
    name = "the stream" if isinstance(data, io.IOBase) else os.fspath(data)
    source = Source("standard input" if name == "-" else name)
    with ExitStack() as cleanup:

        def spooled(parts: Iterable[bytes]) -> Path:
            """A copy on disk, which can be read more than once without holding it in memory."""
            folder = tempfile.TemporaryDirectory(prefix="mastaba-", ignore_cleanup_errors=True)
            copy = Path(cleanup.enter_context(folder), "table")
            with open(copy, "wb") as file:
                file.writelines(parts)
            return copy

        if hasattr(stream, "read"):
            path = spooled(part.encode() if isinstance(part, str) else part for part in _parts(stream))
        elif not (path := Path(name)).is_file():
            path = spooled(_parts(cleanup.enter_context(open(name, "rb"))))
        _choose_reader(source, _unpacked(source, path, spooled), options, expected, spooled)
        yield source, options


def _choose_reader(
    source: Source, path: Path, options: Options, expected: Expected, spooled: Callable[[Any], Path]
) -> None:
    start = _start(path)
    if not start:
        raise source.error("The file is empty.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return containers.open_workbook(source, path, options, expected)
    if options.sheet is not None:
        source.note("It is no workbook, so --sheet has no effect on it.")
    if start.startswith(b"PAR1"):
        return containers.open_parquet(source, path)
    source.encoding = options.encoding or _encoding(source, path)
    try:
        source.encoding = codecs.lookup(source.encoding).name
        if source.encoding != "utf-8":
            with open(path, encoding=source.encoding, newline="") as text:
                path = spooled(part.encode() for part in _parts(text))
    except LookupError:
        raise source.error(f"--encoding {source.encoding} is not one that Python knows.") from None
    except UnicodeError:
        raise source.error(f"It is not {source.encoding} text. Name its encoding with --encoding.") from None
    head = _start(path).decode("utf-8-sig", "replace")
    if _JSON.match(head):
        return containers.open_json(source, path)
    if options.separator is None and libsvm.recognises(head):
        return libsvm.open_libsvm(source, path)
    return delimited.open_delimited(source, path, options, expected, spooled)


def _parts(stream: IO[Any]) -> Iterator[Any]:
    while part := stream.read(1 << 20):
        yield part


def _start(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(_SAMPLE_BYTES)


def _unpacked(source: Source, path: Path, spooled: Callable[[Any], Path]) -> Path:
    start = _start(path)
    try:
        for magic, unpacker in _UNPACKERS.items():
            if start.startswith(magic):
                with unpacker(path) as stream:
                    return spooled(_parts(stream))
        if not start.startswith(b"PK\x03\x04"):
            return path
        with zipfile.ZipFile(path) as archive:
            members = [
                name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
            ]
            if {"[Content_Types].xml", "mimetype"} & set(members):
                return path
            if len(members) == 1:
                return spooled(_parts(archive.open(members[0])))
    except _DAMAGE as error:
        raise source.error(f"It cannot be unpacked: {error}") from None
    raise source.error(f"It is an archive of {len(members)} files, or a model, and not one table.")


def _encoding(source: Source, path: Path) -> str:
    """Judged on the first lines that are not plain ASCII, however far down they are."""
    with open(path, "rb") as file:
        # Cut at a line's end, so that no character is split.
        parts = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES), b"")
        sample = next((part for part in parts if not part.isascii()), b"plain")
    found = charset_normalizer.from_bytes(
        sample[: len(sample) // 2 * 2] if sample.endswith(b"\n") else sample,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,  # a table is not prose, so only what can be decoded counts
        preemptive_behaviour=False,
    )
    for encoding in _ENCODINGS:
        if any(encoding in match.could_be_from_charset for match in found):
            return encoding
    raise source.error("It is not a table in UTF-8, UTF-16 or Windows-1252. Pass --encoding.")
