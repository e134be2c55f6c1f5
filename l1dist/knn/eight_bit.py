"""Comparing 8-bit points at several times the rate of a float32 matrix product.

Points are first made rough: scaled and rounded to 7 bits, and pulled into a ball so small that half
a squared distance fits 16 bits. Products may then be summed in 16-bit lanes, since sums that wrap
round on the way still end right. Rough distances only rule pairs out; listed ones are exact. It is
all integer arithmetic, so every CPU gives the same lists.

The compiled kernels inline the intrinsics, so both stay in this one file for numba's cache.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

Array = np.ndarray

# A tile is this many queries by this many points, over so many coordinates a step.
TALL, WIDE, STEP = 4, 2, 32
# Two rough points lie within 2 BALL of each other, and (2 BALL)² / 2 < 2¹⁶.
BALL = 180.0
# The length of a typical rough point. Longer is more exact, until many are pulled into the ball.
TYPICAL = 150.0
# A pair is scored exactly unless its rough distance is this many standard errors too long.
SLACK = 2.5
_LARGEST, _OFFSET = 63, 64  # the instruction wants one factor unsigned, and must not saturate

_BYTES, _LANES = ir.VectorType(ir.IntType(8), STEP), ir.VectorType(ir.IntType(16), STEP // 2)


class Rough(NamedTuple):
    """Rough points, padded to whole tiles. `half` is ‖·‖² / 2, and `total` the coordinates' sum."""

    values: Array
    half: Array
    total: Array
    scale: float


class Lists(NamedTuple):
    """8-bit points with their names and neighbour lists."""

    points: Array
    names: Array
    found: Array
    distance: Array


def rough_scale(codes: Array) -> float:
    """The factor that gives points like these their typical rough length."""
    squares = np.square(codes, dtype=np.float64).sum(axis=1)
    return float(min(0.5, TYPICAL / max(np.sqrt(np.median(squares)), 1)))


