"""Speed and memory, as whole processes from Zarr to Zarr, with cluster start-up counted.

Run `l1dist warmup` first, and nothing else meanwhile.
"""

import itertools
import sys
import timeit
from pathlib import Path

import numpy as np
import zarr
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import l1dist
from benchmarks import datasets
from benchmarks.bench import Bench, command
from benchmarks.measure import L1DIST, measure
from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import split_cells
from l1dist.store.results import Result

TWO = ("--workers", 2)


def cluster(bench: Bench, name: str, *flags: object, clusters: int = 10) -> dict:
    output = bench.fresh()
    run = bench.run("cluster", bench.stored(name), output, "--clusters", clusters, *flags)
    return run.figures() | bench.score(name, output)


def label(bench: Bench, name: str, *flags: object) -> dict:
    output, given = bench.fresh(), bench.labels(name)
    run = bench.run("label", bench.stored(name), output, "--labels", given, *TWO, *flags)
    return run.figures() | bench.score(name, output, given)


def peer(bench: Bench, given: Path | None = None) -> dict:
    output, pipeline = bench.fresh("peer"), (sys.executable, "-m", "benchmarks.pipelines")
    run = measure(*pipeline, bench.stored("fashion1m"), output, *filter(None, [given]))
    return run.figures() | bench.score("fashion1m", output, given)


def true_recall(X: np.ndarray, W: sparse.csr_array) -> float:
    """The share of 2,000 random rows' true ten neighbours that are edges of W."""
    rows = np.random.default_rng(1).choice(len(X), 2000, replace=False)
    index = NearestNeighbors(n_neighbors=11).fit(X).kneighbors(X[rows])[1][:, 1:]
    return float((W[np.repeat(rows, 10), index.ravel()] > 0).mean())


def million_cluster(bench: Bench) -> dict:
    theirs, ours = peer(bench), cluster(bench, "fashion1m", *TWO)
    W = l1dist.read_graph(bench.work / "out-result.zarr")
    ours["true_recall"] = true_recall(bench.load("fashion1m").X, W)
    return {"over_peer": ours["seconds"] / theirs["seconds"], "l1dist": ours, "peer": theirs}


def beside_checkout(bench: Bench) -> dict:
    """Both jobs over the time of another checkout's, in `checkout` in the work folder."""
    given = bench.labels("fashion1m")
    theirs = bench.checkout()
    figures = {}
    for job, flags in {"cluster": ("--clusters", 10), "label": ("--labels", given)}.items():
        words = job, bench.stored("fashion1m"), bench.fresh(), "--json", *flags, *TWO
        for program in (theirs, theirs, L1DIST):  # the first run compiles its kernels
            output = bench.fresh()
            found = measure(*program, *words).figures()
            found |= bench.score("fashion1m", output, given if job == "label" else None)
            figures[f"{job}-{'ours' if program is L1DIST else 'theirs'}"] = found
        figures[job] = round(found["seconds"] / figures[f"{job}-theirs"]["seconds"], 2)
    return figures


def two_workers(bench: Bench) -> dict:
    """Three pairs of runs in turn, because one pair's ratio is mostly the machine's noise."""
    pairs = [
        [cluster(bench, "fashion1m", "--workers", count, "--threads", 1) for count in (1, 2)]
        for _ in range(3)
    ]
    ratios = [round(one["seconds"] / two["seconds"], 2) for one, two in pairs]
    return {"speed_up": np.median(ratios), "each": ratios, "pairs": pairs}


def million_label(bench: Bench) -> dict:
    theirs, ours = peer(bench, bench.labels("fashion1m")), label(bench, "fashion1m")
    return {"over_peer": ours["seconds"] / theirs["seconds"], "l1dist": ours, "peer": theirs}


def paper(bench: Bench) -> dict:
    """The published method on the million rows."""
    figures, flags = {}, ("--method", "paper")
    for job in ("cluster", "label"):
        run = label if job == "label" else lambda *given: cluster(*given, *TWO)
        found, summary = (
            run(bench, "fashion1m", *flags),
            l1dist.load(bench.work / "out-result.zarr").summary,
        )
        figures[job] = found | {
            key: summary[key] for key in ("rounds", "converged", "sizes", "warnings")
        }
    return figures


def ten_million(bench: Bench) -> dict:
    figures = {}
    for job, run in {"cluster": lambda b, name: cluster(b, name, *TWO), "label": label}.items():
        small, large = run(bench, "fashion1m"), run(bench, "fashion10m")
        figures[job] = {"ratio": large["seconds"] / small["seconds"], "1m": small, "10m": large}
    return figures | {"halo_shares": halo_shares(bench.work / "out-result.zarr")}


def wide(bench: Bench) -> dict:
    """3.3 GB of shifted images, on two workers that may use 1.5 GB each."""
    path, fashion = bench.work / "wide.zarr", bench.load("fashion")
    if not path.exists():
        padded = np.pad(fashion.X.reshape(-1, 28, 28), ((0, 0), (1, 1), (2, 2)))
        array = zarr.create_array(path, shape=(1_050_000, 784), chunks=(5000, 784), dtype="f4")
        for index, (dy, dx) in enumerate(datasets.SHIFTS):
            pixels = padded[:, dy : dy + 28, dx : dx + 28].reshape(-1, 784) / np.float32(255)
            array[index * len(pixels) : (index + 1) * len(pixels)] = pixels
    flags = ("--clusters", 10, "--pca", 50, *TWO, "--memory-limit", "1.5GB")
    return bench.run("cluster", path, bench.fresh(), *flags).figures()


