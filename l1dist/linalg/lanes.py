"""Sixteen columns of a row as one SIMD value, for numba kernels.

Rows of Q are short and their length is known only at run time, so the compiler leaves loops over
them scalar. With masked vectors one compiled kernel serves every length, and rows need no padding.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_INT = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of `WIDTH` floats in one SIMD value."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


def _splat(builder: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), None)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, WIDTH), None))


def _place(context: Any, builder: Any, kind: Any, value: Any, row: Any, column: Any) -> Any:
    """Return the address of `value[row, column]`, the mask of lanes in the row, and the height."""
    array = context.make_array(kind)(context, builder, value)
    height, width = cgutils.unpack_tuple(builder, array.shape)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    left = _splat(builder, builder.trunc(builder.sub(width, column), _INT))
    lanes = ir.Constant(ir.VectorType(_INT, WIDTH), [_INT(lane) for lane in range(WIDTH)])
    return address, builder.icmp_signed("<", lanes, left), height


def _stacked_place(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the address and the mask for the arguments of `load`."""
    owned, halo, row, column = values
    kinds = signature.args
    near, mask, height = _place(context, builder, kinds[0], owned, row, column)
    far, _, _ = _place(context, builder, kinds[1], halo, builder.sub(row, height), column)
    return builder.select(builder.icmp_signed("<", row, height), near, far), mask


def _call(builder: Any, name: str, returns: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _less(builder: Any, vector: Any, bound: Any) -> Any:
    less = builder.fcmp_ordered("<", vector, _splat(builder, bound))
    return builder.zext(builder.bitcast(less, ir.IntType(WIDTH)), ir.IntType(64))


def _is_block(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == 2 and kind.layout == "C"


@intrinsic
def load(typing: Any, owned: Any, halo: Any, row: Any, column: Any) -> Any:
    """Return `WIDTH` values of a row from `column` on, with zeros past the row's end.

    Rows are numbered through `owned`, and then on through `halo`.
    """
    if not (_is_block(owned) and _is_block(halo) and owned.dtype == halo.dtype):
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = _stacked_place(context, builder, signature, values)
        vector = context.get_value_type(signature.return_type)
        bits = owned.dtype.bitwidth
        pointer = builder.bitcast(address, vector.as_pointer())
        arguments = [pointer, _INT(bits // 8), mask, ir.Constant(vector, None)]
        return _call(builder, f"llvm.masked.load.v{WIDTH}f{bits}.p0", vector, arguments)

    return Lanes(owned.dtype)(owned, halo, types.intp, types.intp), build


@intrinsic
def prefetch(typing: Any, owned: Any, halo: Any, row: Any, column: Any) -> Any:
    """Start to fetch what `load` will read, which can straddle two cache lines."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _stacked_place(context, builder, signature, values)[0]
        for offset in (0, WIDTH - 1):
            pointer = builder.bitcast(builder.gep(address, [_INT(offset)]), cgutils.voidptr_t)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, _INT(0), _INT(3), _INT(1)])
        return context.get_dummy_value()

    return types.void(owned, halo, types.intp, types.intp), build


@intrinsic
def store(typing: Any, block: Any, row: Any, column: Any, value: Any) -> Any:
    """Write the lanes that fall inside the row."""
    if not (_is_block(block) and value == Lanes(block.dtype)):
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask, _ = _place(context, builder, block, *values[:3])
        pointer = builder.bitcast(address, values[3].type.as_pointer())
        bits = block.dtype.bitwidth
        arguments = [values[3], pointer, _INT(bits // 8), mask]
        _call(builder, f"llvm.masked.store.v{WIDTH}f{bits}.p0", ir.VoidType(), arguments)
        return context.get_dummy_value()

    return types.void(block, types.intp, types.intp, value), build


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """Return the sum of the lanes, found by adding halves."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        half = WIDTH // 2
        while half:
            picks = [[_INT(start + lane) for lane in range(half)] for start in (0, half)]
            masks = [ir.Constant(ir.VectorType(_INT, half), pick) for pick in picks]
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, m) for m in masks))
            half //= 2
        return builder.extract_element(vector, _INT(0))

    return value.dtype(value), build


@intrinsic
def below(typing: Any, value: Any, bound: Any) -> Any:
    """Return an integer whose bit k is set if lane k is less than `bound`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _less(builder, *values)

    return types.int64(value, value.dtype), build


@intrinsic
def count_below(typing: Any, value: Any, bound: Any) -> Any:
    """Return how many lanes are less than `bound`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(_less(builder, *values))

    return types.int64(value, value.dtype), build


@intrinsic
def lesser(typing: Any, left: Any, right: Any) -> Any:
    """Return the minimum of two vectors, lane by lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), *values)

    return left(left, left), build


@intrinsic
def lane(typing: Any, value: Any, k: Any) -> Any:
    """Return the number in lane k."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return value.dtype(value, types.intp), build


def _define(function: Any, instruction: str) -> None:
    """Define `lanes <op> lanes` and `lanes <op> number`."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            other = values[1] if right == left else _splat(builder, values[1])
            return getattr(builder, instruction)(values[0], other, flags=("contract",))

        return left(left, left if right == left else left.dtype), build

    @overload(function)
    def _(left: Any, right: Any) -> Any:
        if not isinstance(left, Lanes):
            return None

        def operate(left: Any, right: Any) -> Any:
            return apply(left, right)

        return operate


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
