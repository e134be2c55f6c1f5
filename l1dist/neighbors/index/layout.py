"""Fitting the space, the cells and their leaves to the samples.

One task fits the space and the cells. If it cannot hold enough rows for every cell, it fits regions
instead, and a task for each region fits that region's cells. Leaves are then fitted cell by cell,
and moved by steps of k-means over all cells: left inside their cells' borders, they would need over
twice the comparisons for the same recall.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace

import numpy as np

from l1dist.linalg.partition import offsets
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.clouds import Cloud, nearest
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.scanner import (
    Scan,
    for_leaves,
    read_again,
    read_sample,
    reduction_rows,
    sample_size,
)
from l1dist.neighbors.leaves import Atlas
from l1dist.neighbors.rows import first_copies
from l1dist.neighbors.space import Space
from l1dist.runtime.reduction import fit_reduction
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Finished, Inbox, Mail, Outcome, run_tasks
from l1dist.settings import Settings
from l1dist.store import packs
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

DESCRIBED_ROWS = 500
K_MEANS_STEPS = 2


def lay_out(run: Run, build: Build, scan: Scan, settings: Settings) -> dict:
    """Returns the number of `cells`, the `survival` of neighbours and the rows' `spread`."""
    features = scan.features
    count = cells.cell_count(build.rows, settings.pca or features.shape[1])
    options = settings.metric == "cosine", settings.pca, reduction_rows(features, settings)
    sample = scan.sample, scan.blank

    def tasks(name: str, function: Callable, each: list[tuple], receivers: int = 0) -> Finished:
        work = [(build, *arguments) for arguments in each]
        return run_tasks(run, build.folder, name, function, work, receivers=receivers)

    def fit(name: str, count: int) -> dict:
        return tasks(name, _fit, [(*sample, scan.spread, count, *options)]).reports[0].meta

    def divide(name: str, count: int) -> list[tuple]:
        sources = scan.sample if scan.more else [(features, *block) for block in scan.blocks]
        sent = tasks(f"divide-{name}", _divide, [(name, source) for source in sources], count)
        return [(name, *each) for each in enumerate(sent.inboxes)]

    if build.exact:
        return fit("layout", count)
    if sample_size(features, settings) >= min(count * cells.SAMPLE_PER_CELL, build.rows):
        laid = fit("cells", count)
    else:
        laid = fit("regions", math.isqrt(count) + 1)
        share = count / (leaves.SAMPLED * build.rows)
        tasks("refine", _refine, [(*each, share) for each in divide("regions", laid["cells"])])
        laid = tasks("cells", _join_cells, [(*sample, laid)]).reports[0].meta

    count = laid["cells"]
    tasks("leaves-0", _first_leaves, divide("cells", count))
    for step in range(K_MEANS_STEPS):
        atlas = f"atlas-{step}"
        tasks(atlas, _join_leaves, [(f"leaves-{step}", laid)])
        sent = tasks(
            f"nearest-{step}", _send_to_leaves, [(atlas, cell) for cell in range(count)], count
        )
        tasks(
            f"leaves-{step + 1}", _move_leaves, [(atlas, *each) for each in enumerate(sent.inboxes)]
        )
    return tasks("layout", _join_leaves, [(f"leaves-{K_MEANS_STEPS}", laid)]).reports[0].meta


def laid_out(geometry: Mapping[str, Array], **report: float) -> Outcome:
    """The outcome of the task `layout`."""
    space = asdict(Space.from_arrays(geometry))
    kept = {"geometry": Section(geometry), "space": Section(space)}
    return Outcome(Section(meta={"cells": len(geometry["centres"]), **report}), kept)


def shuffled_sample(paths: list[str], blank: Array, seed: int) -> Array:
    return np.random.default_rng(seed).permutation(read_sample(paths, blank))


def described(space: Space, X: Array) -> dict[str, Array]:
    """The figures of a shuffled sample that new rows are held to."""
    X = X[:DESCRIBED_ROWS]
    scaled = X / space.scale
    variance = (scaled / (np.abs(scaled).max() or 1)).var(axis=0)
    return {
        "feature_means": scaled.mean(axis=0) * space.scale,
        "feature_shares": variance / (variance.sum() or 1),
        "mean_vector": space.vectors(X).mean(axis=0),
        "residual": np.quantile(space.residuals(X), 0.99),
    }


def spread_of(space: Space, centres: Array, X: Array) -> float:
    """The typical squared distance of rows from their cell's centre."""
    return float(np.median(nearest(space(X[-4096:]), space.cloud(centres), 1)[1]))


