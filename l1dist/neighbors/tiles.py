"""SIMD building blocks for the kernels of `eight_bit`. They give the same results on any CPU.

A tile is `TILE_QUERIES` queries by `TILE_POINTS` consecutive points. As in a fast matrix product,
the queries are first packed into a *panel*, of which each row has the same four coordinates of
every query. Four coordinates of a point then multiply a whole row at once, and each query's sum
stays in a lane of its own.

Each function here emits LLVM instructions, so what it "returns" is a value in the compiled kernel.
"""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile is this many queries by this many points.
TILE_QUERIES = 32
TILE_POINTS = 8
# A row of a panel has this many coordinates of each query.
GROUP = 4
# Rows are padded to a multiple of this many bytes, which is one cache line.
ROW_ALIGNMENT = 64
# The CPU's instructions need one factor unsigned, so this is added to a panel's coordinates.
OFFSET = 64
# Exact distances are summed over this many coordinates at a time.
HEAD_RUN = 32

_INT8 = ir.IntType(8)
_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)
_BY_QUERY = ir.VectorType(_INT16, TILE_QUERIES)


@dataclass(frozen=True)
class Multiplier:
    """A way to multiply unsigned bytes by signed ones, and to add up the products."""

    feature: str | None  # what the CPU must have, as LLVM names it
    instruction: str | None  # without one, the compiler chooses
    register_bytes: int
    products_per_lane: int  # how many neighbouring products it adds into one lane
    points_at_once: int  # for how many points the sums fit in the CPU's registers

    @property
    def sums(self) -> Any:
        """The type of the running sums for one register of bytes."""
        lane = _INT32 if self.products_per_lane == GROUP else _INT16
        return ir.VectorType(lane, self.register_bytes // self.products_per_lane)


# The best comes first. The last needs nothing of the CPU.
MULTIPLIERS = (
    Multiplier("+avx512vnni", "llvm.x86.avx512.vpdpbusd.512", 64, 4, 8),
    Multiplier("+avx512bw", "llvm.x86.avx512.pmaddubs.w.512", 64, 2, 8),
    Multiplier("+avxvnni", "llvm.x86.avx512.vpdpbusd.256", 32, 4, 2),
    Multiplier("+avx2", "llvm.x86.avx2.pmadd.ub.sw", 32, 2, 2),
    Multiplier(None, None, 16, 1, 1),
)


def usable_multipliers(context: Any) -> list[Multiplier]:
    """Return the multipliers of the CPU for which numba's `context` compiles, the best first."""
    features = [*context.codegen().magic_tuple()[2].split(","), None]
    return [multiplier for multiplier in MULTIPLIERS if multiplier.feature in features]


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Return a vector of the given lanes of `first` and `second`, numbered as if joined."""
    mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    """Return a vector with `value` in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, 1), None)
    single = builder.insert_element(empty, value, _INT32(0))
    return _shuffle(builder, single, single, [0] * lanes)


