"""Speed and memory on a million real embeddings (phrases1m), as whole processes on 2 workers.

Run `l1dist warmup` first, and nothing else meanwhile.
"""

import shutil
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from sklearn.cluster import MiniBatchKMeans

import l1dist
from benchmarks import datasets, faiss_graph
from benchmarks.bench import Bench, command, read
from benchmarks.measure import measure

FLAGS = ("--metric", "cosine", "--workers", 2)
NAME, CHECKED_ROWS, LABELS = "phrases1m", 1000, 5000


def true_neighbours(source: Path) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, and their ten nearest others by exact search."""
    X = read(source)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    every = faiss_graph.EVERY
    rows = every * np.random.default_rng(1).choice(len(X) // every, CHECKED_ROWS, replace=False)
    found = []
    for some in np.split(rows, 10):
        similar = X[some] @ X.T
        similar[np.arange(len(some)), some] = -np.inf
        found.append(np.argpartition(similar, -10)[:, -10:].copy())
    return rows, np.vstack(found)


def listed(result: Path, rows: np.ndarray, truth: np.ndarray) -> float:
    """The share of the true neighbours that are in the rows' own lists."""
    graph = zarr.open_group(result / "model/graph", mode="r")
    counts = graph.attrs["meta"]["nodes"]
    node, lists = np.empty(graph.attrs["meta"]["rows"], np.int64), []
    for cell, first in enumerate(np.cumsum([0, *counts[:-1]])):
        members = graph[f"members/{cell:05d}"]
        node[members["rows"][:]] = first + members["nodes"][:]
        lists.append(graph[f"lists/{cell:05d}/nodes"][:, :10])
    return share(np.column_stack([np.vstack(lists)[node[rows]], node[rows]]), node[truth])


def share(found: np.ndarray, truth: np.ndarray) -> float:
    return round(float((truth[:, :, None] == found[:, None]).any(axis=2).mean()), 4)


