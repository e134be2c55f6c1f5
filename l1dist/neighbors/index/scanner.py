"""The first pass over the rows: check them, fingerprint them, and set a sample aside."""

import os
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from l1dist.errors import InputError, TemporaryError, some
from l1dist.io.features import ArrayFeatures, Features, SavedFeatures
from l1dist.io.npy import NpyFeatures
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.rows import fingerprint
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
_PLAIN = (ArrayFeatures, NpyFeatures, SavedFeatures)


@dataclass(frozen=True)
class Scan:
    """`spread` is each feature's range. `sample` lists packs of `rows` and their values `X`.

    One task can hold their sections `first`; `more` is a larger sample, for the leaves. Reading
    `features` again gives the rows that were scanned, perhaps from a copy in scratch.
    """

    features: Features
    fingerprint: str
    sample: list[str]
    spread: np.ndarray | None
    blocks: list[tuple[int, int, int]]  # start, stop, fingerprint
    folder: str  # of the samples and that copy
    encoded: bool = False  # each block's sample also has its points, in the previous index's space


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
    run: Run, features: Features, settings: Settings, space: Space | None, *, park: bool
) -> Scan:
    """If the rows will be read again, it may `park` them: decoding costs more than a plain copy.

    Given the `space` of an index that will be updated, it keeps their points instead.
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
        cosine=settings.metric == "cosine",
        sample=sample_size(features, settings),
        more=0 if small else leaves.SAMPLED,
        seed=settings.seed,
        ranges=settings.scale,
        park=park,
        space=space,
    )


def _free_bytes(folder: str) -> int:
    os.makedirs(folder, exist_ok=True)
    return psutil.disk_usage(folder).free


def scan(
    run: Run,
    features: Features,
    *,
    cosine: bool,
    sample: int = 0,
    more: float = 0,
    seed: int = 0,
    ranges: bool = False,
    park: bool = False,
    space: Space | None = None,
) -> Scan:
    """Raises `InputError` for rows that have no neighbours: NaN, infinite, or zero under cosine."""
    chosen = np.sort(np.random.default_rng(seed).choice(features.shape[0], sample, replace=False))
    tasks, folder, parked = [], run.folder("sample", uuid.uuid4().hex), None
    if park:
        parked = SavedFeatures(
            features.path, features.shape, features.dtype, 1, files.join(folder, "rows")
        )
    for start, stop in features.blocks:
        rows = chosen[slice(*np.searchsorted(chosen, [start, stop]))]
        path = files.join(folder, f"{start}.pack") if len(rows) or more else None
        tasks.append((features, start, stop, cosine, ranges, parked, space, rows, more, seed, path))
    reports = run.runtime.map("scan", _scan_block, tasks)
    refuse_unusable(features.path, reports)
    blocks = [(*run, r["fingerprint"]) for run, r in zip(features.blocks, reports, strict=True)]
    spread = None
    if ranges:
        high = np.max([report["high"] for report in reports], axis=0)
        spread = high - np.min([report["low"] for report in reports], axis=0)
    name = key_of(features.shape, features.dtype.name, sum(block[2] for block in blocks) % 2**64)
    return Scan(
        parked or features,
        name,
        [task[-1] for task in tasks if task[-1]],
        spread,
        blocks,
        folder,
        space is not None,
    )


def unusable(X: np.ndarray, start: int, *, cosine: bool) -> dict:
    """For each kind of row that has no neighbours: how many a block has, and the first."""

    def rows_where(mask: Any) -> tuple[int, list[int]]:
        return int(mask.sum()), (start + np.flatnonzero(mask)[:5]).tolist()

    found: dict = {"broken": (0, []), "zero": (0, [])}
    if X.dtype.kind == "f" and not (finite := np.isfinite(X)).all():
        found["broken"] = rows_where(~finite.all(axis=1))
    if cosine and not X[:, 0].all():
        found["zero"] = rows_where(~X.any(axis=1))
    return found


def refuse_unusable(name: str, reports: list[dict]) -> None:
    problems = {
        "broken": ("hold NaN or infinity", "remove or repair them"),
        "zero": ("are all zeros and have no direction", "remove them, or use the euclidean metric"),
    }
    for kind, (problem, remedy) in problems.items():
        if count := sum(report[kind][0] for report in reports):
            first = [row for report in reports for row in report[kind][1]][:5]
            raise InputError(f"{count:,} rows of {name} {problem}, first {some(first)}; {remedy}")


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
    cosine: bool,
    ranges: bool,
    parked: SavedFeatures | None,
    space: Space | None,
    sampled: np.ndarray,
    more: float,
    seed: int,
    path: str | None,
) -> dict:
    X = features.read(start, stop)
    report: dict = unusable(X, start, cosine=cosine) | {"fingerprint": fingerprint(X, start)}
    if ranges:
        report |= {"low": X.min(axis=0).astype(float), "high": X.max(axis=0).astype(float)}
    if parked:
        parked.write(start, X)
    if path:
        # One draw for each row of the input, so that the sample does not depend on the blocks.
        draws = np.random.Generator(np.random.PCG64(seed).advance(start)).random(stop - start)
        first = packs.section(rows=sampled, X=X[sampled - start])
        sections = {"first": first, "more": packs.section(X=X[draws < more])}
        if space and not (report["broken"][0] or report["zero"][0]):
            cloud, clipped = space.encode(X)
            sections["encoded"] = packs.section(points=cloud.points, clipped=clipped)
        packs.write(path, sections)
    return report
