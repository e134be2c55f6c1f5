"""The first pass over the rows, which checks them, fingerprints them and sets samples aside."""

import contextlib
import os
import uuid
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import psutil

from l1dist.errors import DamagedError, InputError, TemporaryError, some
from l1dist.io.features import Features, SavedFeatures
from l1dist.io.text import Text
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.index import known_rows
from l1dist.neighbors.index.known_rows import Encoder
from l1dist.neighbors.rows import fingerprint, is_among, row_hashes
from l1dist.neighbors.space import Space
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings
from l1dist.store import files, packs
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# PCA is fitted to as many rows as fill this many bytes in float64, within this range of rows.
PCA_BYTES = 64 << 20
PCA_ROWS = (5_000, 50_000)
# Very wide rows, such as those of a cell's genes, get fewer if they would take more than this.
MOST_PCA_BYTES = 512 << 20
# The limits of the sample that one task holds, to fit the space and the cells.
SMALLEST_SAMPLE = 4_096
LARGEST_SAMPLE_BYTES = 256 << 20
# An input that is slow to decode is copied to scratch if it has at least this many bytes,
LEAST_COPIED_BYTES = 128 << 20
# and takes at most this share of the memory and of the free disk.
MOST_COPIED_SHARE = 0.25
# Each block reports at most this many values that fill whole rows.
MOST_CONSTANTS = 8

# The sections of the pack that the scan saves for a block.
LAYOUT_SAMPLE = "layout-sample"  # the rows for the space and the cells, which one task can hold
LEAF_SAMPLE = "leaf-sample"  # a larger sample, for the leaves
ENCODED = "encoded"  # an `EncodedBlock`, in the space of a previous index


class Block(NamedTuple):
    """A range of input rows that is read by one task."""

    start: int
    stop: int
    fingerprint: int


class BrokenRows(NamedTuple):
    """The rows of a block that hold NaN or infinity."""

    total: int
    first: list[int]  # the first few


@dataclass(frozen=True)
class Sample:
    """Rows of the scan's sample, in random order and without blank ones."""

    X: Array
    positions: Array  # of those rows in the whole sample, which is in input order

    @classmethod
    def read(cls, paths: list[str], blank: Array, seed: int) -> "Sample":
        X = read_sample(paths, blank[:0])
        positions = np.random.default_rng(seed).permutation(np.flatnonzero(~is_among(X, blank)))
        return cls(X[positions], positions)

    def head(self, rows: int) -> "Sample":
        return Sample(self.X[:rows], self.positions[:rows])

    def tail(self, rows: int) -> "Sample":
        return Sample(self.X[-rows:], self.positions[-rows:])


@dataclass(frozen=True)
class Scan:
    """What the first pass found out about the whole input."""

    features: Features  # reads the scanned rows again, perhaps from a copy in scratch
    fingerprint: str  # names the rows and their order
    unordered: int  # a fingerprint that does not depend on the rows' order
    blocks: list[Block]
    folder: str  # holds the samples and any copy
    sample: list[str]  # the paths of the blocks' packs
    sampled: Array  # the input rows of their section `LAYOUT_SAMPLE`, ascending
    has_leaf_sample: bool  # whether those have the section `LEAF_SAMPLE`
    feature_ranges: Array | None  # each feature's maximum minus its minimum, if asked for
    constants: dict[float, int]  # for the commonest values, how many rows hold nothing else
    # A hash of the input's stored bytes. It is None if the format has none, or if more than those
    # bytes and the settings decided which rows are blank.
    stored_digest: str | None = None
    encoded: Space | None = None  # the space of the packs' section `ENCODED`, if they have it
    # The checks that follow the scan fill in the vectors that mean nothing, and whether any occur.
    blank: Array = field(default_factory=lambda: np.zeros((0, 0)))
    has_blanks: bool = False
    text: Text | None = None  # the rows' texts, if their words may count in the graph

    @property
    def key(self) -> str:
        """A name for the rows, and for which of them are blank."""
        if self.has_blanks:
            return key_of(self.fingerprint, self.blank.tolist())
        return self.fingerprint


@dataclass(frozen=True)
class _BlockOptions:
    """What every task of one scan does, besides checking and fingerprinting its block."""

    ranges: bool  # find each feature's minimum and maximum
    sample_leaves: bool  # save a sample for the leaves
    seed: int
    copy: SavedFeatures | None  # write the block here
    encoder: Encoder | None  # save what this makes of the block


@dataclass(frozen=True)
class _BlockReport:
    """What the scan found in one block. See `Scan` for the fields."""

    broken: BrokenRows
    fingerprint: int
    unordered: int
    stored_digest: str | None
    constants: Counter
    extremes: Array  # a row of the features' minima and one of their maxima; empty unless asked for


