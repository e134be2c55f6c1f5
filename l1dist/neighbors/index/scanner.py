"""The first pass over the rows: check them, fingerprint them, and set a sample aside."""

import os
import uuid
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import psutil

from l1dist.errors import InputError, TemporaryError, some
from l1dist.io.features import ArrayFeatures, Features, SavedFeatures
from l1dist.io.npy import NpyFeatures
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.rows import fingerprint, is_among, row_hashes
from l1dist.neighbors.space import Space
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings
from l1dist.store import files, packs

# PCA is fitted on as many rows as fill this many bytes in float64, and never on fewer than these.
PCA_BYTES = 64 << 20
PCA_ROWS = (5_000, 50_000)
# Unless those would pass this, as with the tens of thousands of genes of a cell.
MOST_PCA_BYTES = 512 << 20
SMALLEST_SAMPLE = 4_096
LARGEST_SAMPLE_BYTES = 256 << 20
# Rows are parked from this size, up to this share of the memory and of the free disk.
LEAST_PARKED, PARKED_SHARE = 128 << 20, 0.25
MOST_CONSTANTS = 8
_PLAIN = (ArrayFeatures, NpyFeatures, SavedFeatures)


@dataclass(frozen=True)
class Scan:
    """`spread` is each feature's range. `sample` lists packs of some rows `X`.

    One task can hold their sections `first`; any `more` is a larger sample, for the leaves. Reading
    `features` again gives the rows that were scanned, perhaps from a copy in scratch.
    """

    features: Features
    fingerprint: str
    sample: list[str]
    spread: np.ndarray | None
    blocks: list[tuple[int, int, int]]  # start, stop, fingerprint
    folder: str  # of the samples and that copy
    constants: dict[float, int]  # how many rows hold nothing but this value, for the commonest
    unordered: int  # a fingerprint that sorting the rows leaves as it is
    more: bool
    encoded: Space | None = None  # the previous index's: each block's sample has its points there
    blank: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # see `Space`
    has_blanks: bool = False

    @property
    def key(self) -> str:
        """Names the rows that count."""
        return (
            key_of(self.fingerprint, self.blank.tolist()) if self.has_blanks else self.fingerprint
        )


def read_sample(paths: list[str], blank: np.ndarray, every: int = 1) -> np.ndarray:
    """The sample that one task can hold, or a part of it, in order and without blank rows."""
    parts, seen = [], 0
    for path in paths:
        X = packs.read(path, "first")["X"]
        some, seen = X[-seen % every :: every], seen + len(X)
        parts.append(some[~is_among(some, blank)])
    return np.vstack(parts)


