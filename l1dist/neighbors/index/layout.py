"""The first step of a build: fitting the space, the cells and their leaves to samples of the rows.

One task fits the space and the cells. If it cannot hold enough rows for every cell, it fits larger
regions instead, and a task for each region fits that region's cells. Leaves are then fitted cell by
cell, and moved by steps of k-means over all cells. If they stayed inside their cells' borders, they
would need over twice the comparisons for the same recall.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from l1dist.io.features import Features
from l1dist.linalg.partition import offsets
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.index import scanner, texts
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.scanner import Sample, Scan
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import PointSet, nearest
from l1dist.neighbors.rows import first_copies
from l1dist.neighbors.space import Space
from l1dist.runtime.reduction import fit_reduction
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Finished, Inbox, Mail, Outcome
from l1dist.settings import Settings
from l1dist.store import packs
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# The statistics with which `predict` compares new rows are taken from this many sampled rows.
STATISTICS_ROWS = 500
# The leaves are moved by this many steps of k-means.
K_MEANS_STEPS = 2


@dataclass(frozen=True)
class Layout:
    """What the driver knows of a layout. The centres themselves stay in scratch."""

    cells: int
    survival: float  # the share of true neighbours that rounding to 8 bits keeps
    spread: float  # the median squared distance of a point from its cell's centre

    @classmethod
    def reported_by(cls, finished: Finished) -> "Layout":
        """Return the layout from a step whose one task returned a `layout_outcome`."""
        return cls(**finished.reports[0].meta)


@dataclass(frozen=True)
class _SpaceOptions:
    """What a task needs, besides a sample, to fit the space."""

    cosine: bool
    pca: int | None  # the number of dimensions to keep
    feature_ranges: Array | None  # given only if the features are to be standardised
    fitted_rows: int  # how many sampled rows standardising and PCA are fitted to


def fit_layout(run: Run, build: Build, scan: Scan, settings: Settings) -> Layout:
    """Fit the space, the cells and the leaves, which later tasks find under the step "layout"."""
    features = scan.features
    count = cells.cell_count(build.rows, settings.pca or features.shape[1])
    options = _SpaceOptions(
        cosine=settings.metric == "cosine",
        pca=settings.pca,
        feature_ranges=scan.feature_ranges,
        fitted_rows=scanner.reduction_rows(features, settings),
    )

    def fit_centres(step: str, count: int) -> Layout:
        arguments = [(scan.sample, scan.blank, options, count)]
        return Layout.reported_by(build.run_tasks(run, step, _fit_space_and_centres, arguments))

    if build.exact:
        return fit_centres("layout", count)  # exact search needs no leaves
    rows_needed = min(count * cells.SAMPLE_PER_CELL, build.rows)
    if scanner.sample_size(features, settings) >= rows_needed:
        layout = fit_centres("cells", count)
    else:
        regions = fit_centres("regions", math.isqrt(count) + 1)
        layout = _fit_cells_by_region(run, build, scan, regions, count)
    return _fit_leaves(run, build, scan, layout)


def _fit_cells_by_region(run: Run, build: Build, scan: Scan, regions: Layout, count: int) -> Layout:
    """Fit about `count` cells in all, with one task for each region."""
    cells_per_point = count / (leaves.SAMPLED_SHARE * build.rows)
    inboxes = _shuffle_sample(run, build, scan, "regions", regions.cells)
    arguments = [(region, inbox, cells_per_point) for region, inbox in enumerate(inboxes)]
    build.run_tasks(run, "refine", _fit_cells_of_region, arguments)
    finished = build.run_tasks(run, "cells", _join_cells, [(scan.sample, scan.blank, regions)])
    return Layout.reported_by(finished)


def _fit_leaves(run: Run, build: Build, scan: Scan, layout: Layout) -> Layout:
    """Fit leaves inside each cell, and then move them by distributed k-means."""
    inboxes = _shuffle_sample(run, build, scan, "cells", layout.cells)
    leaves_step = "leaves-0"
    build.run_tasks(run, leaves_step, _first_leaves, list(enumerate(inboxes)))
    for iteration in range(K_MEANS_STEPS):
        # Join all cells' leaves into one quantizer.
        quantizer_step = f"quantizer-{iteration}"
        build.run_tasks(run, quantizer_step, _join_leaves, [(leaves_step, layout)])
        # Shuffle each sampled point to its nearest leaf.
        senders = [(quantizer_step, cell) for cell in range(layout.cells)]
        sent = build.run_tasks(
            run, f"nearest-{iteration}", _send_to_leaves, senders, receivers=layout.cells
        )
        # Move each leaf to the mean of its points.
        leaves_step = f"leaves-{iteration + 1}"
        receivers = [(quantizer_step, cell, inbox) for cell, inbox in enumerate(sent.inboxes)]
        build.run_tasks(run, leaves_step, _move_leaves, receivers)
    finished = build.run_tasks(run, "layout", _join_leaves, [(leaves_step, layout)])
    return Layout.reported_by(finished)


def _shuffle_sample(run: Run, build: Build, scan: Scan, step: str, centres: int) -> list[Inbox]:
    """Shuffle the leaves' sample to the centres that `step` fitted, and return their inboxes."""
    name = f"divide-{step}"
    if scan.has_leaf_sample:
        saved = [
            (step, block.start, path) for block, path in zip(scan.blocks, scan.sample, strict=True)
        ]
        return build.run_tasks(run, name, _send_saved_sample, saved, receivers=centres).inboxes
    # The scan expected an update, and so took no such sample.
    blocks = [(step, scan.features, *block) for block in scan.blocks]
    return build.run_tasks(run, name, _send_new_sample, blocks, receivers=centres).inboxes


