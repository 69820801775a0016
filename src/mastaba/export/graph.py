"""Writes an ONNX graph as ordinary expressions."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mastaba.errors import InputError

OPSET = 19  # the first that compares strings
IR_VERSION = 9
MOST_BYTES = 2**31 - 2**24  # a protocol buffer ends at 2 GB, and the operators need some room


class Graph:
    """The operators and constants so far. Its own names never meet one of the `reserved`."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        taken = set(reserved)
        self._names = (name for number in count() if (name := f"t{number}") not in taken)
        self._bytes, self._used = 0, set[str]()

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """The result of one operator. An input that is no Tensor becomes a constant."""
        names = [(part if isinstance(part, Tensor) else self.constant(part)).name for part in inputs]
        self._used.update(names)
        result = Tensor(self, next(self._names))
        self.nodes.append(helper.make_node(kind, names, [result.name], result.name, **attributes))
        return result

    def constant(self, value: Any) -> "Tensor":
        array, tensor = np.asarray(value), Tensor(self, next(self._names))
        self.require_room(array.nbytes)
        self._bytes += array.nbytes
        self.constants.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def used_constants(self) -> list[onnx.TensorProto]:
        """onnxruntime prints a warning for any other."""
        return [constant for constant in self.constants if constant.name in self._used]

    def require_room(self, size: int) -> None:
        if self._bytes + size > MOST_BYTES:
            raise InputError(
                f"This model needs at least {(self._bytes + size) / 1e9:.1f} GB, and an ONNX file holds at "
                "most 2 GB. Train it on fewer rows, or use a smaller method, such as polygon."
            )

    def in_blocks(self, rows: "Tensor", size: int, job: Callable[["Tensor"], "Tensor"]) -> "Tensor":
        """`job` on up to `size` rows at a time, which bounds its memory. Both matrices are of doubles."""
        total = rows.op("Shape", end=1)
        step = total.op("Min", [size])
        padding = self.op("Concat", [0, 0], (-total).op("Mod", step), [0], axis=0)
        shape = self.op("Concat", [-1], step, rows.op("Shape", start=1), axis=0)
        blocks = rows.op("Pad", padding).op("Reshape", shape)
        outer, self.nodes, block = self.nodes, [], Tensor(self, next(self._names))
        takes, gives = ([typed(end.name, float, None, None)] for end in (block, job(block)))
        body, self.nodes = helper.make_graph(self.nodes, block.name, takes, gives), outer
        return blocks.op("Scan", body=body, num_scan_inputs=1).op("Flatten", axis=2).op("Slice", [0], total)


def _binary(kind: str, swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.graph.op(kind, *((other, self) if swapped else (self, other)))


class Tensor:
    """A value in a graph. ONNX converts nothing, so write 1.0 beside doubles and 1 beside indices."""

    __array_ufunc__ = None  # so that `array + tensor` comes here

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(kind, self, *inputs, **attributes)

    def cast(self, dtype: Any) -> "Tensor":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, indices: Any) -> "Tensor":
        return self.op("Gather", indices, axis=1)

    def look_up(self, table: Any) -> "Tensor":
        """`table[self]`."""
        return self.graph.op("Gather", table, self)

    def pick(self, if_true: Any, otherwise: Any) -> "Tensor":
        return self.op("Where", if_true, otherwise)

    def sum(self, axis: int, keep: bool = False) -> "Tensor":
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def known(self) -> "Tensor":
        """Where it is not NaN."""
        return self.op("Equal", self)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __matmul__, __and__ = _binary("Div"), _binary("MatMul"), _binary("And")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")


def typed(name: str, dtype: Any, *shape: int | str | None) -> onnx.ValueInfoProto:
    """An input or output. Text has the dtype `object`."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