def roughen(codes: Array, scale: float) -> Rough:
    rows = len(codes) + TALL
    values = _aligned(rows, -(-codes.shape[1] // STEP) * STEP)
    half, total = np.zeros((2, rows), np.uint16)
    _roughen(np.require(codes, np.int8, ["C", "W"]), np.float32(scale), values, half, total)
    return Rough(values, half, total, scale)


def _aligned(rows: int, width: int) -> Array:
    """Zeros, placed so that no load is split between cache lines."""
    room = np.zeros(rows * width + STEP, np.int8)
    return room[-room.ctypes.data % STEP :][: rows * width].reshape(rows, width)


def _picked(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def _products(context: Any, builder: Any, unsigned: Any, signed: Any) -> Any:
    """The products of two byte vectors, with neighbouring lanes added."""
    if "+avx2" in context.codegen().magic_tuple()[2]:
        kind = ir.FunctionType(_LANES, [_BYTES, _BYTES])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmadd.ub.sw")
        return builder.call(call, [unsigned, signed])
    wide = ir.VectorType(ir.IntType(16), STEP)
    each = builder.mul(builder.sext(unsigned, wide), builder.sext(signed, wide))
    half = STEP // 2
    return builder.add(*(_picked(builder, each, each, [*range(s, s + half)]) for s in (0, half)))


def _summed(builder: Any, vectors: list[Any]) -> Any:
    """Eight lanes with the sums of eight vectors, by the shuffles that x86 does in one step."""
    for run in (1, 2, 4):
        masks = [
            [
                16 * side + base + start + at + k
                for base in (0, 8)
                for at in range(0, 4, run)
                for side in (0, 1)
                for k in range(run)
            ]
            for start in (0, 4)
        ]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.add(*(_picked(builder, *pair, m) for m in masks)) for pair in pairs]
    (both,) = vectors
    return builder.add(*(_picked(builder, both, both, [*range(s, s + 8)]) for s in (0, 8)))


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
    sums = [cgutils.alloca_once(builder, _LANES) for _ in range(TALL * WIDE)]
    for total in sums:
        builder.store(ir.Constant(_LANES, None), total)
    with cgutils.for_range_slice(builder, number(0), width, number(STEP)) as (k, _):

        def row(array: Any, index: Any) -> Any:
            return _load(builder, array, builder.add(builder.mul(index, width), k), _BYTES)

        points = [row(S, builder.add(j, number(b))) for b in range(WIDE)]
        for a in range(TALL):
            query = row(U, number(a))
            for total, point in zip(sums[a * WIDE :], points, strict=False):
                more = _products(context, builder, query, point)
                builder.store(builder.add(builder.load(total), more), total)
    dots = _summed(builder, [builder.load(total) for total in sums])
    return builder.sub(builder.add(*_by_lane(builder, u_term, s_term, j)), dots), others


@intrinsic
def _hits(typing: Any, j: Any, U: Any, S: Any, u: Any, s: Any, tall: Any, wide: Any) -> Any:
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
def _head(typing: Any, X: Any, i: Any, Y: Any, j: Any) -> Any:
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


@njit(cache=True, nogil=True)
def _roughen(codes: Array, scale: float, values: Array, half: Array, total: Array) -> None:
    for i in range(len(codes)):
        code, row, factor = codes[i], values[i], np.float32(scale)
        while True:
            squares = sums = np.int32(0)
            for k in range(len(code)):
                value = np.int32(np.rint(np.float32(code[k]) * factor))
                value = max(min(value, np.int32(_LARGEST)), np.int32(-_LARGEST))
                row[k] = value
                squares, sums = np.int32(squares + value * value), np.int32(sums + value)
            if squares <= BALL**2:
                break
            factor *= np.float32(0.99 * BALL / np.sqrt(squares))
        half[i], total[i] = (squares + 1) // 2, sums


# Counting references to arrays would cost as much as scoring a pair, and nothing here allocates.
_kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True)


@_kernel
def _bound(distance: float, scale: float, noise: float) -> float:
    """Half the rough squared distance that a pair this far apart will hardly exceed."""
    square = np.float32(distance * scale * scale + noise)
    return min(
        square * np.float32(0.5) + np.float32(SLACK / 6**0.5) * np.sqrt(square) + np.float32(1),
        np.float32(65535),
    )


@_kernel
def _offer(index: Array, distance: Array, i: int, name: int, length: float) -> bool:
    """Ties go to the lower name. The list is shifted without branches, which would mispredict."""
    row, one, last = np.uint64(i), np.uint64(1), np.uint64(index.shape[1] - 1)
    if length > distance[row, last]:
        return False
    ahead = known = np.uint64(0)
    for slot in range(last + one):
        other, far = index[row, slot], distance[row, slot]
        ahead += np.uint64((far < length) | ((far == length) & (other < name)))
        known |= np.uint64(other == name)
    if known or ahead > last:
        return False
    for step in range(last):
        slot = last - step
        source = slot - np.uint64(slot > ahead)
        index[row, slot], distance[row, slot] = index[row, source], distance[row, source]
    index[row, ahead], distance[row, ahead] = name, length
    return True


def meet(
    guests: Lists,
    queries: Rough,
    hosts: Lists,
    points: Rough,
    asking: Array,
    runs: Array,
    mutual: bool,
) -> None:
    """For each run (a, b, c, d), compare the guests `asking[a:b]` with the hosts c to d.

    Their lists get squared distances in the codes' units.
    """
    U, (term, tall) = _aligned(TALL, points.values.shape[1]), np.zeros((2, TALL), np.uint16)
    terms = points.half + np.uint16(_OFFSET) * points.total  # the queries' offset is taken out
    room = U, term, terms, tall, np.zeros(len(terms), np.uint16)
    _meet(guests, queries, hosts, points, asking, runs, mutual, room)


@_kernel
def _meet(
    guests: Lists,
    queries: Rough,
    hosts: Lists,
    points: Rough,
    asking: Array,
    runs: Array,
    mutual: bool,
    room: tuple,
) -> None:
    (U, term, terms, tall, wide), S, scale = room, points.values, np.float32(points.scale)
    X, Y, width, last = (
        guests.points,
        hosts.points,
        hosts.points.shape[1],
        guests.found.shape[1] - 1,
    )
    noise = np.float32(width / 6)  # rounding each end adds 1/12 a coordinate
    for run in range(len(runs)):
        start, stop = runs[run, 2], runs[run, 3]
        if mutual:
            for j in range(start, stop):
                wide[j] = _bound(hosts.distance[j, last], scale, noise)
        for first in range(runs[run, 0], runs[run, 1], TALL):
            count = min(TALL, runs[run, 1] - first)
            for a in range(count):
                i = asking[first + a]
                term[a], tall[a] = queries.half[i], _bound(guests.distance[i, last], scale, noise)
                for k in range(np.uint64(S.shape[1])):
                    U[np.uint64(a), k] = queries.values[np.uint64(i), k] + _OFFSET
            for left in range(start, stop, WIDE):
                hits = _hits(left, U, S, term, terms, tall, wide) & ((1 << WIDE * count) - 1)
                while hits:
                    a, b = divmod(np.uint64(trailing_zeros(hits)), np.uint64(WIDE))
                    hits &= hits - 1
                    i, j = asking[first + np.int64(a)], left + np.int64(b)
                    if j >= stop or guests.names[i] == hosts.names[j]:
                        continue
                    square = _head(X, i, Y, j)
                    for k in range(width & -16, width):
                        square += (X[i, k] - Y[j, k]) ** 2
                    length = np.float32(square)
                    if _offer(guests.found, guests.distance, i, hosts.names[j], length):
                        tall[a] = _bound(guests.distance[i, last], scale, noise)
                    if mutual and _offer(hosts.found, hosts.distance, j, guests.names[i], length):
                        wide[j] = _bound(hosts.distance[j, last], scale, noise)