def geometry_sections(geometry: Mapping[str, Array]) -> dict[str, Section]:
    """Return the sections that a task saves for `Build.geometry` and `Build.space` to read."""
    space = Space.from_arrays(geometry)
    return {"geometry": Section(geometry), "space": Section(asdict(space))}


def layout_outcome(geometry: Mapping[str, Array], *, survival: float, spread: float) -> Outcome:
    """Return the outcome of a task that saves a geometry, and reports its `Layout`."""
    layout = Layout(cells=len(geometry["centres"]), survival=survival, spread=spread)
    return Outcome(Section(meta=asdict(layout)), geometry_sections(geometry))


def sample_statistics(space: Space, sample: Array) -> dict[str, Array]:
    """Return the stored statistics with which `predict` checks that new rows are of this kind.

    The sample must be in random order.
    """
    X = sample[:STATISTICS_ROWS]
    scaled = X / space.scale
    largest = np.abs(scaled).max() or 1
    variance = (scaled / largest).var(axis=0)
    return {
        "feature_means": scaled.mean(axis=0) * space.scale,
        "feature_shares": variance / (variance.sum() or 1),
        "mean_vector": space.vectors(X).mean(axis=0),
        "residual": np.quantile(space.residuals(X), 0.99),
    }


def spread_of(build: Build, space: Space, centres: Array, sample: Sample) -> float:
    """Return the median squared distance of sampled rows from the nearest of the centres."""
    _, squared = nearest(_points(build, space, sample.tail(4096)), space.point_set(centres), 1)
    return float(np.median(squared))


def _points(build: Build, space: Space, sample: Sample) -> PointSet:
    return space(sample.X, texts.sample_words(build, space, sample))


def _fit_space_and_centres(
    build: Build, sample_paths: list[str], blank: Array, options: _SpaceOptions, count: int
) -> Outcome:
    """Fit the space, and about `count` centres of cells or regions."""
    sample = Sample.read(sample_paths, blank, build.seed)
    space = replace(_fit_space(sample.X, build.rows, options), blank=blank)
    space = texts.with_fitted_words(build, space, sample)
    used_rows = max(count * cells.SAMPLE_PER_CELL, 4096)
    points = _distinct(_points(build, space, sample.head(used_rows)).points)
    survival = 1.0
    if not build.exact:
        space, survival = space.in_eight_bits(points, build.rows)
    centres = cells.fit_centres(points, count, build.seed)
    if space.step:
        centres = np.rint(centres / space.step).astype(np.int8)
    geometry = {**asdict(space), "centres": centres, **sample_statistics(space, sample.X)}
    spread = spread_of(build, space, centres, sample)
    return layout_outcome(geometry, survival=survival, spread=spread)


def _fit_space(sample: Array, rows: int, options: _SpaceOptions) -> Space:
    fitted = sample[: options.fitted_rows]
    mean = np.zeros(sample.shape[1])
    scale = np.ones(sample.shape[1])
    axes = np.zeros((0, 0))
    least_deviation = None
    if options.feature_ranges is not None:
        # A feature deviates least if it has just one value at each end of its range.
        least_deviation = options.feature_ranges / np.sqrt(2 * rows)
    euclidean_pca = None if options.cosine else options.pca
    if least_deviation is not None or euclidean_pca:
        mean, scale, axes = fit_reduction(fitted, least_deviation, euclidean_pca)
    if options.cosine and options.pca:
        # The axes are fitted to the normalised rows, since centring first would turn the rows.
        normalised = Space.fit(sample[:1], mean, scale, axes, cosine=True).project(fitted)
        _, _, axes = fit_reduction(normalised, None, options.pca)
    return Space.fit(sample, mean, scale, axes, options.cosine)


def _distinct(points: Array) -> Array:
    return points[first_copies(points) == np.arange(len(points))]


