"""Hashing rows: the fingerprint of an input, and which rows are copies of which."""

import numpy as np
from numba import njit

Array = np.ndarray

# Odd constants with well-mixed bits: 2⁶⁴ over the golden ratio, and SplitMix64's multipliers.
# Fingerprints are stored in results, so these and the kernels below must never change.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def fingerprint(block: Array, first_row: int, hashes: Array | None = None) -> int:
    """Return a 64-bit sum over the rows of a hash of each row's bytes and number.

    Adding the blocks' values modulo 2⁶⁴ gives the same total however the rows are cut into
    blocks, so neither rechunking nor appending disturbs the fingerprint of the first n rows.
    Every step is a bijection, so changing one value always changes it.
    """
    hashes = row_hashes(block) if hashes is None else hashes
    return int(_numbered_sum(hashes, np.uint64(first_row)))


def row_hashes(X: Array) -> Array:
    """Return an evenly spread 64-bit number for each row, from its bytes alone."""
    return _hashes(_words(X))


def first_copies(X: Array) -> Array:
    """Return, for each row, the position of the first row with the same bytes."""
    words = _words(X)
    table = np.full(1 << (2 * len(X)).bit_length(), -1, np.int64)
    first = np.empty(len(X), np.int64)
    _find_first(words, _hashes(words), table, first)
    return first


def is_among(X: Array, vectors: Array) -> Array:
    """Return the mask of the rows that equal one of a few `vectors`."""
    found = np.zeros(len(X), bool)
    for vector in vectors:
        likely = np.flatnonzero(X[:, vector.size // 2] == vector[vector.size // 2])
        found[likely] |= (X[likely] == vector).all(axis=1)
    return found


def _words(block: Array) -> Array:
    """Return each row as little-endian 64-bit words, padded with zeros."""
    raw = np.require(block, block.dtype.newbyteorder("<"), ["C", "W"]).view(np.uint8)
    if raw.shape[1] % 8:
        raw = np.pad(raw, ((0, 0), (0, -raw.shape[1] % 8)))
    return np.require(raw.view("<u8"), np.uint64, ["C", "A"])


@njit(cache=True, nogil=True)
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(30))) * _FIRST
    value = (value ^ (value >> np.uint64(27))) * _SECOND
    return value ^ (value >> np.uint64(31))


def _hashes(words: Array) -> Array:
    hashes = np.empty(len(words), np.uint64)
    _hash(words, hashes)
    return hashes


@njit(cache=True, nogil=True)
def _hash(words: Array, hashes: Array) -> None:
    for i in range(words.shape[0]):
        value = np.uint64(0)
        for k in range(words.shape[1]):
            value += _mix(words[i, k] + np.uint64(k + 1) * _STRIDE)
        hashes[i] = value


@njit(cache=True, nogil=True)
def _numbered_sum(hashes: Array, first_row: np.uint64) -> np.uint64:
    value = np.uint64(0)
    for i in range(len(hashes)):
        value += _mix(hashes[i] + (first_row + np.uint64(i)) * _STRIDE)
    return value


@njit(cache=True, nogil=True)
def _find_first(words: Array, hashes: Array, table: Array, first: Array) -> None:
    """Fill `first`, using `table` as a hash table of row positions with linear probing."""
    mask = len(table) - 1
    for i in range(len(hashes)):
        slot = np.int64(hashes[i]) & mask
        while table[slot] >= 0:
            j = table[slot]
            same = hashes[j] == hashes[i]
            if same:
                for k in range(words.shape[1]):
                    same &= words[j, k] == words[i, k]
            if same:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = i
        first[i] = table[slot]
