"""Judging the scanned rows before an index is built on them."""

from dataclasses import replace

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.features import Features
from l1dist.neighbors.index.scanner import Scan, read_sample, sample_size
from l1dist.neighbors.rows import is_among
from l1dist.pipeline import blank_rows, feature_checks
from l1dist.pipeline.inputs import Inputs
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# The checks see at most so many rows, and so many values.
MOST_ROWS, MOST_VALUES = 4096, 1 << 21


def checked(run: Run, inputs: Inputs, scan: Scan, known: Array) -> Scan:
    """The scan with its stand-in vectors. `known` are those of the previous result."""
    features, settings = scan.features, inputs.settings
    assert isinstance(inputs.source, Features)
    about = Features(features.path, features.shape, features.dtype, 1, names=inputs.source.names)
    work = [(about, settings, scan.sample, scan.constants, known)]
    ((blank, share, fault),) = run.runtime.map("checks", examine, work)
    if share == 1:
        raise InputError(
            f"nearly all rows of {features.path} are zeros or another stand-in for failed items; "
            "check how it was written"
        )
    if share > 0.5:
        inputs.checks.fail(
            "mostly-blank",
            f"{share:.0%} of the rows of {features.path} are zeros or another stand-in for failed "
            "items, and would be unknown; check how it was written",
        )
    if fault:
        inputs.checks.fail(*fault)
    constant = any(not np.ptp(vector) and vector[0] in scan.constants for vector in blank)
    return replace(scan, blank=blank, has_blanks=constant or bool(np.ptp(blank, axis=1).any()))


def check_labelled(inputs: Inputs, graph: StoredGraph) -> None:
    """A label on a blank row teaches nothing, so each class needs one on another row."""
    if (given := inputs.given) is None or not len(blank := graph.blank_rows()):
        return
    lost = np.setdiff1d(given.codes[given.codes >= 0], given.codes[~np.isin(given.rows, blank)])
    if len(lost):
        raise InputError(
            f"all rows labelled {some([repr(given.classes[code]) for code in lost])} are zeros or "
            "another stand-in for failed items; embed them again, or label other rows"
        )


def examine(
    features: Features, settings: Settings, paths: list[str], constants: dict, known: Array
) -> tuple[Array, float, tuple[str, str] | None]:
    """The task that gives the stand-in vectors, their share of the rows, and any failed check."""
    width, cosine = features.shape[1], settings.metric == "cosine"
    every = -(-sample_size(features, settings) // np.clip(MOST_VALUES // width, 128, MOST_ROWS))
    X = read_sample(paths, known[:0], every)
    if "stand-ins" in (settings.allow or ()):
        blank = np.zeros((int(cosine), width))
    else:
        blank = blank_rows.stand_ins(X, constants, known, cosine=cosine)
    real = X[~is_among(X, blank)].astype(float)
    sample = feature_checks.Sample(real, features, settings)
    return blank, 1 - len(real) / len(X), feature_checks.first_fault(sample) if len(real) else None