def scan_for_graph(
    run: Run,
    features: Features,
    settings: Settings,
    old: StoredGraph | None,
    space: Space | None,
    *,
    park: bool,
) -> Scan:
    """Scan the rows, and set aside what building their index will need.

    `park` says that the rows will be read again, so that a plain copy in scratch may pay. `space`
    is given if the previous index `old` will be updated. No sample for new leaves is then taken,
    and the new rows' points are saved instead, unless they need the rows' texts.
    """
    rows, columns = features.shape
    exact = cells.is_small(rows, settings.pca or columns)
    if exact:
        space = None
    is_update = space is not None
    encoder = None
    # As many rows as before are most likely the same rows, whose graph is there already.
    if old and space and not space.has_words and old.rows != rows:
        with contextlib.suppress(DamagedError):  # the update will meet it again, and report it
            encoder = Encoder(space, known_rows.tabulate(run, old))
    return scan(
        run,
        features,
        sample=sample_size(features, settings),
        sample_leaves=not exact and not is_update,
        seed=settings.seed,
        ranges=settings.scale,
        copy=park and not is_update and _is_worth_copying(features, run.scratch),
        encoder=encoder,
    )


def _is_worth_copying(features: Features, scratch: str) -> bool:
    if features.is_plain or not files.is_local(scratch):
        return False
    rows, columns = features.shape
    size = rows * columns * features.dtype.itemsize
    if size < LEAST_COPIED_BYTES:
        return False
    os.makedirs(scratch, exist_ok=True)
    room = min(psutil.virtual_memory().total, psutil.disk_usage(scratch).free)
    return size <= MOST_COPIED_SHARE * room


def scan(
    run: Run,
    features: Features,
    *,
    sample: int = 0,
    sample_leaves: bool = False,
    seed: int = 0,
    ranges: bool = False,
    copy: bool = False,
    encoder: Encoder | None = None,
) -> Scan:
    """Read every block in a task of its own, and save a random sample of `sample` rows.

    See `_BlockOptions` for the other options. Raises `InputError` if a row holds NaN or infinity.
    """
    random = np.random.default_rng(seed)
    sampled = np.sort(random.choice(features.shape[0], sample, replace=False))
    folder = run.folder("sample", uuid.uuid4().hex)
    copied = None
    if copy:
        copy_folder = files.join(folder, "rows")
        copied = SavedFeatures(features.path, features.shape, features.dtype, 1, copy_folder)
    options = _BlockOptions(ranges, sample_leaves, seed, copied, encoder)

    calls = []
    paths = []
    for start, stop in features.blocks:
        first, last = np.searchsorted(sampled, [start, stop])
        path = None
        if first < last or sample_leaves or encoder:
            path = files.join(folder, f"{start}.pack")
            paths.append(path)
        calls.append((features, start, stop, sampled[first:last], path, options))
    reports = run.map_short("scan", _scan_block, calls)
    refuse_broken(features.path, [report.broken for report in reports])

    blocks = [
        Block(start, stop, report.fingerprint)
        for (start, stop), report in zip(features.blocks, reports, strict=True)
    ]
    feature_ranges = None
    if ranges:
        extremes = np.vstack([report.extremes for report in reports])
        feature_ranges = np.ptp(extremes, axis=0)
    constants: Counter = sum((report.constants for report in reports), Counter())
    return Scan(
        features=copied or features,
        fingerprint=_joined_fingerprint(features, [block.fingerprint for block in blocks]),
        unordered=sum(report.unordered for report in reports) % 2**64,
        blocks=blocks,
        folder=folder,
        sample=paths,
        sampled=sampled,
        has_leaf_sample=sample_leaves,
        feature_ranges=feature_ranges,
        constants=dict(constants),
        stored_digest=_joined_digest([report.stored_digest for report in reports]),
        encoded=encoder.space if encoder else None,
    )


def _scan_block(
    features: Features,
    start: int,
    stop: int,
    sampled: Array,
    path: str | None,
    options: _BlockOptions,
) -> _BlockReport:
    """Check one block, and save its samples in a pack at `path`. `sampled` has input rows."""
    X, digest = features.read_with_digest(start, stop)
    broken_rows = broken(X, start)
    hashes = row_hashes(X)
    if options.copy:
        options.copy.write(start, X)
    if path:
        sections = {LAYOUT_SAMPLE: packs.section(X=X[sampled - start])}
        if options.sample_leaves:
            rows = leaf_sample(start, stop, options.seed)
            sections[LEAF_SAMPLE] = packs.section(X=X[rows], rows=rows)
        if options.encoder and not broken_rows.total:
            sections[ENCODED] = packs.Section(vars(options.encoder(X, hashes)))
        packs.write(path, sections)
    extremes = np.zeros(0)
    if options.ranges:
        extremes = np.array([X.min(axis=0), X.max(axis=0)], float)
    return _BlockReport(
        broken=broken_rows,
        fingerprint=fingerprint(X, start, hashes),
        unordered=int(hashes.sum()),
        stored_digest=digest,
        constants=_constant_rows(X),
        extremes=extremes,
    )