def reduction_rows(features: Features, settings: Settings) -> int:
    """How many rows `--scale` and `--pca` are fitted on."""
    if not (settings.scale or settings.pca):
        return 0
    rows = int(np.clip(PCA_BYTES // (8 * features.shape[1]), *PCA_ROWS))
    rows = min(rows, MOST_PCA_BYTES // (8 * features.shape[1]))
    return min(max(rows, 4 * (settings.pca or 0)), features.shape[0])


def sample_size(features: Features, settings: Settings) -> int:
    """How many rows the layout's first task holds."""
    rows, columns = features.shape
    wanted = cells.cell_count(rows, settings.pca or columns) * cells.SAMPLE_PER_CELL
    wanted = min(wanted, LARGEST_SAMPLE_BYTES // (4 * columns))
    return min(max(wanted, reduction_rows(features, settings) or SMALLEST_SAMPLE), rows)


def scan_for_graph(
    run: Run,
    features: Features,
    settings: Settings,
    space: Space | None,
    *,
    park: bool,
    encode: bool,
) -> Scan:
    """If the rows will be read again, it may `park` them: decoding costs more than a plain copy.

    Given the `space` of an index that will be kept, it takes no sample for new leaves, and may
    `encode` the rows instead.
    """
    rows, columns = features.shape
    size, small = (
        rows * columns * features.dtype.itemsize,
        cells.is_small(rows, settings.pca or columns),
    )
    space = None if small else space
    park &= space is None and files.is_local(run.scratch) and not isinstance(features, _PLAIN)
    park = park and LEAST_PARKED <= size <= PARKED_SHARE * min(
        psutil.virtual_memory().total, _free_bytes(run.scratch)
    )
    return scan(
        run,
        features,
        sample=sample_size(features, settings),
        more=not (small or space),
        seed=settings.seed,
        ranges=settings.scale,
        park=park,
        space=space if encode else None,
    )


def _free_bytes(folder: str) -> int:
    os.makedirs(folder, exist_ok=True)
    return psutil.disk_usage(folder).free


def scan(
    run: Run,
    features: Features,
    *,
    sample: int = 0,
    more: bool = False,
    seed: int = 0,
    ranges: bool = False,
    park: bool = False,
    space: Space | None = None,
) -> Scan:
    """Raises `InputError` for rows that hold NaN or infinity."""
    chosen = np.sort(np.random.default_rng(seed).choice(features.shape[0], sample, replace=False))
    tasks, folder, parked = [], run.folder("sample", uuid.uuid4().hex), None
    if park:
        parked = SavedFeatures(
            features.path, features.shape, features.dtype, 1, files.join(folder, "rows")
        )
    for start, stop in features.blocks:
        rows = chosen[slice(*np.searchsorted(chosen, [start, stop]))]
        path = files.join(folder, f"{start}.pack") if len(rows) or more or space else None
        tasks.append((features, start, stop, ranges, parked, space, rows, more, seed, path))
    reports = run.runtime.map("scan", _scan_block, tasks)
    refuse_broken(features.path, [report["broken"] for report in reports])
    blocks = [(*run, r["fingerprint"]) for run, r in zip(features.blocks, reports, strict=True)]
    spread = None
    if ranges:
        high = np.max([report["high"] for report in reports], axis=0)
        spread = high - np.min([report["low"] for report in reports], axis=0)
    return Scan(
        parked or features,
        _named(features, [block[2] for block in blocks]),
        [task[-1] for task in tasks if task[-1]],
        spread,
        blocks,
        folder,
        dict(sum((report["constants"] for report in reports), Counter())),
        sum(report["unordered"] for report in reports) % 2**64,
        more,
        space,
    )


def _named(features: Features, blocks: list[int]) -> str:
    return key_of(features.shape, features.dtype.name, sum(blocks) % 2**64)


def fingerprint_of(features: Features) -> str:
    """What a scan would give, from reading the rows in this process."""
    return _named(features, [fingerprint(features.read(a, b), a) for a, b in features.blocks])


def broken(X: np.ndarray, start: int) -> tuple[int, list[int]]:
    """How many rows of a block hold NaN or infinity, and the first of them."""
    if X.dtype.kind != "f" or (finite := np.isfinite(X)).all():
        return 0, []
    rows = start + np.flatnonzero(~finite.all(axis=1))
    return len(rows), rows[:5].tolist()


def refuse_broken(name: str, blocks: list[tuple[int, list[int]]]) -> None:
    if count := sum(block[0] for block in blocks):
        first = some([row for block in blocks for row in block[1]][:5])
        raise InputError(
            f"{count:,} rows of {name} hold NaN or infinity, first {first}; remove or repair them"
        )


def _constants(X: np.ndarray) -> Counter:
    likely = X[X[:, 0] == X[:, X.shape[1] // 2]]
    values, counts = np.unique(likely[(likely == likely[:, :1]).all(axis=1), 0], return_counts=True)
    commonest = np.lexsort((-counts, values != 0))[:MOST_CONSTANTS]
    return Counter({float(values[at]): int(counts[at]) for at in commonest})


def for_leaves(X: np.ndarray, start: int, seed: int) -> np.ndarray:
    """One draw for each row of the input, so that the sample does not depend on the blocks."""
    return X[
        np.random.Generator(np.random.PCG64(seed).advance(start)).random(len(X)) < leaves.SAMPLED
    ]


def encoded(space: Space, X: np.ndarray) -> packs.Section:
    cloud, clipped = space.encode(X)
    return packs.section(points=cloud.points, clipped=clipped, blank=space.is_blank(X))


def read_again(features: Features, start: int, stop: int, scanned: int) -> np.ndarray:
    """A block, which must still have the fingerprint that the scan gave it."""
    X = features.read(start, stop)
    if fingerprint(X, start) != scanned:
        raise TemporaryError(
            f"{features.path} changed while the job was reading it; run the same command again "
            "once it is no longer being written"
        )
    return X


def _scan_block(
    features: Features,
    start: int,
    stop: int,
    ranges: bool,
    parked: SavedFeatures | None,
    space: Space | None,
    sampled: np.ndarray,
    more: bool,
    seed: int,
    path: str | None,
) -> dict:
    X = features.read(start, stop)
    hashes = row_hashes(X)
    report: dict = {"broken": broken(X, start), "fingerprint": fingerprint(X, start, hashes)}
    report |= {"constants": _constants(X), "unordered": int(hashes.sum())}
    if ranges:
        report |= {"low": X.min(axis=0).astype(float), "high": X.max(axis=0).astype(float)}
    if parked:
        parked.write(start, X)
    if path:
        sections = {"first": packs.section(X=X[sampled - start])}
        if more:
            sections["more"] = packs.section(X=for_leaves(X, start, seed))
        if space and not report["broken"][0]:
            sections["encoded"] = encoded(space, X)
        packs.write(path, sections)
    return report