def _call(builder: Any, name: str, returns: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _load(builder: Any, start: Any, place: Any, kind: Any) -> Any:
    """Return the value of type `kind` that begins `place` elements after the pointer `start`."""
    pointer = builder.bitcast(builder.gep(start, [place]), kind.as_pointer())
    return builder.load(pointer, align=1)


def _store(builder: Any, start: Any, place: Any, value: Any) -> None:
    pointer = builder.bitcast(builder.gep(start, [place]), value.type.as_pointer())
    builder.store(value, pointer, align=1)


def _arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return the arguments of an intrinsic, with each array as a record of its data and shape."""
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _width(builder: Any, matrix: Any) -> Any:
    return cgutils.unpack_tuple(builder, matrix.shape)[1]


def _row(builder: Any, matrix: Any, i: Any) -> Any:
    """Return a pointer to row i of a contiguous matrix."""
    return builder.gep(matrix.data, [builder.mul(i, _width(builder, matrix))])


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Return the columns of a square of vectors, by interleaving its halves again and again."""
    size = len(rows)
    half = size // 2
    interleaved = [lane + side for lane in range(size) for side in (0, size)]
    for _ in range(half.bit_length()):
        rows = [
            _shuffle(builder, upper, lower, lanes)
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for lanes in (interleaved[:size], interleaved[size:])
        ]
    return rows


@intrinsic
def pack_panel(typing: Any, values: Any, queries: Any, panel: Any) -> Any:
    """Fill `panel` from the `TILE_QUERIES` rows `values[queries]`, with `OFFSET` added."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, queries, panel = _arguments(context, builder, signature, arguments)
        width = _width(builder, values)
        number = width.type
        offset = _splat(builder, _INT8(OFFSET), ROW_ALIGNMENT)
        # One cache line from each of this many queries makes a square of groups.
        side = ROW_ALIGNMENT // GROUP
        groups = ir.VectorType(_INT32, side)
        for first in range(0, TILE_QUERIES, side):
            rows = [_load(builder, queries.data, number(first + a), number) for a in range(side)]
            starts = [_row(builder, values, row) for row in rows]
            each_line = cgutils.for_range_slice(builder, number(0), width, number(ROW_ALIGNMENT))
            with each_line as (k, _):
                lines = [_load(builder, start, k, offset.type) for start in starts]
                square = [builder.bitcast(builder.add(line, offset), groups) for line in lines]
                top = _row(builder, panel, builder.udiv(k, number(GROUP)))
                for down, column in enumerate(_transposed(builder, square)):
                    _store(builder, top, number((down * TILE_QUERIES + first) * GROUP), column)
        return context.get_dummy_value()

    return types.void(values, queries, panel), build


def _multiply_add(builder: Any, multiplier: Multiplier, sums: Any, left: Any, right: Any) -> Any:
    """Return `sums` plus the products of the unsigned bytes `left` and the signed bytes `right`."""
    if multiplier.instruction is None:
        products = builder.mul(builder.zext(left, sums.type), builder.sext(right, sums.type))
        return builder.add(sums, products)
    if multiplier.products_per_lane == GROUP:
        # Older LLVM wants the bytes in the type of the sums, and newer LLVM accepts that too.
        factors = [builder.bitcast(factor, sums.type) for factor in (left, right)]
        return _call(builder, multiplier.instruction, sums.type, [sums, *factors])
    return builder.add(sums, _call(builder, multiplier.instruction, sums.type, [left, right]))


def _neighbours_added(builder: Any, vector: Any) -> Any:
    """Return a vector of half the length, with the sums of lanes 0 and 1, 2 and 3, and so on."""
    even = _shuffle(builder, vector, vector, range(0, vector.type.count, 2))
    odd = _shuffle(builder, vector, vector, range(1, vector.type.count, 2))
    return builder.add(even, odd)


def _by_query(builder: Any, registers: list[Any]) -> Any:
    """Return one 16-bit sum for each query, given the running sums of one point."""
    while len(registers) > 1:
        lanes = range(2 * registers[0].type.count)
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [_shuffle(builder, first, second, lanes) for first, second in pairs]
    (sums,) = registers
    while sums.type.count > TILE_QUERIES:
        sums = _neighbours_added(builder, sums)
    return builder.trunc(sums, _BY_QUERY)


def _dot_products(
    builder: Any, multiplier: Multiplier, panel: Any, groups: Any, points: list[Any]
) -> list[Any]:
    """Return, for each pointer in `points`, that point's products with the panel's queries."""
    number = groups.type
    register = ir.VectorType(_INT8, multiplier.register_bytes)
    places = range(0, GROUP * TILE_QUERIES, multiplier.register_bytes)
    zeros = ir.Constant(multiplier.sums, None)
    sums = [[cgutils.alloca_once_value(builder, zeros) for _ in places] for _ in points]
    with cgutils.for_range(builder, groups) as loop:
        row = builder.gep(panel.data, [builder.mul(loop.index, number(GROUP * TILE_QUERIES))])
        queries = [_load(builder, row, number(place), register) for place in places]
        for point, sums_of_point in zip(points, sums, strict=True):
            group = _load(builder, point, builder.mul(loop.index, number(GROUP)), _INT32)
            repeated = builder.bitcast(_splat(builder, group, register.count // GROUP), register)
            for some_queries, total in zip(queries, sums_of_point, strict=True):
                so_far = builder.load(total)
                more = _multiply_add(builder, multiplier, so_far, some_queries, repeated)
                builder.store(more, total)
    return [_by_query(builder, [builder.load(total) for total in of_point]) for of_point in sums]


@intrinsic
def store_tile(
    typing: Any, panel: Any, groups: Any, S: Any, j: Any, query_terms: Any, terms: Any, out: Any
) -> Any:
    """Fill the `TILE_POINTS` rows of `out` from row j on, for the same rows of the points S.

    `out[j, a]` becomes `query_terms[a] + terms[j]`, less the product of S[j] with query `a` over
    the first `groups` rows of the panel. All of it wraps round in 16 bits.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        panel, groups, S, j, query_terms, terms, out = _arguments(
            context, builder, signature, arguments
        )
        multiplier = usable_multipliers(context)[0]
        number = j.type
        for first in range(0, TILE_POINTS, multiplier.points_at_once):
            rows = [builder.add(j, number(first + b)) for b in range(multiplier.points_at_once)]
            points = [_row(builder, S, row) for row in rows]
            products = _dot_products(builder, multiplier, panel, groups, points)
            of_queries = _load(builder, query_terms.data, number(0), _BY_QUERY)
            for row, product in zip(rows, products, strict=True):
                of_point = _splat(builder, _load(builder, terms.data, row, _INT16), TILE_QUERIES)
                halves = builder.sub(builder.add(of_queries, of_point), product)
                _store(builder, out.data, builder.mul(row, number(TILE_QUERIES)), halves)
        return context.get_dummy_value()

    return types.void(panel, types.intp, S, types.intp, query_terms, terms, out), build


@intrinsic
def within_bounds(typing: Any, halves: Any, j: Any, query_bounds: Any, point_bounds: Any) -> Any:
    """Return a bit for each value of `halves[j]` that is within its query's bound or point j's."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves, j, query_bounds, point_bounds = _arguments(context, builder, signature, arguments)
        number = j.type
        row = _load(builder, halves.data, builder.mul(j, number(TILE_QUERIES)), _BY_QUERY)
        of_queries = _load(builder, query_bounds.data, number(0), _BY_QUERY)
        of_point = _splat(builder, _load(builder, point_bounds.data, j, _INT16), TILE_QUERIES)
        is_larger = builder.icmp_unsigned(">", of_queries, of_point)
        is_near = builder.icmp_unsigned("<=", row, builder.select(is_larger, of_queries, of_point))
        return builder.zext(builder.bitcast(is_near, ir.IntType(TILE_QUERIES)), number)

    return types.int64(halves, types.intp, query_bounds, point_bounds), build


@intrinsic
def head_distance(typing: Any, X: Any, i: Any, Y: Any, j: Any) -> Any:
    """Return the squared distance of X[i] from Y[j], over whole runs of `HEAD_RUN` coordinates."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        X, i, Y, j = _arguments(context, builder, signature, arguments)
        number = i.type
        head = builder.and_(_width(builder, X), number(-HEAD_RUN))
        rows = [_row(builder, X, i), _row(builder, Y, j)]
        run = ir.VectorType(_INT8, HEAD_RUN)
        zeros = ir.Constant(ir.VectorType(_INT32, HEAD_RUN // 2), None)
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range_slice(builder, number(0), head, number(HEAD_RUN)) as (k, _):
            x, y = (
                builder.sext(_load(builder, row, k, run), ir.VectorType(_INT16, HEAD_RUN))
                for row in rows
            )
            gap = builder.sext(builder.sub(x, y), ir.VectorType(_INT32, HEAD_RUN))
            squares = _neighbours_added(builder, builder.mul(gap, gap))
            builder.store(builder.add(builder.load(total), squares), total)
        add_lanes = f"llvm.vector.reduce.add.v{HEAD_RUN // 2}i32"
        return _call(builder, add_lanes, _INT32, [builder.load(total)])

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