def broken(X: Array, start: int) -> BrokenRows:
    """Return the rows that hold NaN or infinity, in a block that begins at input row `start`."""
    if X.dtype.kind != "f":
        return BrokenRows(0, [])
    is_finite = np.isfinite(X)
    if is_finite.all():
        return BrokenRows(0, [])
    rows = start + np.flatnonzero(~is_finite.all(axis=1))
    return BrokenRows(len(rows), rows[:5].tolist())


def refuse_broken(name: str, blocks: list[BrokenRows]) -> None:
    """Raise `InputError` if any block of the input called `name` has a broken row."""
    total = sum(block.total for block in blocks)
    if total:
        first = [row for block in blocks for row in block.first]
        raise InputError(
            f"{total:,} rows of {name} hold NaN or infinity, first {some(first[:5])}; "
            "remove or repair them"
        )


def _constant_rows(X: Array) -> Counter:
    """Return how many rows hold nothing but one value, for 0 and the commonest other values."""
    likely = X[X[:, 0] == X[:, X.shape[1] // 2]]
    is_constant = (likely == likely[:, :1]).all(axis=1)
    values, counts = np.unique(likely[is_constant, 0], return_counts=True)
    commonest = np.lexsort((-counts, values != 0))[:MOST_CONSTANTS]
    return Counter({float(values[i]): int(counts[i]) for i in commonest})


def fingerprint_of(features: Features) -> str:
    """Return the fingerprint that a scan would give, by reading the rows in this process."""
    blocks = [fingerprint(features.read(start, stop), start) for start, stop in features.blocks]
    return _joined_fingerprint(features, blocks)


def stored_digest(run: Run, features: Features) -> str | None:
    """Return the `stored_digest` that a scan would give, without decoding any row."""
    return _joined_digest(run.map_short("scan", features.stored_digest, features.blocks))


def _joined_digest(blocks: list[str | None]) -> str | None:
    return None if None in blocks else key_of(blocks)


def _joined_fingerprint(features: Features, blocks: list[int]) -> str:
    return key_of(features.shape, features.dtype.name, sum(blocks) % 2**64)


def read_again(features: Features, start: int, stop: int, scanned: int) -> Array:
    """Return a block, or raise `TemporaryError` if its fingerprint is no longer `scanned`."""
    return read_again_with_hashes(features, start, stop, scanned)[0]


def read_again_with_hashes(
    features: Features, start: int, stop: int, scanned: int
) -> tuple[Array, Array]:
    """Return what `read_again` does, and the hash of each row."""
    X = features.read(start, stop)
    hashes = row_hashes(X)
    if fingerprint(X, start, hashes) != scanned:
        raise TemporaryError(
            f"{features.path} changed while the job was reading it; run the same command again "
            "once it is no longer being written"
        )
    return X, hashes


def reduction_rows(features: Features, settings: Settings) -> int:
    """Return how many rows `--scale` and `--pca` are fitted to, or 0 without those options."""
    if not (settings.scale or settings.pca):
        return 0
    row_bytes = 8 * features.shape[1]
    rows = int(np.clip(PCA_BYTES // row_bytes, *PCA_ROWS))
    rows = min(rows, MOST_PCA_BYTES // row_bytes)
    rows = max(rows, 4 * (settings.pca or 0))
    return min(rows, features.shape[0])


def sample_size(features: Features, settings: Settings) -> int:
    """Return the number of rows in the sample to which the space and the cells are fitted."""
    rows, columns = features.shape
    for_cells = cells.cell_count(rows, settings.pca or columns) * cells.SAMPLE_PER_CELL
    for_cells = min(for_cells, LARGEST_SAMPLE_BYTES // (4 * columns))
    for_space = reduction_rows(features, settings) or SMALLEST_SAMPLE
    return min(max(for_cells, for_space), rows)


def read_sample(paths: list[str], blank: Array, every: int = 1) -> Array:
    """Return that sample, or one row in `every` of it, in input order and without blank rows."""
    parts = []
    rows_before = 0
    for saved in packs.read_from_each(paths, LAYOUT_SAMPLE):
        X = saved["X"]
        chosen = X[-rows_before % every :: every]
        parts.append(chosen[~is_among(chosen, blank)])
        rows_before += len(X)
    return np.vstack(parts)


def leaf_sample(start: int, stop: int, seed: int) -> Array:
    """Return the positions in a block of its rows that are in the sample for the leaves.

    Each input row has its own random draw, so the sample does not depend on the blocks.
    """
    random = np.random.Generator(np.random.PCG64(seed).advance(start))
    return np.flatnonzero(random.random(stop - start) < leaves.SAMPLED_SHARE)
