"""A SIMD value for compiled code: `Lanes`, a run of floats that stays in vector registers.

numba vectorises neither exp nor a register-tiled matrix product, so the hot loops say it themselves.
The code is plain LLVM vector arithmetic, which LLVM fits to any processor. A plain number beside
`Lanes` counts for every lane. Nothing here checks bounds. Use it only in strictly compiled code:
reordered arithmetic would undo the rounding that `exp2` relies on.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Six running sums of this size must fit in the registers: 32 of 64 bytes, else 16 of 32 or 32 of 16.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
BYTES = 256 if "+avx512f" in _FEATURES else 64
CACHE_LINE = 64

# By float width: fraction bits, the degree that gives 2**x to rounding, and the largest power of two
# allowed. That limit keeps products of kernel values clear of denormals, which are slow.
_EXP2 = {32: (23, 6, 60.0), 64: (52, 11, 500.0)}


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(
            manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count)
        )


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, lanes.dtype), cgutils.int32_t(0))
    return builder.shuffle_vector(
        first, blank, ir.Constant(ir.VectorType(cgutils.int32_t, lanes.count), None)
    )


def _llvm(builder: Any, name: str, *arguments: Any) -> Any:
    kind = arguments[0].type
    vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if vector else kind.intrinsic_name
    signature = ir.FunctionType(kind, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), arguments
    )


def _all(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _bits(builder: Any, lanes: Any) -> Any:
    count = lanes.type.count
    return builder.bitcast(lanes, ir.VectorType(ir.IntType(BYTES * 8 // count), count))


def _lanewise(emit: Callable[..., Any], function: Any, arity: int) -> Any:
    """Teach numba `function` on any mix of lanes and numbers. `emit` gets the builder, then vectors."""

    def result(*kinds: Any) -> Lanes | None:
        return next((kind for kind in kinds if isinstance(kind, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, signature.return_type) for pair in pairs))

    typers = [
        lambda a: result(a),
        lambda a, b: result(a, b),
        lambda a, b, c: result(a, b, c),
        lambda a, b, c, d: result(a, b, c, d),
    ]
    type_callable(function)(lambda _: typers[arity - 1])
    for first_lanes in range(arity):
        kinds = [types.Number] * first_lanes + [Lanes] + [types.Any] * (arity - first_lanes - 1)
        lower_builtin(function, *kinds)(lower)
    return function


def _operation(emit: Callable[..., Any]) -> Any:
    return _lanewise(emit, emit, emit.__code__.co_argcount - 1)


_lanewise(ir.IRBuilder.fadd, operator.add, 2)
_lanewise(ir.IRBuilder.fsub, operator.sub, 2)
_lanewise(ir.IRBuilder.fmul, operator.mul, 2)
_lanewise(ir.IRBuilder.fdiv, operator.truediv, 2)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


larger, smaller = _operation(_larger), _operation(_smaller)


@_operation
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _llvm(builder, "fmuladd", a, b, c)


@_operation
def magnitude(builder: Any, x: Any) -> Any:
    return _llvm(builder, "fabs", x)


@_operation
def root(builder: Any, x: Any) -> Any:
    return _llvm(builder, "sqrt", x)


@_operation
def if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@_operation
def rough_inverse(builder: Any, x: Any) -> Any:
    """1 / x within an eighth, for x above 0, by negating the exponent. Enough to rank by."""
    one = _bits(builder, _all(x, 1.0))
    return builder.bitcast(builder.sub(builder.add(one, one), _bits(builder, x)), x.type)


@_operation
def exp2(builder: Any, x: Any) -> Any:
    """2 ** x for x up to 0, to rounding, and exactly 1 at 0."""
    fraction_bits, degree, limit = _EXP2[BYTES * 8 // x.type.count]
    x = _larger(builder, x, _all(x, -limit))
    shift = _all(x, 1.5 * 2.0**fraction_bits)  # adding it leaves the nearest integer in the low bits
    shifted = builder.fadd(x, shift)
    fraction = builder.fsub(x, builder.fsub(shifted, shift))
    nodes = np.cos(np.pi * (np.arange(4 * degree) + 0.5) / (4 * degree)) / 2
    terms = [*np.polyfit(nodes, np.expm1(nodes * np.log(2)) / nodes, degree - 1).tolist(), 1.0]
    power = _all(x, terms[0])
    for term in terms[1:]:
        power = _llvm(builder, "fmuladd", power, fraction, _all(x, term))
    whole = _bits(builder, shifted)
    exponent = builder.shl(whole, _all(whole, fraction_bits))
    return builder.bitcast(builder.add(_bits(builder, power), exponent), x.type)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, offset = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.gep(data, [context.cast(builder, values[1], offset, types.intp)])


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset]`, without the test for a negative index."""
    return array.dtype(array, offset), lambda context, builder, *call: builder.load(
        _address(context, builder, *call)
    )


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The lanes that start at `array.flat[offset]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(
            builder.bitcast(_address(context, builder, signature, values), vector.as_pointer()), align=4
        )

    return Lanes(array.dtype)(array, offset), lower


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return (types.void(array, offset, lanes), lower) if lanes == Lanes(array.dtype) else None


@intrinsic
def filled(_: Any, array: Any, value: Any) -> Any:
    """Lanes of the array's type that all hold `value`."""
    lanes = Lanes(array.dtype)
    return lanes(array, value), lambda context, builder, _, values: _broadcast(
        context, builder, values[1], value, lanes
    )


@intrinsic
def lane_count(_: Any, array: Any) -> Any:
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Lanes(array.dtype).count)


def _folded(combine: Callable[..., Any]) -> Any:
    """A function from lanes to one number, which combines their halves until one lane is left."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = values[0]
        while (half := rest.type.count // 2) > 0:
            picks = (
                ir.Constant(ir.VectorType(cgutils.int32_t, half), list(range(at, at + half)))
                for at in (0, half)
            )
            rest = combine(builder, *(builder.shuffle_vector(rest, rest, pick) for pick in picks))
        return builder.extract_element(rest, cgutils.int32_t(0))

    return intrinsic(lambda _, lanes: (lanes.dtype(lanes), lower))


greatest = _folded(_larger)
lane_total = _folded(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def add_square(_: Any, total: Any, x: Any) -> Any:
    """`total + x * x` on plain numbers, rounded as `multiply_add` rounds it."""
    return x(x, x), lambda _, builder, __, values: _llvm(builder, "fmuladd", values[1], values[1], values[0])


def padded(length: int, dtype: Any) -> int:
    """Room for whole lanes. An odd number of them, so that a matrix's rows do not share cache sets."""
    count = BYTES // np.dtype(dtype).itemsize
    return (-(-length // count) | 1) * count