def beside_faiss(bench: Bench, source: Path, recalls: tuple) -> dict:
    (rows, truth), theirs = true_neighbours(source), bench.fresh("peer")
    peer = measure(sys.executable, "-m", "benchmarks.faiss_graph", source, theirs)
    stages = peer.summary["seconds"]
    whole = peer.seconds - stages["others"]
    curve = {}
    for probed in sorted((faiss_graph.PROBED, *faiss_graph.OTHERS)):
        step = 1 if probed == faiss_graph.PROBED else faiss_graph.EVERY
        seconds = whole + stages[f"search-{probed}"] - stages[f"search-{faiss_graph.PROBED}"]
        recall = share(read(theirs / str(probed))[rows // step], truth)
        curve[probed] = {"seconds": round(seconds, 1), "recall": recall}
    figures = {"faiss": curve, "faiss_gb": peer.figures()["peak_gb"]}
    for recall in recalls:
        output, aim = bench.fresh(), ("--recall", recall) if recall else ()
        run = bench.run("graph", source, output, *FLAGS, *aim)
        figures[f"l1dist-{recall or 'default'}"] = run.figures() | {
            "over_peer": round(run.seconds / whole, 3),
            "true_recall": listed(output, rows, truth),
            "stored_gb": size(output),
        }
    return figures


def size(result: Path) -> float:
    return round(sum(path.stat().st_size for path in result.rglob("*") if path.is_file()) / 1e9, 4)


def graph(bench: Bench) -> dict:
    """With the curve of recall against time."""
    return beside_faiss(bench, bench.stored(NAME), (None, 0.8, 0.95))


def very_wide(bench: Bench) -> dict:
    """200,000 of the rows, each taken to 1,536 features by a random layer with tanh."""
    path = bench.work / "very-wide.zarr"
    if not path.exists():
        layer = np.random.default_rng(0).standard_normal((384, 1536), np.float32)
        rows = zarr.open_array(bench.stored(NAME), mode="r")[:200_000]
        bench.save("partial", np.tanh(rows @ layer)).rename(path)
    return beside_faiss(bench, path, (None,))


def parquet(bench: Bench) -> dict:
    path = bench.work / f"{NAME}.parquet"
    if not path.exists():
        X = read(bench.stored(NAME))
        ends = np.arange(0, X.size + 1, X.shape[1], dtype=np.int32)
        vectors = pa.table({"vector": pa.ListArray.from_arrays(ends, X.ravel())})
        pq.write_table(vectors, path, row_group_size=10_000, use_dictionary=False)
        del X, vectors
    runs = [bench.run("graph", rows, bench.fresh(), *FLAGS) for rows in (bench.stored(NAME), path)]
    figures = dict(zip(("zarr", "parquet"), (run.figures() for run in runs), strict=True))
    return figures | {"ratio": round(runs[1].seconds / runs[0].seconds, 2)}


def model_labels(bench: Bench, classes: int) -> tuple[Path, np.ndarray]:
    """5,000 given labels, and every row's class: its cluster by k-means."""
    path = bench.work / f"{NAME}-{classes}.npy"
    if not path.exists():
        X = read(bench.stored(NAME))
        model = MiniBatchKMeans(
            classes, init="random", n_init=1, max_iter=3, batch_size=8192, random_state=0
        )
        np.save(path, model.fit(X[:100_000]).predict(X))
    y = np.load(path)
    order = np.random.default_rng(0).permutation(len(y))
    firsts = order[np.unique(y[order], return_index=True)[1]]
    rows = np.append(firsts, order[~np.isin(order, firsts)][: LABELS - len(firsts)])
    given = np.full(len(y), -1)
    given[rows] = y[rows]
    return bench.save(f"given-{classes}", given), y


def clustering(bench: Bench) -> dict:
    cases = {
        "10": (10,),
        "10-multilevel": (10, "--method", "multilevel"),
        "1000": (1000,),
        "auto": ("auto",),
    }
    figures = {}
    for name, flags in cases.items():
        run = bench.run(
            "cluster",
            bench.stored(NAME),
            bench.fresh(f"cluster-{name}"),
            *FLAGS,
            "--clusters",
            *flags,
        )
        figures[name] = run.figures() | {"clusters": run.summary["clusters"]}
    return figures


def labelling(bench: Bench) -> dict:
    figures = {}
    for name, (classes, *flags) in {
        "10": (10,),
        "10-spread": (10, "--method", "spread"),
        "1000": (1000,),
    }.items():
        (given, y), output = model_labels(bench, classes), bench.fresh(f"label-{name}")
        run = bench.run("label", bench.stored(NAME), output, *FLAGS, "--labels", given, *flags)
        right = read(output / "classes").astype(object).astype(int)[read(output / "labels")] == y
        figures[name] = run.figures() | {"accuracy": round(float(right.mean()), 4)}
    return figures


def next_night(bench: Bench, job: str = "cluster") -> dict:
    """The first night lacks the last 1% of the rows, and the second every 200th of the others."""
    X, ids = read(bench.stored(NAME)), np.arange(1_000_000)
    nights = [ids[:990_100], ids[(ids % 200 > 0) | (ids >= 990_100)]]
    given = read(model_labels(bench, 10)[0])
    stored = [
        [
            bench.save(f"night-{night}-{name}", values[rows])
            for name, values in {"rows": X, "ids": ids, "given": given}.items()
        ]
        for night, rows in enumerate(nights)
    ]
    del X
    runs, previous = [], ()
    for night, (rows, names, labels) in enumerate(stored):
        output = bench.fresh(f"night-{night}")
        asked = ("--clusters", 10) if job == "cluster" else ("--labels", labels)
        runs.append(bench.run(job, rows, output, *FLAGS, "--ids", names, *asked, *previous))
        previous = "--previous", output
    return {
        "nights": [run.figures() for run in runs],
        "ratio": round(runs[1].seconds / runs[0].seconds, 2),
        "changed": runs[1].summary["changed"],
        "graph": runs[1].summary["graph"],
    }


def next_labels(bench: Bench) -> dict:
    return next_night(bench, "label")


def one_row(result: Path, X: np.ndarray) -> dict:
    """Milliseconds to predict one row: the first, and the median once every cell has been read."""
    began = time.perf_counter()
    loaded = l1dist.load(result)
    loaded.predict(X[:1])
    first = time.perf_counter() - began
    loaded.predict(X)
    times = [timeit.timeit(lambda row=row: loaded.predict(row[None]), number=1) for row in X[:200]]
    return {"first_ms": round(1e3 * first), "warm_ms": round(1e3 * float(np.median(times)), 1)}


def predict(bench: Bench) -> dict:
    """A held-out tenth of banking77, with the input deleted; and the result of `labelling`."""
    data = bench.load("banking77")
    order = np.random.default_rng(0).permutation(len(data.y))
    new, old = np.split(order, [len(order) // 10])
    given = datasets.draw_labels(data.y[old], 10, 0)
    rows, output = bench.save("banking", data.X[old]), bench.fresh()
    l1dist.label(rows, output, bench.save("given", given), metric="cosine", workers=0)
    shutil.rmtree(rows)
    found = l1dist.load(output).predict(data.X[new])["label"].astype(int)
    figures = {
        "run": round(float((read(output / "labels") == data.y[old])[given < 0].mean()), 4),
        "held_out": round(float((found == data.y[new]).mean()), 4),
        "banking77": one_row(output, data.X[new]),
    }
    if (million := bench.work / "out-label-10.zarr").exists():
        figures[NAME] = one_row(million, data.X[new])
    return figures


def ten_million(bench: Bench) -> dict:
    """15.4 GB: each row ten times, with 0.6 of a random other added. Workers may use 6 GB each."""
    path = bench.work / "phrases10m.npy"
    if not path.exists():
        X, random = read(bench.stored(NAME)), np.random.default_rng(0)
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (10 * len(X), X.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
            for some in np.split(random.permutation(10 * len(X)) % len(X), 2000):
                file.write(X[some] + np.float32(0.6) * X[random.integers(len(X), size=len(some))])
        partial.rename(path)
        del X
    output = bench.fresh("ten-million")
    flags = ("--clusters", 10, "--method", "multilevel", "--memory-limit", "6GB")
    run = bench.run("cluster", path, output, *FLAGS, *flags)
    return run.figures() | {"graph": run.summary["graph"], "stored_gb": size(output)}


CASES = [
    graph,
    very_wide,
    parquet,
    clustering,
    labelling,
    next_night,
    next_labels,
    predict,
    ten_million,
]

if __name__ == "__main__":
    command(CASES, __doc__)()
