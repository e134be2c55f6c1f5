"""How a label job grows with its rows, on generated narrow rows, as whole processes on 2 workers.

It reads nothing from DATA_FOLDER. Run `l1dist warmup` first, and nothing else meanwhile.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr

from benchmarks.bench import Bench, command, read
from benchmarks.measure import Measured

MILLION = 1_000_000
DIMENSIONS = 4
# The centres of the two classes lie this many standard deviations apart, so 97.7% can be right.
SEPARATION = 4
LABELS = 1000
CHUNK_ROWS = 1 << 16
FLAGS = ("--workers", 2, "--memory-limit", "14GB")


@dataclass(frozen=True)
class Clouds:
    """Two overlapping Gaussian clouds, stored in Zarr. A row's class is its number modulo 2."""

    rows: Path
    labels: Path  # the classes of the first `LABELS` rows, and −1 for the others


def clouds(bench: Bench, count: int) -> Clouds:
    random = np.random.default_rng(0)
    X = random.standard_normal((count, DIMENSIONS), np.float32)
    X[1::2, 0] += SEPARATION
    given = np.full(count, -1)
    given[:LABELS] = np.arange(LABELS) % 2
    return Clouds(bench.save("clouds", X), bench.save("clouds-labels", given))


def text_ids(bench: Bench, count: int) -> Path:
    path = bench.work / "clouds-ids.zarr"
    ids = np.strings.add("item-", np.arange(count).astype("T"))
    zarr.create_array(path, data=ids, chunks=(CHUNK_ROWS,), overwrite=True)
    return path


def labelled(bench: Bench, count: int, *flags: object) -> tuple[Measured, dict]:
    """Return the run of a label job on so many rows, and its figures."""
    data = clouds(bench, count)
    output = bench.fresh("clouds")
    run = bench.run("label", data.rows, output, "--labels", data.labels, *FLAGS, *flags)
    is_right = read(output / "labels") == np.arange(count) % 2
    return run, run.figures() | {"rows": count, "accuracy": round(float(is_right.mean()), 4)}


def driver(bench: Bench, few: int = MILLION, many: int = 5 * MILLION) -> dict:
    """The growth of the driver's peak with each row, given text ids and an array of labels."""
    small, small_figures = labelled(bench, few, "--ids", text_ids(bench, few))
    large, large_figures = labelled(bench, many, "--ids", text_ids(bench, many))
    growth = (large.peaks[0] - small.peaks[0]) / (many - few)
    return {"driver_bytes_a_row": round(growth, 1), "small": small_figures, "large": large_figures}


def largest(bench: Bench, few: int = MILLION, many: int = 30 * MILLION) -> dict:
    """The time for each of 30 million rows, over that for each of a million."""
    small, small_figures = labelled(bench, few)
    large, large_figures = labelled(bench, many)
    ratio = (large.seconds / many) / (small.seconds / few)
    return {"time_a_row_ratio": round(ratio, 2), "small": small_figures, "large": large_figures}


CASES = [driver, largest]

if __name__ == "__main__":
    command(CASES, __doc__)()
