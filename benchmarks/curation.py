"""Duplicates, samples, neighbours and explanations from a stored index, against exact search.

`million` times whole processes: run `l1dist warmup` first, and nothing else meanwhile. It uses the
result `out-curation.zarr` in the work folder, and makes it if there is none.
"""

import json
import time
from pathlib import Path

import numpy as np

import l1dist
from benchmarks import datasets
from benchmarks.bench import Bench, command
from benchmarks.measure import L1DIST, measure

SIMILARITY, SAMPLED, QUERIES = 0.95, 500, 1000
# Near copies of a few rows, in groups far larger than a neighbour list.
CROWDS = (50, 200, 1000, 3000)


def unit(X: np.ndarray) -> np.ndarray:
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


def whole(bench: Bench, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Every row of a set, with its rarest classes."""
    with np.load(bench.data / f"{name}.npz") as file:
        return unit(file["X"].astype(np.float32)), file["y"]


def indexed(bench: Bench, X: np.ndarray) -> "l1dist.result.LoadedResult":
    output = bench.fresh("graph")
    l1dist.build_graph(bench.save("rows", X), output, metric="cosine", workers=0)
    return l1dist.load(output)


def highest_cosine(X: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each of `rows` to any other row among `others`."""
    found, Y = [], X[others]
    for some in np.array_split(rows, len(rows) // 1000 + 1):
        cosines = X[some] @ Y.T
        _, row, itself = np.intersect1d(some, others, return_indices=True)
        cosines[row, itself] = -1
        found.append(cosines.max(axis=1))
    return np.concatenate(found)


def removal(X: np.ndarray, twinned: np.ndarray, dropped: np.ndarray) -> dict:
    """`covered`: dropped rows with a kept twin. `left`: `twinned` rows that still have one."""
    kept = np.setdiff1d(twinned, dropped)
    return {
        "dropped": len(dropped),
        "covered": round(float((highest_cosine(X, dropped, kept) >= SIMILARITY).mean()), 4),
        "left": round(float((highest_cosine(X, kept, kept) >= SIMILARITY).sum() / len(twinned)), 4),
    }


def by_semhash(X: np.ndarray) -> np.ndarray:
    """The rows that SemHash drops, given our vectors."""
    from semhash import SemHash

    names = [str(row) for row in range(len(X))]
    kept = SemHash.from_embeddings(X, names, model=None).self_deduplicate(SIMILARITY).selected
    return np.setdiff1d(np.arange(len(X)), np.array(kept, int))


def compared(bench: Bench, X: np.ndarray) -> dict:
    every = np.arange(len(X))
    twinned = np.flatnonzero(highest_cosine(X, every, every) >= SIMILARITY)
    marks = [time.perf_counter()]
    result = indexed(bench, X)
    marks.append(time.perf_counter())
    found = result.table("duplicates", similarity=SIMILARITY)
    marks.append(time.perf_counter())
    theirs = by_semhash(X)
    graph, table, peer = np.diff([*marks, time.perf_counter()]).round(1).tolist()
    ours = removal(X, twinned, found["id"][~found["keep"]].to_numpy())
    return {
        "twinned": len(twinned),
        "l1dist": ours | {"graph_seconds": graph, "seconds": table},
        "semhash": removal(X, twinned, theirs) | {"seconds": peer},
    }


def duplicates(bench: Bench) -> dict:
    return compared(bench, whole(bench, "products")[0])


def crowds(bench: Bench) -> dict:
    X, random = whole(bench, "products")[0], np.random.default_rng(0)
    copies = X[np.repeat(random.choice(len(X), len(CROWDS)), CROWDS)]
    noise = random.uniform(0, 0.25, (len(copies), 1)) * unit(random.normal(size=copies.shape))
    return compared(bench, random.permutation(np.vstack([X, unit(copies + noise)])))


def sample(bench: Bench) -> dict:
    """The classes found, and the mean cosine to the nearest sampled row; 20 random samples."""
    figures, random = {}, np.random.default_rng(0)
    for name in ("products", "atis"):
        X, y = whole(bench, name)
        chosen = [indexed(bench, X).table("sample", rows=SAMPLED)["id"].to_numpy()]
        chosen += [random.choice(len(X), SAMPLED, replace=False) for _ in range(20)]
        scores = np.array([(len(set(y[c])), (X @ X[c].T).max(axis=1).mean()) for c in chosen])
        figures[name] = {
            "l1dist": scores[0].round(3).tolist(),
            "random": scores[1:].mean(axis=0).round(3).tolist(),
        }
    return figures


def neighbors(bench: Bench) -> dict:
    """The share of held-out rows whose nearest stored row is found."""
    X = np.random.default_rng(0).permutation(whole(bench, "products")[0])
    queries, stored = X[:QUERIES], X[QUERIES:]
    found = indexed(bench, stored).neighbors(queries, k=1)["id"].to_numpy()
    cosines = queries @ stored.T
    return {"found": float((cosines[np.arange(QUERIES), found] >= cosines.max(1) - 1e-6).mean())}


def million(bench: Bench) -> dict:
    """Seconds and peak memory on phrases1m, beside the job's own seconds."""
    result, figures = bench.work / "out-curation.zarr", {}
    if not result.exists():
        rows = np.arange(1_000_000)
        ids = bench.save("ids", np.strings.add("row-", rows.astype("T")))
        given = np.where(rows % 200 == 0, datasets.load("phrases1m", bench.data).y, -1)
        flags = "--labels", bench.save("given", given), "--ids", ids, "--metric", "cosine"
        bench.run("label", bench.stored("phrases1m"), result, *flags, "--workers", 2)
    loaded, target = l1dist.load(result), Path(bench.work / "table.parquet")
    for name in ("duplicates", "sample", "classes"):
        words = [*L1DIST, "export", str(result), str(target), "--table", name, "--overwrite"]
        # `measure` wants a line of JSON.
        run = measure("sh", "-c", '"$@" && echo "$0"', json.dumps({}), *words)
        figures[name] = [round(run.seconds, 1), round(sum(run.peaks) / 1e9, 2)]
    run = measure(*L1DIST, "explain", result, loaded.table()["id"].iloc[-1], "--json")
    figures["explain"] = [round(run.seconds, 1), round(sum(run.peaks) / 1e9, 2)]
    return figures | {"job": loaded.summary["seconds"]}


if __name__ == "__main__":
    command([duplicates, crowds, sample, neighbors, million], __doc__)()
