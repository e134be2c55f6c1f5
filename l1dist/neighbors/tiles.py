"""SIMD pieces for the kernels of `eight_bit`. They give the same results on any CPU."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile is this many queries by this many points, and its rows are whole steps of so many bytes.
TALL, WIDE, STEP = 4, 2, 64

# By CPU feature, best first: the bytes of a register, and the instruction that multiplies them.
_INSTRUCTIONS = {
    "+avx512bw": (64, "llvm.x86.avx512.pmaddubs.w.512"),
    "+avx2": (32, "llvm.x86.avx2.pmadd.ub.sw"),
}
_LANES = ir.VectorType(ir.IntType(16), 16)


def _picked(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def _instruction(context: Any) -> tuple[int, str | None]:
    features = context.codegen().magic_tuple()[2].split(",")
    return next((found for name, found in _INSTRUCTIONS.items() if name in features), (32, None))


def _halves_added(builder: Any, vector: Any) -> Any:
    half = vector.type.count // 2
    return builder.add(
        *(_picked(builder, vector, vector, [*range(s, s + half)]) for s in (0, half))
    )


def _products(builder: Any, instruction: str | None, unsigned: Any, signed: Any) -> Any:
    """The products of two byte vectors, with pairs of lanes added."""
    count = unsigned.type.count
    if instruction:
        kind = ir.FunctionType(ir.VectorType(ir.IntType(16), count // 2), [unsigned.type] * 2)
        call = cgutils.get_or_insert_function(builder.module, kind, instruction)
        return builder.call(call, [unsigned, signed])
    wide = ir.VectorType(ir.IntType(16), count)
    return _halves_added(
        builder, builder.mul(builder.sext(unsigned, wide), builder.sext(signed, wide))
    )


def _summed(builder: Any, vectors: list[Any]) -> Any:
    """Eight lanes with the sums of eight vectors, by the shuffles that x86 does in one step."""
    count = vectors[0].type.count
    for run in (1, 2, 4):
        masks = [
            [
                count * side + base + start + at + k
                for base in range(0, count, 8)
                for at in range(0, 4, run)
                for side in (0, 1)
                for k in range(run)
            ]
            for start in (0, 4)
        ]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.add(*(_picked(builder, *pair, m) for m in masks)) for pair in pairs]
    (sums,) = vectors
    while sums.type.count > 8:
        sums = _halves_added(builder, sums)
    return sums


def _load(builder: Any, array: Any, place: Any, kind: Any) -> Any:
    pointer = builder.bitcast(builder.gep(array.data, [place]), kind.as_pointer())
    return builder.load(pointer, align=1)


def _by_lane(builder: Any, tall: Any, wide: Any, j: Any) -> tuple[Any, Any]:
    """A value for each query and one for each point from j on, spread over a tile's lanes."""
    down = _load(builder, tall, j.type(0), ir.VectorType(ir.IntType(16), TALL))
    across = _load(builder, wide, j, ir.VectorType(ir.IntType(16), WIDE))
    lanes = range(TALL * WIDE)
    return (
        _picked(builder, down, down, [lane // WIDE for lane in lanes]),
        _picked(builder, across, across, [lane % WIDE for lane in lanes]),
    )


def _tile(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """Half the squared distances of U's rows from rows j and j + 1 of S; the other arrays."""
    j, kinds = values[0], signature.args[1:]
    arrays = zip(kinds, values[1:], strict=True)
    U, S, u_term, s_term, *others = (context.make_array(k)(context, builder, v) for k, v in arrays)
    width, number = cgutils.unpack_tuple(builder, S.shape)[1], j.type
    step, instruction = _instruction(context)
    register, lanes = ir.VectorType(ir.IntType(8), step), ir.VectorType(ir.IntType(16), step // 2)
    sums = [cgutils.alloca_once(builder, lanes) for _ in range(TALL * WIDE)]
    for total in sums:
        builder.store(ir.Constant(lanes, None), total)
    with cgutils.for_range_slice(builder, number(0), width, number(step)) as (k, _):

        def row(array: Any, index: Any) -> Any:
            return _load(builder, array, builder.add(builder.mul(index, width), k), register)

        points = [row(S, builder.add(j, number(b))) for b in range(WIDE)]
        for a in range(TALL):
            query = row(U, number(a))
            for total, point in zip(sums[a * WIDE :], points, strict=False):
                more = _products(builder, instruction, query, point)
                builder.store(builder.add(builder.load(total), more), total)
    dots = _summed(builder, [builder.load(total) for total in sums])
    return builder.sub(builder.add(*_by_lane(builder, u_term, s_term, j)), dots), others


@intrinsic
def hits_of(typing: Any, j: Any, U: Any, S: Any, u: Any, s: Any, tall: Any, wide: Any) -> Any:
    """A bit for each pair of a tile that is within its query's bound or its point's."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half, bounds = _tile(context, builder, signature, values)
        near = [
            builder.icmp_unsigned("<=", half, b)
            for b in _by_lane(builder, bounds[0], bounds[1], values[0])
        ]
        return builder.zext(builder.bitcast(builder.or_(*near), ir.IntType(8)), ir.IntType(64))

    return types.int64(types.intp, U, S, u, s, tall, wide), build


@intrinsic
def put_tile(typing: Any, j: Any, U: Any, S: Any, u: Any, s: Any, out: Any) -> Any:
    """Write a tile to `out`, which has a row for each point and a column for each query."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half, (array,) = _tile(context, builder, signature, values)
        by_point = [a * WIDE + b for b in range(WIDE) for a in range(TALL)]
        place = builder.gep(array.data, [builder.mul(values[0], values[0].type(TALL))])
        pointer = builder.bitcast(place, half.type.as_pointer())
        builder.store(_picked(builder, half, half, by_point), pointer, align=2)
        return context.get_dummy_value()

    return types.void(types.intp, U, S, u, s, out), build


@intrinsic
def head_distance(typing: Any, X: Any, i: Any, Y: Any, j: Any) -> Any:
    """The squared distance of two rows over their whole runs of 16 coordinates."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            context.make_array(signature.args[a])(context, builder, values[a]) for a in (0, 2)
        ]
        width, number = cgutils.unpack_tuple(builder, arrays[0].shape)[1], values[1].type
        starts = [builder.mul(values[a], width) for a in (1, 3)]
        run, sums = (ir.VectorType(ir.IntType(32), lanes) for lanes in (16, 8))
        total = cgutils.alloca_once_value(builder, ir.Constant(sums, None))
        with cgutils.for_range_slice(
            builder, number(0), builder.and_(width, number(-16)), number(16)
        ) as (k, _):
            x, y = (
                builder.sext(
                    _load(builder, array, builder.add(start, k), ir.VectorType(ir.IntType(8), 16)),
                    _LANES,
                )
                for array, start in zip(arrays, starts, strict=True)
            )
            gap = builder.sext(builder.sub(x, y), run)
            squares = builder.mul(gap, gap)
            pairs = (_picked(builder, squares, squares, [*range(odd, 16, 2)]) for odd in (0, 1))
            builder.store(builder.add(builder.load(total), builder.add(*pairs)), total)
        add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.IntType(32), [sums]), "llvm.vector.reduce.add.v8i32"
        )
        return builder.call(add, [builder.load(total)])

    return types.int32(X, types.intp, Y, types.intp), build


@intrinsic
def ask_for_row(typing: Any, array: Any, i: Any) -> Any:
    """Start to bring a row of a contiguous matrix into the cache."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrix = context.make_array(signature.args[0])(context, builder, values[0])
        length, number = cgutils.unpack_tuple(builder, matrix.strides)[0], values[1].type
        first = builder.gep(
            builder.bitcast(matrix.data, cgutils.voidptr_t), [builder.mul(values[1], length)]
        )
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, number(0), length, number(STEP)) as (k, _):
            builder.call(call, [builder.gep(first, [k]), flag(0), flag(2), flag(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), build
