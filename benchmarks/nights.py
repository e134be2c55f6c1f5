"""Thirty nights that each follow the last, beside a fresh run on the last night's rows.

Each night adds 1% of the rows and deletes 0.5%. From the sixth on, a fifth of the new rows are of a
class that was missing. `cluster` and `label` run on stackoverflow, which is made to count as large,
so that every night updates the index and starts from the last. `million` labels phrases1m.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

import l1dist
from benchmarks import embeddings
from benchmarks.bench import Bench, command, read

NIGHTS = 30
ARRIVAL = 6
CHECKED_ROWS = 1000


@dataclass(frozen=True)
class Trial:
    """Some rows with their classes, and the job that runs on them every night."""

    bench: Bench
    job: str
    X: np.ndarray
    y: np.ndarray
    first_rows: int
    rows_a_label: int
    workers: int

    def figures(self) -> dict:
        nights = rows_by_night(self.y, self.first_rows)
        previous, _ = self._run("night-0", nights[0])
        summaries = []
        for night, rows in enumerate(nights[1:], 1):
            output, summary = self._run(f"night-{night % 2}", rows, previous)
            shutil.rmtree(previous)
            summaries.append(summary)
            previous = output
        fresh, _ = self._run("fresh", nights[-1])
        return {
            "followed": self._judged(previous, nights[-1]),
            "fresh": self._judged(fresh, nights[-1]),
            "rebuilt": sum(summary["graph"]["rebuilt"] is not None for summary in summaries),
            "most_changed": max(summary["changed"] for summary in summaries),
            "irls_steps": [sum(summary["rounds"]) for summary in summaries],
        }

    def _run(self, name: str, rows: np.ndarray, previous: Path | None = None) -> tuple[Path, dict]:
        bench = self.bench
        output = bench.fresh(name)
        source = bench.work / "rows.npy"
        np.save(source, self.X[rows])
        options = {
            "ids": bench.save("ids", rows),
            "metric": "cosine",
            "previous": previous,
            "workers": self.workers,
        }
        if self.job == "cluster":
            return output, l1dist.cluster(source, output, int(self.y.max()) + 1, **options)
        given = np.where(rows % self.rows_a_label == 0, self.y[rows], -1)
        return output, l1dist.label(source, output, bench.save("given", given), **options)

    def _judged(self, result: Path, rows: np.ndarray) -> dict:
        """Return a result's true recall, and its accuracy or NMI."""
        X = self.X[rows]
        y = self.y[rows]
        checked = np.random.default_rng(0).choice(len(rows), CHECKED_ROWS, replace=False)
        search = NearestNeighbors(n_neighbors=11, metric="cosine").fit(X)
        truth = search.kneighbors(X[checked], return_distance=False)[:, 1:]
        found = l1dist.load(result).table()["label"].astype(int)
        quality = (found == y).mean()
        if self.job == "cluster":
            quality = normalized_mutual_info_score(y, found)
        return {
            "recall": embeddings.listed(result, checked, truth),
            "quality": round(quality, 4),
            "stored_gb": embeddings.size(result),
        }


def rows_by_night(y: np.ndarray, first_rows: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    late = list(random.permutation(np.flatnonzero(y == 1)))
    usual = list(random.permutation(np.flatnonzero(y != 1)))
    nights = [np.array([usual.pop() for _ in range(first_rows)])]
    for night in range(1, NIGHTS + 1):
        rows = nights[-1]
        new = []
        for place in range(len(rows) // 100):
            is_late = night >= ARRIVAL and place % 5 == 0
            new.append(late.pop() if is_late else usual.pop())
        kept = np.delete(rows, random.choice(len(rows), len(rows) // 200, replace=False))
        nights.append(np.append(kept, new))
    return nights


@mock.patch("l1dist.neighbors.cells.is_small", mock.Mock(return_value=False))
@mock.patch("l1dist.models.labelling.folds.SAMPLE", 10_000)
def on_stackoverflow(bench: Bench, job: str) -> dict:
    data = bench.load("stackoverflow")
    return Trial(bench, job, data.X, data.y, 14_000, rows_a_label=20, workers=0).figures()


def cluster(bench: Bench) -> dict:
    return on_stackoverflow(bench, "cluster")


def label(bench: Bench) -> dict:
    return on_stackoverflow(bench, "label")


def million(bench: Bench) -> dict:
    """It starts with 650,000 rows, so that enough are left for all the nights."""
    _, y = embeddings.model_labels(bench, 10)
    X = read(bench.stored(embeddings.NAME))
    return Trial(bench, "label", X, y, 650_000, rows_a_label=200, workers=2).figures()


if __name__ == "__main__":
    command([cluster, label, million], __doc__)()