def _fit(
    build: Build,
    sample: list[str],
    blank: Array,
    spread: Array | None,
    count: int,
    cosine: bool,
    pca: int | None,
    fitted: int,
) -> Outcome:
    X = shuffled_sample(sample, blank, build.seed)
    # One value at each end of the range is the least spread that n rows can have.
    least = None if spread is None else spread / np.sqrt(2 * build.rows)
    space, survival = replace(_space(X, least, cosine, pca, fitted), blank=blank), 1.0
    points = _distinct(space(X[: max(count * cells.SAMPLE_PER_CELL, 4096)]).points)
    if not build.exact:
        space, survival = space.in_eight_bits(points, build.rows)
    centres = cells.fit_centres(points, count, build.seed)
    if space.step:
        centres = np.rint(centres / space.step).astype(np.int8)
    geometry = asdict(space) | {"centres": centres} | described(space, X)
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


def _divide(build: Build, name: str, source: str | tuple) -> Outcome:
    """Send a block's part of the larger sample to the nearest of the centres of `name`."""
    if isinstance(source, str):
        X = packs.read(source, "more")["X"]
    else:  # the scan expected an update
        X = for_leaves(read_again(*source), source[1], build.seed)
    atlas = build.atlas(name)
    cloud = atlas.space(X).take(np.flatnonzero(~atlas.space.is_blank(X)))
    to = nearest(cloud, atlas.cells, 1)[0][:, 0]
    return Outcome(mail={"sample": Mail(to, {"points": cloud.points})})


def _arrived(atlas: Atlas, index: int, inbox: Inbox) -> Cloud:
    """The distinct sampled points of a region or a cell; its centre if it has none."""
    points = inbox.read().get("sample", {}).get("points", atlas.cells.points[[index]])
    return atlas.cells.like(_distinct(points))


def _refine(build: Build, name: str, region: int, inbox: Inbox, share: float) -> Outcome:
    sample = _arrived(build.atlas(name), region, inbox)
    count = max(1, round(share * len(sample)))
    points = sample.points[:: max(1, len(sample) // (count * cells.SAMPLE_PER_CELL))]
    centres = cells.fit_centres(points.astype(np.float32), count, build.seed)
    return Outcome(kept={"cells": section(centres=sample.like(centres).points)})


def _join_cells(build: Build, sample: list[str], blank: Array, regions: dict) -> Outcome:
    parts = [build.kept("refine", region, "cells") for region in range(regions["cells"])]
    geometry = {**build.kept("regions", 0, "geometry").arrays, "centres": joined(parts, "centres")}
    X = shuffled_sample(sample, blank, build.seed)
    spread = spread_of(Space.from_arrays(geometry), geometry["centres"], X)
    return laid_out(geometry, survival=regions["survival"], spread=spread)


def _first_leaves(build: Build, name: str, cell: int, inbox: Inbox) -> Outcome:
    sample = _arrived(build.atlas(name), cell, inbox)
    kept = {
        "leaves": Section(leaves.in_twigs(sample.like(leaves.first_centres(sample)))),
        "sample": section(points=sample.points),
    }
    return Outcome(kept=kept)


def _join_leaves(build: Build, name: str, laid: dict) -> Outcome:
    parts = [build.kept(name, cell, "leaves") for cell in range(laid["cells"])]
    found = {
        "leaves": joined(parts, "centres"),
        "first_leaf": offsets([len(p["centres"]) for p in parts]),
        "twigs": joined(parts, "twigs"),
        "twig_starts": offsets(joined(parts, "sizes")),
    }
    return laid_out({**build.kept("cells", 0, "geometry").arrays, **found}, **laid)


def _send_to_leaves(build: Build, name: str, cell: int) -> Outcome:
    atlas = build.atlas(name)
    points = build.kept("leaves-0", cell, "sample")["points"]
    leaf = atlas.nearest(atlas.cells.like(points), 1, effort=0.5)[:, 0]
    return Outcome(mail={"sample": Mail(atlas.cell_of(leaf), {"points": points, "leaves": leaf})})


def _move_leaves(build: Build, name: str, cell: int, inbox: Inbox) -> Outcome:
    atlas = build.atlas(name)
    first, last = atlas.first_leaf[cell : cell + 2]
    centres = atlas.leaves.points[first:last].copy()
    if sample := inbox.read().get("sample"):
        means = cells.group_means(sample["points"].astype(np.float32), sample["leaves"] - first)
        centres[np.unique(sample["leaves"]) - first] = atlas.leaves.like(means).points
    return Outcome(kept={"leaves": Section(leaves.in_twigs(atlas.leaves.like(centres)))})
