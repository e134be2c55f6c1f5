"""Speed and memory on a million real embeddings (phrases1m), as whole processes on 2 workers.

Run `l1dist warmup` first, and nothing else meanwhile.
"""

import json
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
from benchmarks.measure import L1DIST, measure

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


def clustered(bench: Bench, clusters: int | str) -> dict:
    output = bench.fresh(f"cluster-{clusters}")
    run = bench.run("cluster", bench.stored(NAME), output, *FLAGS, "--clusters", clusters)
    return run.figures() | {"clusters": run.summary["clusters"]}


def labelled(bench: Bench, classes: int) -> dict:
    (given, y), output = model_labels(bench, classes), bench.fresh(f"label-{classes}")
    run = bench.run("label", bench.stored(NAME), output, *FLAGS, "--labels", given)
    return run.figures() | {"accuracy": accuracy(output, y)}


def accuracy(result: Path, y: np.ndarray) -> float:
    right = read(result / "classes").astype(object).astype(int)[read(result / "labels")] == y
    return round(float(right.mean()), 4)


def jobs(bench: Bench) -> dict:
    """The graph and whole jobs, each over the time of faiss's graph alone."""
    figures = beside_faiss(bench, bench.stored(NAME), (None,))
    peer = figures["faiss"][faiss_graph.PROBED]["seconds"]
    for name, job in {"clusters": clustered, "classes": labelled}.items():
        few, many = job(bench, 10), job(bench, 1000)
        figures[f"10-{name}"] = few | {"over_peer": round(few["seconds"] / peer, 3)}
        figures[f"1000-{name}"] = many | {"over_ten": round(many["seconds"] / few["seconds"], 2)}
    return figures


def beside_checkout(bench: Bench, rounds: int = 3) -> dict:
    """The label job of 10 classes over that of another checkout, as the median of some rounds."""
    source = bench.stored(NAME)
    given, y = model_labels(bench, 10)
    rows, truth = true_neighbours(source)
    programs = {"theirs": bench.checkout(), "ours": L1DIST}

    def label(program: tuple[str, ...]) -> dict:
        output = bench.fresh("beside")
        run = measure(*program, "label", source, output, "--json", *FLAGS, "--labels", given)
        return run.figures() | {
            "accuracy": accuracy(output, y),
            "true_recall": listed(output, rows, truth),
        }

    for program in programs.values():  # so that no timed run compiles a kernel
        label(program)
    runs = [{name: label(program) for name, program in programs.items()} for _ in range(rounds)]
    ratios = [round(run["ours"]["seconds"] / run["theirs"]["seconds"], 3) for run in runs]
    return {"ratio": float(np.median(ratios)), "each": ratios, "runs": runs}


def auto(bench: Bench) -> dict:
    return clustered(bench, "auto")


def nights(bench: Bench) -> dict:
    """A fresh run; a night with 1% new rows, 0.5% deleted and some labels; then only 100 labels."""
    ids = np.arange(len(X := read(bench.stored(NAME))))
    first = ids[: round(len(X) / 1.01)]
    second = ids[(ids % 200 > 0) | (ids >= len(first))]
    path, y = model_labels(bench, 10)
    given = read(path)
    more = given.copy()
    added = np.random.default_rng(2).choice(second[given[second] < 0], 100, replace=False)
    more[added] = y[added]
    rows = [
        (bench.save(f"night-{n}-rows", X[some]), bench.save(f"night-{n}-ids", some))
        for n, some in enumerate((first, second))
    ]
    del X
    steps = {
        "fresh": (*rows[0], given[first]),
        "night": (*rows[1], given[second]),
        "labels-only": (*rows[1], more[second]),
    }
    figures: dict = {}
    for job, names in {"cluster": list(steps)[:2], "label": list(steps)}.items():
        previous: tuple = ()
        for name in names:
            (source, named, labels), output = steps[name], bench.fresh(name)
            asked = ("--labels", bench.save("night-labels", labels))
            asked = asked if job == "label" else ("--clusters", 10)
            run = bench.run(job, source, output, *FLAGS, "--ids", named, *asked, *previous)
            fresh = figures.get(f"{job}-fresh", run.figures())["seconds"]
            figures[f"{job}-{name}"] = run.figures() | {
                "over_fresh": round(run.seconds / fresh, 2),
                "changed": run.summary["changed"],
                "update": run.summary["graph"]["update"],
            }
            previous = "--previous", output
    return figures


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
    """A held-out tenth of banking77, with the input deleted; and the result of `jobs`."""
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


def mixed(bench: Bench, times: int) -> tuple[Path, Path]:
    """So many million rows, with text ids, at 1.5 GB a million.

    At any size, each is one of ten copies of a phrase, with 0.6 of a random other added: the number
    of copies decides how hard neighbours are to find.
    """
    path, ids = bench.work / f"mixed-{times}.npy", bench.work / f"mixed-{times}-ids.zarr"
    if not path.exists():
        X, random = read(bench.stored(NAME)), np.random.default_rng(0)
        partial, rows = path.with_suffix(".partial"), times * len(X)
        with partial.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, X.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
            for some in np.array_split(
                random.permutation(len(X))[random.permutation(rows) // 10], 200 * times
            ):
                file.write(X[some] + np.float32(0.6) * X[random.integers(len(X), size=len(some))])
        names = np.strings.add("item-", np.arange(rows).astype("T"))
        zarr.create_array(ids, data=names, chunks=(65_536,), overwrite=True)
        partial.rename(path)
    return path, ids


def ten_million(bench: Bench) -> dict:
    """Beside a million rows that are made in the same way. Workers may use 10 GB each."""
    runs = []
    for times in (1, 10):
        (rows, ids), output = mixed(bench, times), bench.fresh("ten-million")
        flags = "--clusters", 10, "--ids", ids, "--memory-limit", "10GB"
        runs.append(bench.run("cluster", rows, output, *FLAGS, *flags))
    small, large = runs
    return {
        "ratio": round(large.seconds / small.seconds, 1),
        "driver_bytes_a_row": round((large.peaks[0] - small.peaks[0]) / 9e6),
        "1m": small.figures(),
        "10m": large.figures() | {"graph": large.summary["graph"], "stored_gb": size(output)},
    }


def eight_workers(bench: Bench) -> dict:
    """The peaks of 8 worker processes and of the driver, over what `plan` projects."""
    (rows, ids), job = mixed(bench, 1), bench.work / "eight.toml"
    settings = {"job": "cluster", "input": rows, "output": bench.fresh(), "ids": ids}
    lines = [f"{name} = {json.dumps(str(value))}" for name, value in settings.items()]
    lines += ["clusters = 10", 'metric = "cosine"', "[dask]", "workers = 8", "threads = 1"]
    job.write_text("\n".join(lines))
    plan, run = (measure(*L1DIST, verb, job, "--json") for verb in ("plan", "run"))
    planned = sorted(worker["projected"] for worker in plan.summary["workers"])
    shards = run.summary["shards"]
    return run.figures() | {
        "driver": round(run.peaks[0] / plan.summary["driver"]["projected"], 2),
        "workers": np.divide(sorted(run.peaks[1:])[-8:], planned).round(2).tolist(),
        "halo": round(sum(s["halo"] for s in shards) / sum(s["nodes"] for s in shards), 2),
    }


CASES = [
    jobs,
    beside_checkout,
    nights,
    graph,
    very_wide,
    parquet,
    auto,
    predict,
    eight_workers,
    ten_million,
]

if __name__ == "__main__":
    command(CASES, __doc__)()
