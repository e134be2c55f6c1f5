"""Thirty nights that each follow the last, beside a fresh run on the last night's rows.

    python -m benchmarks.nights DATA_FOLDER [cluster | label]

Each night adds 1% of stackoverflow's rows and deletes 0.5%. From the sixth on, a fifth of the new
rows are of a class that was missing. Every twentieth row has a label. So few rows would be searched
exactly, so the approximate search is forced, and every night updates the index.
"""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

import l1dist
from benchmarks.bench import Bench, command
from benchmarks.embeddings import listed, size

FIRST_ROWS, NIGHTS, ARRIVAL = 14_000, 30, 6


def rows_by_night(y: np.ndarray) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    topic, usual = (list(random.permutation(np.flatnonzero(m))) for m in (y == 1, y != 1))
    nights = [np.array([usual.pop() for _ in range(FIRST_ROWS)])]
    for night in range(1, NIGHTS + 1):
        rows = nights[-1]
        sources = [
            topic if night >= ARRIVAL and i % 5 == 0 else usual for i in range(len(rows) // 100)
        ]
        kept = np.delete(rows, random.choice(len(rows), len(rows) // 200, replace=False))
        nights.append(np.append(kept, [source.pop() for source in sources]))
    return nights


@mock.patch("l1dist.neighbors.cells.is_small", mock.Mock(return_value=False))
def trial(bench: Bench, job: str) -> dict:
    data = bench.load("stackoverflow")
    nights = rows_by_night(data.y)

    def run(name: str, rows: np.ndarray, **options: object) -> tuple[Path, dict]:
        output, ids = bench.fresh(name), bench.save("ids", rows)
        given = np.where(rows % 20 == 0, data.y[rows], -1)
        asked = data.classes if job == "cluster" else bench.save("given", given)
        source, function = bench.save("rows", data.X[rows]), getattr(l1dist, job)
        return output, function(
            source, output, asked, ids=ids, metric="cosine", workers=0, **options
        )

    previous, summaries = None, []
    for night, rows in enumerate(nights):
        output, summary = run(f"night-{night % 2}", rows, previous=previous)
        if previous:
            shutil.rmtree(previous)
            summaries.append(summary)
        previous = output
    search, y = NearestNeighbors(n_neighbors=10, metric="cosine"), data.y[nights[-1]]
    truth = search.fit(data.X[nights[-1]]).kneighbors(return_distance=False)

    def judged(result: Path) -> dict:
        found = l1dist.load(result).table()["label"].astype(int)
        quality = (found == y).mean() if job == "label" else normalized_mutual_info_score(y, found)
        recall = listed(result, np.arange(len(y)), truth)
        return {"recall": recall, "quality": round(quality, 4), "stored_gb": size(result)}

    return {
        "followed": judged(output),
        "fresh": judged(run("fresh", nights[-1])[0]),
        "rebuilt": sum(summary["graph"]["rebuilt"] is not None for summary in summaries),
        "most_changed": max(summary["changed"] for summary in summaries),
    }


def cluster(bench: Bench) -> dict:
    return trial(bench, "cluster")


def label(bench: Bench) -> dict:
    return trial(bench, "label")


if __name__ == "__main__":
    command([cluster, label], __doc__)()
