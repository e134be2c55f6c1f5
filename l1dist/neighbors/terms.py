"""Cutting texts into terms, which are known only by their hashes.

The terms of a text are its tokens, its pairs of adjacent tokens, and some runs of characters. A
token is a word or a single sign. The start of the text is a token too, so a first word makes a
pair. Stored indexes hold these hashes, so the rules and constants here must never change.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numba import njit
from scipy import sparse

if TYPE_CHECKING:
    import pyarrow as pa

Array = np.ndarray

# A term's hash has this many bits.
HASH_BITS = 22
HASHES = 1 << HASH_BITS
# Only so many characters of a text are read.
MOST_CHARACTERS = 2_000
# A word's first run of this many characters is a term, which it shares with its other forms.
RUN = 4
# Every such run is a term in a longer word, which may be a whole phrase in a script like Thai.
LONGEST_WORD = 12

_SPACE = 0
_LETTER = 1
_SIGN = 2  # a token by itself
# The constants of the 64-bit FNV-1a hash, and 2⁶⁴ over the golden ratio.
_WORD_SEED = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x100000001B3)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_RUN_SEED = np.uint64(1)


def shortened(texts: pa.Array) -> pa.Array:
    """Return the part of each text that is read."""
    import pyarrow.compute as pc

    return pc.utf8_slice_codeunits(texts, 0, MOST_CHARACTERS)


def buffers(texts: pa.Array) -> tuple[Array, Array]:
    """Return copies of the UTF-8 bytes of large strings, and of the offsets at which they start."""
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset :][: len(texts) + 1]
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return data.copy(), offsets - offsets[0]


def hashed_terms(texts: pa.Array) -> sparse.csr_array:
    """Return a matrix with a row for each text, and an entry in the column of each term's hash.

    `texts` holds large strings without nulls. A term that is repeated has several entries.
    """
    import pyarrow.compute as pc

    data, offsets = buffers(pc.utf8_lower(shortened(texts)))
    hashes = np.empty(2 * len(data), np.int32)  # a byte gives at most a token and a pair
    starts = np.zeros(len(texts) + 1, np.int64)
    _hash_texts(data, offsets, hashes, starts)
    hashes = hashes[: starts[-1]]
    ones = np.ones(len(hashes), np.float32)
    return sparse.csr_array((ones, hashes, starts), shape=(len(texts), HASHES))


def text_hashes(texts: pa.Array) -> Array:
    """Return a 64-bit hash of all the bytes of each of some large strings."""
    data, offsets = buffers(texts)
    hashes = np.empty(len(texts), np.uint64)
    _hash_whole_texts(data, offsets, hashes)
    return hashes


@njit(cache=True, nogil=True)
def _hash_whole_texts(data: Array, offsets: Array, hashes: Array) -> None:
    for text in range(len(hashes)):
        hashes[text] = _hash(_WORD_SEED, data, offsets[text], offsets[text + 1])


@njit(cache=True, nogil=True)
def _hash_texts(data: Array, offsets: Array, hashes: Array, starts: Array) -> None:
    """Fill `hashes` with the terms of the UTF-8 texts, and `starts` with where each text's lie."""
    codes = np.empty(len(data), np.uint32)
    count = 0
    for text in range(len(offsets) - 1):
        length = _decode(data, offsets[text], offsets[text + 1], codes)
        previous = _WORD_SEED
        start = 0
        while start < length:
            kind = _kind(codes[start])
            stop = start + 1
            while kind == _LETTER and stop < length and _kind(codes[stop]) == _LETTER:
                stop += 1
            if kind != _SPACE:
                token = _hash(_WORD_SEED, codes, start, stop)
                hashes[count] = _folded(token)
                hashes[count + 1] = _folded(previous * _GOLDEN + token)
                count += 2
                previous = token
                last_run = stop - RUN if stop - start > LONGEST_WORD else min(start, stop - RUN)
                for first in range(start, last_run + 1):
                    hashes[count] = _folded(_hash(_RUN_SEED, codes, first, first + RUN))
                    count += 1
            start = stop
        starts[text + 1] = count


@njit(cache=True, nogil=True, inline="always")
def _decode(data: Array, start: int, stop: int, codes: Array) -> int:
    """Write the code points of the UTF-8 bytes data[start:stop], and return their number."""
    length = 0
    for position in range(start, stop):
        byte = data[position]
        continues = 0x80 <= byte < 0xC0
        if continues and length:
            codes[length - 1] = (codes[length - 1] << 6) | (byte & 0x3F)
            continue
        if byte < 0x80:
            codes[length] = byte
        elif byte < 0xE0:
            codes[length] = byte & 0x1F
        else:
            codes[length] = byte & (0x0F if byte < 0xF0 else 0x07)
        length += 1
    return length


@njit(cache=True, nogil=True)
def _kind(code: int) -> int:
    """Return what a lower-case character is. Fixed ranges serve every version of Unicode alike."""
    if ord("a") <= code <= ord("z") or ord("0") <= code <= ord("9"):
        return _LETTER
    if code <= 0x20 or 0x7F <= code <= 0xA0 or 0x2000 <= code <= 0x200B or code == 0x3000:
        return _SPACE
    if code < 0xC0 or code in (0x060C, 0x061F, 0x06D4, 0x0964):  # Latin, Arabic, Indic punctuation
        return _SIGN
    is_hangul = 0xAC00 <= code <= 0xD7A3
    if code >= 0x2010 and not is_hangul:  # symbols, emoji, and Chinese and Japanese characters
        return _SIGN
    return _LETTER


@njit(cache=True, nogil=True, inline="always")
def _hash(seed: np.uint64, codes: Array, start: int, stop: int) -> np.uint64:
    value = seed
    for position in range(start, stop):
        value = (value ^ np.uint64(codes[position])) * _PRIME
    return value


@njit(cache=True, nogil=True)
def _folded(value: np.uint64) -> np.int32:
    """Return `HASH_BITS` bits that depend on all those of `value`."""
    mixed = (value ^ (value >> np.uint64(32))) * _GOLDEN
    return np.int32(mixed >> np.uint64(64 - HASH_BITS))
