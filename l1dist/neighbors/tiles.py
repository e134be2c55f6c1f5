"""SIMD building blocks for the kernels of `eight_bit`. They give the same results on any CPU.

A tile is a few queries (the rows of U) by a few points (consecutive rows of S). Each function here
emits LLVM instructions, so what it "returns" is a value in the compiled kernel.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile is this many queries by this many points.
TILE_QUERIES = 4
TILE_POINTS = 2
# Rows are padded to a multiple of this many bytes, which is one cache line.
ROW_ALIGNMENT = 64

# By CPU feature, best first: the bytes of a register, and the instruction that multiplies them.
_INSTRUCTIONS = {
    "+avx512bw": (64, "llvm.x86.avx512.pmaddubs.w.512"),
    "+avx2": (32, "llvm.x86.avx2.pmadd.ub.sw"),
}
_LANES = ir.VectorType(ir.IntType(16), 16)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Return a vector of the given lanes of `first` and `second`, numbered as if joined."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def _instruction(context: Any) -> tuple[int, str | None]:
    """Return the bytes of a register, and the CPU's instruction to multiply them if it has one."""
    features = context.codegen().magic_tuple()[2].split(",")
    for feature, instruction in _INSTRUCTIONS.items():
        if feature in features:
            return instruction
    return 32, None


def _halves_added(builder: Any, vector: Any) -> Any:
    half = vector.type.count // 2
    low = _shuffle(builder, vector, vector, list(range(half)))
    high = _shuffle(builder, vector, vector, list(range(half, 2 * half)))
    return builder.add(low, high)


def _products(builder: Any, instruction: str | None, unsigned: Any, signed: Any) -> Any:
    """Return the products of two byte vectors, with pairs of lanes added."""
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
    """Return the sums of eight vectors in eight lanes, by shuffles that x86 does in one step."""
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
        vectors = [builder.add(*(_shuffle(builder, *pair, m) for m in masks)) for pair in pairs]
    (sums,) = vectors
    while sums.type.count > 8:
        sums = _halves_added(builder, sums)
    return sums


def _load(builder: Any, array: Any, place: Any, kind: Any) -> Any:
    pointer = builder.bitcast(builder.gep(array.data, [place]), kind.as_pointer())
    return builder.load(pointer, align=1)


def _by_lane(builder: Any, by_query: Any, by_point: Any, j: Any) -> tuple[Any, Any]:
    """Spread a value for each query, and one for each point from j on, over the lanes of a tile."""
    down = _load(builder, by_query, j.type(0), ir.VectorType(ir.IntType(16), TILE_QUERIES))
    across = _load(builder, by_point, j, ir.VectorType(ir.IntType(16), TILE_POINTS))
    lanes = range(TILE_QUERIES * TILE_POINTS)
    return (
        _shuffle(builder, down, down, [lane // TILE_POINTS for lane in lanes]),
        _shuffle(builder, across, across, [lane % TILE_POINTS for lane in lanes]),
    )


def _tile(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """Return half the squared distances of U's rows from rows j and j + 1 of S.

    The intrinsic's arguments are j, U, S, the terms of U, the terms of S, and any further arrays.
    Those further arrays are returned too.
    """
    j = values[0]
    kinds = signature.args[1:]
    arrays = zip(kinds, values[1:], strict=True)
    U, S, u_term, s_term, *others = (context.make_array(k)(context, builder, v) for k, v in arrays)
    width = cgutils.unpack_tuple(builder, S.shape)[1]
    number = j.type
    step, instruction = _instruction(context)
    register = ir.VectorType(ir.IntType(8), step)
    lanes = ir.VectorType(ir.IntType(16), step // 2)
    sums = [cgutils.alloca_once(builder, lanes) for _ in range(TILE_QUERIES * TILE_POINTS)]
    for total in sums:
        builder.store(ir.Constant(lanes, None), total)
    with cgutils.for_range_slice(builder, number(0), width, number(step)) as (k, _):

        def row(array: Any, index: Any) -> Any:
            return _load(builder, array, builder.add(builder.mul(index, width), k), register)

        points = [row(S, builder.add(j, number(b))) for b in range(TILE_POINTS)]
        for a in range(TILE_QUERIES):
            query = row(U, number(a))
            for total, point in zip(sums[a * TILE_POINTS :], points, strict=False):
                more = _products(builder, instruction, query, point)
                builder.store(builder.add(builder.load(total), more), total)
    dots = _summed(builder, [builder.load(total) for total in sums])
    return builder.sub(builder.add(*_by_lane(builder, u_term, s_term, j)), dots), others


@intrinsic
def tile_hits(
    typing: Any, j: Any, U: Any, S: Any, u: Any, s: Any, by_query: Any, by_point: Any
) -> Any:
    """Return a bit for each pair of a tile that is within its query's bound or its point's."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half, bounds = _tile(context, builder, signature, values)
        near = [
            builder.icmp_unsigned("<=", half, b)
            for b in _by_lane(builder, bounds[0], bounds[1], values[0])
        ]
        return builder.zext(builder.bitcast(builder.or_(*near), ir.IntType(8)), ir.IntType(64))

    return types.int64(types.intp, U, S, u, s, by_query, by_point), build


@intrinsic
def store_tile(typing: Any, j: Any, U: Any, S: Any, u: Any, s: Any, out: Any) -> Any:
    """Write a tile to `out`, which has a row for each point and a column for each query."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half, (array,) = _tile(context, builder, signature, values)
        by_point = [a * TILE_POINTS + b for b in range(TILE_POINTS) for a in range(TILE_QUERIES)]
        place = builder.gep(array.data, [builder.mul(values[0], values[0].type(TILE_QUERIES))])
        pointer = builder.bitcast(place, half.type.as_pointer())
        builder.store(_shuffle(builder, half, half, by_point), pointer, align=2)
        return context.get_dummy_value()

    return types.void(types.intp, U, S, u, s, out), build


@intrinsic
def head_distance(typing: Any, X: Any, i: Any, Y: Any, j: Any) -> Any:
    """Return the squared distance of X[i] from Y[j], over whole groups of 16 coordinates only."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            context.make_array(signature.args[a])(context, builder, values[a]) for a in (0, 2)
        ]
        width = cgutils.unpack_tuple(builder, arrays[0].shape)[1]
        number = values[1].type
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
            pairs = (_shuffle(builder, squares, squares, [*range(odd, 16, 2)]) for odd in (0, 1))
            builder.store(builder.add(builder.load(total), builder.add(*pairs)), total)
        add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.IntType(32), [sums]), "llvm.vector.reduce.add.v8i32"
        )
        return builder.call(add, [builder.load(total)])

    return types.int32(X, types.intp, Y, types.intp), build


@intrinsic
def prefetch_row(typing: Any, array: Any, i: Any) -> Any:
    """Start to bring a row of a contiguous matrix into the cache."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrix = context.make_array(signature.args[0])(context, builder, values[0])
        length = cgutils.unpack_tuple(builder, matrix.strides)[0]
        number = values[1].type
        first = builder.gep(
            builder.bitcast(matrix.data, cgutils.voidptr_t), [builder.mul(values[1], length)]
        )
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, number(0), length, number(ROW_ALIGNMENT)) as (k, _):
            builder.call(call, [builder.gep(first, [k]), flag(0), flag(2), flag(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), build