def hundred_clusters(bench: Bench) -> dict:
    return cluster(bench, "fashion1m", *TWO, clusters=100)


def skin(bench: Bench) -> dict:
    return {"cluster": cluster(bench, "skin", *TWO, clusters=2), "label": label(bench, "skin")}


def million_graph(bench: Bench) -> Path:
    path = bench.work / "fashion1m-graph.zarr"
    bench.run("graph", bench.stored("fashion1m"), path, *TWO, "--overwrite")
    return path


def halo_shares(path: Path) -> dict:
    """By shard count: the rows that shards read over those that they own, and from how many."""
    graph, shares = Result.open(str(path)).graph, {}
    for count in (2, 4, 8, 16, 32, 64):
        halo, sources, cuts = 0, 0, split_cells(graph.meta["nodes"], count)
        for first, last in itertools.pairwise(cuts):
            read = np.zeros(graph.nodes, bool)
            for cell in range(first, last):
                read[graph.edges(cell)["columns"]] = True
            read[graph.starts[first] : graph.starts[last]] = False
            halo += int(read.sum())
            sources += len(np.unique(np.searchsorted(graph.starts[cuts], read.nonzero(), "right")))
        shares[count] = {"halo": round(halo / graph.nodes, 3), "sources": round(sources / count, 1)}
    return shares


def sharding(bench: Bench) -> dict:
    """Halo share and traffic by shard count. Shards are threads here, so no time is reported.

    A step's figures are those of the whole solve less those of one that stops after its first step.
    """
    figures, graph = {}, million_graph(bench)
    jobs = {"cluster": {"clusters": 10}, "label": {"labels": bench.labels("fashion1m")}}

    def traffic(job: str, shards: int, **more: int) -> tuple[float, np.ndarray]:
        options = jobs[job] | more | {"workers": 0, "threads": shards}
        summary = getattr(l1dist, job)(graph, bench.fresh(), **options)
        halo, nodes, sent = (
            sum(shard[key] for shard in summary["shards"])
            for key in ("halo", "nodes", "bytes_sent")
        )
        counts = [summary["shards"][0][key] for key in ("exchanges", "reductions")]
        return halo / nodes, np.array([len(summary["objective"]), sent / 1e6, *counts])

    for job, shards in itertools.product(jobs, (2, 4, 8, 16)):
        (share, whole), first = traffic(job, shards), traffic(job, shards, max_iter=1)[1]
        later = whole - first
        names = ("sent_mb", "exchanges", "reductions")
        figures[f"{job}-{shards}"] = {
            "halo_share": round(share, 3),
            "whole": dict(zip(("steps", *names), whole.round().tolist(), strict=True)),
            "a_step": dict(zip(names, (later[1:] / later[0]).round(1).tolist(), strict=True)),
        }
    return figures


def product(bench: Bench) -> dict:
    """One core's L X with 10 columns, beside SciPy's on the same matrix and a plain copy."""
    stored = Result.open(str(million_graph(bench))).graph
    parts, n = [stored.edges(cell) for cell in range(stored.cells)], stored.nodes
    W = sparse.vstack(
        [
            sparse.csr_array((p["weights"], p["columns"], p["indptr"]), (len(p["indptr"]) - 1, n))
            for p in parts
        ]
    )
    arrays = W.indptr.astype(np.int64), W.indices.astype(np.int32), W.data
    graph = ShardGraph.build(Comm(), *arrays, stored.starts)
    L = sparse.csr_array(sparse.diags_array(graph.degree) - W)
    L.indices, L.indptr = sparse.safely_cast_index_arrays(L)
    X, zero = np.random.default_rng(0).random((n, 10), np.float32), np.zeros(n, np.float32)
    out, big, copy = np.empty_like(X), np.ones(1 << 26), np.ones(1 << 26)
    assert np.allclose(graph.product(X, zero), L @ X, atol=1e-4)

    def best(work) -> float:
        return min(timeit.repeat(work, number=1, repeat=7))

    ours, theirs = best(lambda: graph.product(X, zero, out)), best(lambda: L @ X)
    least_bytes = sum(array.nbytes for array in (*arrays, zero, X, out))
    return {
        "ms": round(1e3 * ours, 1),
        "scipy_ms": round(1e3 * theirs, 1),
        "entries": W.nnz,
        "gb_per_second": round(least_bytes / ours / 1e9, 1),
        "copy_gb_per_second": round(2 * big.nbytes / best(lambda: np.copyto(copy, big)) / 1e9, 1),
    }


CASES = [
    million_cluster,
    beside_checkout,
    two_workers,
    million_label,
    paper,
    ten_million,
    wide,
    hundred_clusters,
    skin,
    sharding,
    product,
]

if __name__ == "__main__":
    command(CASES, __doc__)()
