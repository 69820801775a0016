"""A model as one zip of JSON and arrays. There is no pickle, so opening a stranger's model runs no code."""

import json
import math
import os
import sys
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mastaba.engine.arrays import Array
from mastaba.errors import InputError
from mastaba.files.model_tree import ARRAY_KINDS, Describer, rebuild
from mastaba.files.output import replacing
from mastaba.stages.base import require
from mastaba.version import __version__

FORMAT = 1
_TREE, _ARRAYS = "mastaba.json", "arrays.npy"
_NAME_AT = 30  # a zip starts with this many bytes, then the name of its first member
_ALIGNMENT = 64  # every array starts on a multiple of it
_READ_BYTES = 1 << 20


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fitted model. If that fails, an older file at `path` stays whole."""
    if isinstance(model, str | os.PathLike):
        raise InputError("The model comes first: save(model, path).")
    describer = Describer()
    tree = describer.describe(model, "model")
    check_is_fitted(model)
    arrays = [np.asarray(array, array.dtype.newbyteorder("<")) for array in describer.arrays]
    layout = [[array.dtype.str, array.shape, "F" if array.flags.fnc else "C"] for array in arrays]
    text = json.dumps({"format": FORMAT, "version": __version__, "model": tree, "arrays": layout})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), text)  # no date, so equal models give equal files
        with archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as member:
            _write_arrays(member, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """The model that `save` wrote. Raises InputError if the file is foreign, damaged or too new."""
    with open(path, "rb") as file:
        if file.read(_NAME_AT + len(_TREE))[_NAME_AT:] != _TREE.encode():
            raise InputError(f"{path} is not a mastaba model.")
        try:
            with zipfile.ZipFile(file) as archive:
                size = os.fstat(file.fileno()).st_size
                for member in archive.infolist():
                    stored = member.compress_type == zipfile.ZIP_STORED and member.file_size <= size
                    require(stored, "a part claims more room than the file has")
                contents = json.loads(archive.read(_TREE))
                if contents["format"] == FORMAT:
                    return _model(contents, archive)
                require(contents["format"] > FORMAT, "its format is unknown")
                needs = f"format {contents['format']:d}, written by mastaba {contents['version']!r:.30}"
        except Exception as fault:  # altered bytes can make any line above fail in any way
            raise InputError(f"{path} is a damaged model file: {ascii(str(fault))[1:-1]:.200}.") from fault
    raise InputError(
        f"{path} has the newer {needs}. This is mastaba {__version__}, which reads format {FORMAT}. "
        "Upgrade to open it."
    )


def _model(contents: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    with archive.open(_ARRAYS) as member:
        arrays = _read_arrays(member, archive.getinfo(_ARRAYS).file_size, contents["arrays"])
    model = rebuild(contents["model"], arrays)
    require(isinstance(model, BaseEstimator), "it holds no model")
    model.check()
    return model


def _write_arrays(member: IO[bytes], arrays: list[Array]) -> None:
    """All in one vector of bytes, since a zip member each would cost more than the data of a small cell."""
    total = sum(array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays)
    npy.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (total,)})
    for array in arrays:
        member.write(array.ravel("F" if array.flags.fnc else "C").view(np.uint8).data)
        member.write(bytes(-array.nbytes % _ALIGNMENT))


def _read_arrays(member: IO[bytes], size: int, layout: list[Any]) -> list[Array]:
    """Views of one block of memory, which is no larger than the file."""
    npy.read_magic(member)
    npy.read_array_header_1_0(member)
    block = np.empty(size - member.tell(), np.uint8)
    for start in range(0, len(block), _READ_BYTES):
        part = block[start : start + _READ_BYTES]
        require(member.readinto(part) == len(part), "its arrays are cut short")  # type: ignore[attr-defined]
    arrays, start = [], 0
    for name, shape, order in layout:
        dtype = np.dtype(name)
        require(dtype.kind in ARRAY_KINDS and dtype.itemsize, "an array has an unknown type")
        require(all(type(length) is int and 0 <= length < 2**40 for length in shape), "a shape is wrong")
        cells = block[start : start + math.prod(shape) * dtype.itemsize]
        if dtype.kind in "Ub":
            unit, largest = ("<u4", sys.maxunicode) if dtype.kind == "U" else ("u1", 1)
            require(cells.view(unit).max(initial=0) <= largest, "an array has impossible values")
        array = cells.view(dtype).reshape(shape, order=order)
        arrays.append(np.asarray(array, dtype.newbyteorder("=")))
        start += len(cells) + -len(cells) % _ALIGNMENT
    require(start == len(block), "its arrays and their list differ")
    return arrays
