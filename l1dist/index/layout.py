"""Fitting the space and the cells to the sample.

If one task cannot hold enough rows for every cell, it fits regions instead, and a task for each
region then fits that region's cells to its share of the whole sample.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from l1dist.index.build import Build
from l1dist.index.scanning import Scan, reduction_rows
from l1dist.knn import cells
from l1dist.knn.clouds import nearest
from l1dist.knn.rows import first_copies
from l1dist.knn.space import Space
from l1dist.runtime.reduction import fit_reduction
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Mail, Outcome, run_tasks
from l1dist.settings import Settings
from l1dist.store import packs
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# The report draws this many rows, from at most this many coordinates each.
DRAWN_ROWS, DRAWN_DIMENSIONS = 2_500, 32


def lay_out(run: Run, build: Build, scan: Scan, settings: Settings) -> dict:
    """Returns the number of `cells`, the `survival` of neighbours and the rows' `spread`."""
    features = scan.features
    count = cells.cell_count(build.rows, settings.pca or features.shape[1])
    options = settings.metric == "cosine", settings.pca, reduction_rows(features, settings)
    if not scan.divided:
        work = [(build, scan.sample, scan.spread, count, *options)]
        return run_tasks(run, build.folder, "layout", _fit, work).reports[0].meta
    work = [(build, scan.sample, scan.spread, math.isqrt(count) + 1, *options)]
    found = run_tasks(run, build.folder, "regions", _fit, work).reports[0].meta
    parts = [(build, path) for path in scan.sample]
    sent = run_tasks(run, build.folder, "divide", _divide, parts, receivers=found["cells"])
    share = count / sum(sent.each("rows"))
    run_tasks(run, build.folder, "refine", _refine, [(build, box, share) for box in sent.inboxes])
    joining = [(build, scan.sample, found)]
    return run_tasks(run, build.folder, "layout", _join, joining).reports[0].meta


def laid_out(geometry: Mapping[str, Array], **report: float) -> Outcome:
    """The outcome of the task `layout`."""
    space = asdict(Space.from_arrays(geometry))
    kept = {"geometry": Section(geometry), "space": Section(space)}
    return Outcome(Section(meta={"cells": len(geometry["centres"]), **report}), kept)


def read_sample(paths: list[str], seed: int) -> tuple[Array, Array]:
    """The rows and values of as much of the sample as one task can hold, shuffled."""
    parts = [packs.read(path, "first") for path in paths]
    order = np.random.default_rng(seed).permutation(sum(len(part["rows"]) for part in parts))
    return joined(parts, "rows")[order], joined(parts, "X")[order]


def drawn(space: Space, rows: Array, X: Array, seed: int) -> dict[str, Array]:
    """The part of the sample that the report draws."""
    points = space(X[: 2 * DRAWN_ROWS]).points
    distinct = np.unique(first_copies(points))[:DRAWN_ROWS]
    points = points[distinct].astype(np.float32)
    if space.dimensions > DRAWN_DIMENSIONS:
        points = points @ _leading_axes(points, seed)
    return {"sample_rows": rows[distinct], "sample_points": points}


def spread_of(space: Space, centres: Array, X: Array) -> float:
    """The typical squared distance of rows from their cell's centre."""
    return float(np.median(nearest(space(X[-4096:]), space.cloud(centres), 1)[1]))


def _fit(
    build: Build,
    sample: list[str],
    spread: Array | None,
    count: int,
    cosine: bool,
    pca: int | None,
    fitted: int,
) -> Outcome:
    rows, X = read_sample(sample, build.seed)
    # One value at each end of the range is the least spread that n rows can have.
    least = None if spread is None else spread / np.sqrt(2 * build.rows)
    space, survival = _space(X, least, cosine, pca, fitted), 1.0
    points = _distinct(space(X[: max(count * cells.SAMPLE_PER_CELL, 4096)]).points)
    if not build.exact:
        space, survival = space.in_eight_bits(points, build.rows)
    centres = cells.fit_centres(points, count, build.seed)
    if space.step:
        centres = np.rint(centres / space.step).astype(np.int8)
    geometry = asdict(space) | {"centres": centres} | drawn(space, rows, X, build.seed)
    return laid_out(geometry, survival=survival, spread=spread_of(space, centres, X))


def _space(X: Array, least: Array | None, cosine: bool, pca: int | None, fitted: int) -> Space:
    mean, scale, axes = np.zeros(X.shape[1]), np.ones(X.shape[1]), np.zeros((0, 0))
    if least is not None or (pca and not cosine):
        mean, scale, axes = fit_reduction(X[:fitted], least, None if cosine else pca)
    if pca and cosine:  # the axes of the unit rows: centring first would turn the rows
        unit = Space.fit(X[:1], mean, scale, axes, cosine).project(X[:fitted])
        axes = fit_reduction(unit, None, pca)[2]
    return Space.fit(X, mean, scale, axes, cosine)


def _distinct(points: Array) -> Array:
    return points[first_copies(points) == np.arange(len(points))]


def _leading_axes(X: Array, seed: int) -> Array:
    """Roughly the first principal axes, by one round of subspace iteration."""
    start = np.random.default_rng(seed).standard_normal((len(X), DRAWN_DIMENSIONS))
    return np.linalg.qr(X.T @ (X @ np.linalg.qr(X.T @ start)[0]))[0].astype(np.float32)


def _divide(build: Build, path: str) -> Outcome:
    regions = build.kept("regions", 0, "geometry")
    space = Space.from_arrays(regions.arrays)
    cloud = space(joined([packs.read(path, name) for name in ("first", "rest")], "X"))
    region = nearest(cloud, space.cloud(regions["centres"]), 1)[0][:, 0]
    mail = {"sample": Mail(region, {"points": cloud.points})}
    return Outcome(Section(meta={"rows": len(cloud)}), mail=mail)


def _refine(build: Build, inbox: Inbox, share: float) -> Outcome:
    points = inbox.read()["sample"]["points"]
    count = max(1, round(share * len(points)))
    centres = cells.fit_centres(_distinct(points).astype(np.float32), count, build.seed)
    return Outcome(kept={"cells": section(centres=centres)})


def _join(build: Build, sample: list[str], regions: dict) -> Outcome:
    geometry = dict(build.kept("regions", 0, "geometry").arrays)
    space = Space.from_arrays(geometry)
    found = joined([build.kept("refine", i, "cells") for i in range(regions["cells"])], "centres")
    geometry["centres"] = space.cloud(geometry["centres"]).like(found).points
    spread = spread_of(space, geometry["centres"], read_sample(sample, build.seed)[1])
    return laid_out(geometry, survival=regions["survival"], spread=spread)
