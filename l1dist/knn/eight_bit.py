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
    width = -(-codes.shape[1] // STEP) * STEP
    room = np.zeros(rows * width + STEP, np.int8)  # aligned, since split loads cost double
    values = room[-room.ctypes.data % STEP :][: rows * width].reshape(rows, width)
    half, total = np.zeros((2, rows), np.uint16)
    _roughen(np.require(codes, np.int8, ["C", "W"]), np.float32(scale), values, half, total)
    return Rough(values, half, total, scale)


def rough_distances(queries: Rough, asking: Array, points: Rough, offered: Array) -> Array:
    """Squared distances in the codes' units, good to about a percent of a typical one."""
    chosen = np.pad(offered, (0, WIDE))
    points = Rough(points.values[chosen], points.half[chosen], points.total[chosen], points.scale)
    out = np.empty((len(asking) + TALL, len(chosen)), np.uint16)
    _fill(queries, np.require(asking, np.int64, ["C", "W"]), points, len(offered), out)
    return np.multiply(out[: len(asking), : len(offered)], np.float32(2 / points.scale**2))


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
def _store(typing: Any, j: Any, U: Any, S: Any, u: Any, s: Any, out: Any) -> Any:
    """Write a tile into the first rows of `out`, from column j on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half, (array,) = _tile(context, builder, signature, values)
        width = cgutils.unpack_tuple(builder, array.shape)[1]
        for a in range(TALL):
            pair = _picked(builder, half, half, [*range(a * WIDE, (a + 1) * WIDE)])
            place = builder.gep(
                array.data, [builder.add(builder.mul(width, width.type(a)), values[0])]
            )
            builder.store(pair, builder.bitcast(place, pair.type.as_pointer()), align=2)
        return context.get_dummy_value()

    return types.void(types.intp, U, S, u, s, out), build


@njit(cache=True, nogil=True)
def _roughen(codes: Array, scale: float, values: Array, half: Array, total: Array) -> None:
    for i in range(len(codes)):
        code, row, factor = codes[i], values[i], np.float32(scale)
        while True:
            squares = sums = np.int32(0)
            for k in range(len(code)):
                value = np.int32(min(max(np.rint(code[k] * factor), -_LARGEST), _LARGEST))
                row[k] = value
                squares, sums = np.int32(squares + value * value), np.int32(sums + value)
            if squares <= BALL**2:
                break
            factor *= np.float32(0.99 * BALL / np.sqrt(squares))
        half[i], total[i] = (squares + 1) // 2, sums


@njit(cache=True, nogil=True)
def _gather(queries: Rough, asking: Array, first: int, U: Array, term: Array) -> None:
    for a in range(TALL):
        i = asking[min(first + a, len(asking) - 1)]
        source, target, term[a] = queries.values[i], U[a], queries.half[i]
        for k in range(len(source)):
            target[k] = source[k] + _OFFSET


@njit(cache=True, nogil=True)
def _terms(points: Rough) -> Array:
    """What each point adds to half a squared distance, given that the queries are offset."""
    terms = np.empty(len(points.half), np.uint16)
    for j in range(len(terms)):
        terms[j] = points.half[j] + _OFFSET * points.total[j]
    return terms


@njit(cache=True, nogil=True)
def _fill(queries: Rough, asking: Array, points: Rough, count: int, out: Array) -> None:
    S, terms = points.values, _terms(points)
    U, term = np.empty((TALL, S.shape[1]), np.int8), np.empty(TALL, np.uint16)
    for first in range(0, len(asking), TALL):
        _gather(queries, asking, first, U, term)
        rows = out[first:]
        for j in range(0, count, WIDE):
            _store(j, U, S, term, terms, rows)


@njit(cache=True, nogil=True)
def _bound(distance: float, scale: float, dimensions: int) -> float:
    """Half the rough squared distance that a pair this far apart will hardly exceed."""
    square = distance * scale**2 + dimensions / 6  # rounding both ends adds 1/12 each, squared
    return min(square / 2 + SLACK * np.sqrt(square / 6) + 1, 65535.0)


@njit(cache=True, nogil=True)
def _offer(index: Array, distance: Array, i: int, name: int, length: float) -> bool:
    """Ties go to the lower name."""
    slot = index.shape[1] - 1
    if (distance[i, slot], index[i, slot]) < (length, name):
        return False
    for place in range(slot + 1):
        if index[i, place] == name:
            return False
    while slot and (length, name) < (distance[i, slot - 1], index[i, slot - 1]):
        index[i, slot], distance[i, slot] = index[i, slot - 1], distance[i, slot - 1]
        slot -= 1
    index[i, slot], distance[i, slot] = name, length
    return True


@njit(cache=True, nogil=True)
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
    S, terms, scale = points.values, _terms(points), points.scale
    X, Y, width, last = (
        guests.points,
        hosts.points,
        hosts.points.shape[1],
        guests.found.shape[1] - 1,
    )
    U, term = np.empty((TALL, S.shape[1]), np.int8), np.empty(TALL, np.uint16)
    tall, wide = np.empty(TALL, np.uint16), np.zeros(len(S), np.uint16)
    for run in range(len(runs)):
        some, start, stop = asking[runs[run, 0] : runs[run, 1]], runs[run, 2], runs[run, 3]
        if mutual:
            for j in range(start, stop):
                wide[j] = _bound(hosts.distance[j, last], scale, width)
        for first in range(0, len(some), TALL):
            _gather(queries, some, first, U, term)
            count = min(TALL, len(some) - first)
            for a in range(count):
                tall[a] = _bound(guests.distance[some[first + a], last], scale, width)
            for left in range(start, stop, WIDE):
                hits = _hits(left, U, S, term, terms, tall, wide)
                while hits:
                    a, b = divmod(trailing_zeros(hits), WIDE)
                    hits &= hits - 1
                    j = left + b
                    if a >= count or j >= stop:
                        continue
                    i = some[first + a]
                    if guests.names[i] == hosts.names[j]:
                        continue
                    square = np.int32(0)
                    for k in range(np.uint64(width)):
                        gap = np.int32(X[np.uint64(i), k]) - np.int32(Y[np.uint64(j), k])
                        square = np.int32(square + gap * gap)
                    length = np.float32(np.uint32(square))
                    if _offer(guests.found, guests.distance, i, hosts.names[j], length):
                        tall[a] = _bound(guests.distance[i, last], scale, width)
                    if mutual and _offer(hosts.found, hosts.distance, j, guests.names[i], length):
                        wide[j] = _bound(hosts.distance[j, last], scale, width)