def _send_saved_sample(build: Build, step: str, start: int, path: str) -> Outcome:
    saved = packs.read(path, scanner.LEAF_SAMPLE)
    return _send_to_centres(build, step, start, saved["rows"], saved["X"])


def _send_new_sample(
    build: Build, step: str, features: Features, start: int, stop: int, fingerprint: int
) -> Outcome:
    X = scanner.read_again(features, start, stop, fingerprint)
    rows = scanner.leaf_sample(start, stop, build.seed)
    return _send_to_centres(build, step, start, rows, X[rows])


def _send_to_centres(build: Build, step: str, start: int, rows: Array, X: Array) -> Outcome:
    """Send the point of each row that is not blank to its nearest cell or region.

    X has the rows at the positions `rows` of the block that begins at input row `start`.
    """
    quantizer = build.quantizer(step)
    space = quantizer.space
    points = space(X, texts.block_words(build, space, start, rows))
    sample = points.take(np.flatnonzero(~space.is_blank(X)))
    centre, _ = nearest(sample, quantizer.cells, 1)
    return Outcome(mail={"sample": Mail(centre[:, 0], {"points": sample.points})})


def _received_sample(quantizer: Quantizer, centre: int, inbox: Inbox) -> PointSet:
    """Return the distinct points that were sent to a centre, or the centre itself if none were."""
    received = inbox.read()
    points = received["sample"]["points"] if received else quantizer.cells.points[[centre]]
    return quantizer.cells.like(_distinct(points))


def _fit_cells_of_region(
    build: Build, region: int, inbox: Inbox, cells_per_point: float
) -> Outcome:
    sample = _received_sample(build.quantizer("regions"), region, inbox)
    count = max(1, round(cells_per_point * len(sample)))
    stride = max(1, len(sample) // (count * cells.SAMPLE_PER_CELL))
    centres = cells.fit_centres(sample.points[::stride].astype(np.float32), count, build.seed)
    return Outcome(kept={"cells": section(centres=sample.like(centres).points)})


def _join_cells(build: Build, sample_paths: list[str], blank: Array, regions: Layout) -> Outcome:
    """Save a geometry with the cells of all the regions."""
    parts = build.saved_by_all("refine", regions.cells, "cells")
    centres = joined(parts, "centres")
    geometry = {**build.geometry("regions"), "centres": centres}
    sample = Sample.read(sample_paths, blank, build.seed)
    spread = spread_of(build, Space.from_arrays(geometry), centres, sample)
    return layout_outcome(geometry, survival=regions.survival, spread=spread)


def _first_leaves(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Save a cell's initial leaves, and its sample for the steps of k-means."""
    sample = _received_sample(build.quantizer("cells"), cell, inbox)
    centres = sample.like(leaves.first_centres(sample))
    return Outcome(kept={"leaves": _leaf_section(centres), "sample": section(points=sample.points)})


def _leaf_section(centres: PointSet) -> Section:
    return Section(asdict(leaves.group_into_branches(centres)))


def _join_leaves(build: Build, leaves_step: str, layout: Layout) -> Outcome:
    """Save a geometry with the leaves and branches of all the cells."""
    parts = build.saved_by_all(leaves_step, layout.cells, "leaves")
    geometry = {
        **build.geometry("cells"),
        "leaves": joined(parts, "leaf_centres"),
        "first_leaf": offsets([len(part["leaf_centres"]) for part in parts]),
        "twigs": joined(parts, "branch_centres"),
        "twig_starts": offsets(joined(parts, "branch_sizes")),
    }
    return layout_outcome(geometry, survival=layout.survival, spread=layout.spread)


def _send_to_leaves(build: Build, quantizer_step: str, cell: int) -> Outcome:
    """Send each of a cell's sampled points to the cell that has its nearest leaf."""
    quantizer = build.quantizer(quantizer_step)
    points = build.saved("leaves-0", cell, "sample")["points"]
    leaf = quantizer.nearest(quantizer.cells.like(points), 1, effort=0.5)[:, 0]
    sample = Mail(quantizer.cell_of(leaf), {"points": points, "leaves": leaf})
    return Outcome(mail={"sample": sample})


def _move_leaves(build: Build, quantizer_step: str, cell: int, inbox: Inbox) -> Outcome:
    """Move each of a cell's leaves to the mean of its points. One without points stays put."""
    quantizer = build.quantizer(quantizer_step)
    start, stop = quantizer.first_leaf[cell : cell + 2]
    centres = quantizer.leaves.points[start:stop].copy()
    sample = inbox.read().get("sample")
    if sample:
        local_leaf = sample["leaves"] - start
        means = cells.group_means(sample["points"].astype(np.float32), local_leaf)
        centres[np.unique(local_leaf)] = quantizer.leaves.like(means).points
    return Outcome(kept={"leaves": _leaf_section(quantizer.leaves.like(centres))})
