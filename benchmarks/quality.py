"""Compare l1dist's clusters and labels with its peers', and check them against the targets.

    python -m benchmarks.quality DATA_FOLDER
    python -m benchmarks.quality DATA_FOLDER --only l1dist --fresh

Each score is kept in quality.json in the work folder, and only missing ones are computed.
The tables go to stdout as Markdown.
"""

import fcntl
import json
import multiprocessing
import shutil
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

import click
import numpy as np
import zarr
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from benchmarks import datasets, peers

SEEDS = (0, 1, 2)
SETS = {
    "cluster": ("digits", "usps", "pendigits", "letter", "coil20", "mnist50", "fashion50"),
    "label": ("digits", "usps", "mnist50", "fashion50"),
    "graph": ("cora", "citeseer"),
}
CELLS = {"cluster": ("all",), "label": ("1", "5", "50", "50-wrong"), "graph": ("20",)}
WRONG_SHARE = 0.3
# Options. "l1dist-shares" is also told the true class shares, as PoissonMBO is.
VARIANTS = {"l1dist": {}, "l1dist-no-l1": {"max_iter": 0}, "l1dist-paper": {"method": "paper"}}
METHODS = {
    "cluster": (*VARIANTS, *peers.CLUSTERING),
    "label": (*VARIANTS, "l1dist-spread", "l1dist-shares", *peers.LABELLING),
    "graph": (*VARIANTS, "laplace", "poisson", "label-spreading"),
}
# NMI as published for U-SPEC (Huang et al.) on the same files.
USPEC_NMI = {"pendigits": 0.803, "usps": 0.635, "letter": 0.425}


@dataclass(frozen=True)
class Run:
    task: str
    dataset: str
    cell: str
    seed: int
    method: str

    @property
    def key(self) -> str:
        return "/".join(map(str, astuple(self)))


@dataclass(frozen=True)
class Folders:
    data: Path
    fashion: Path
    work: Path


class Scores:
    """The JSON file of results by run, which several processes may add to at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results = self._read()

    def _read(self) -> dict[str, dict]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def save(self, run: Run, result: dict) -> None:
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.results = self._read() | {run.key: result}
            partial = self.path.with_suffix(".partial")
            partial.write_text(json.dumps(self.results, indent=1, sort_keys=True))
            partial.replace(self.path)

    def of_cell(self, task: str, dataset: str, cell: str, method: str) -> list[dict]:
        return [self.results.get(Run(task, dataset, cell, s, method).key, {}) for s in SEEDS]

    def mean(self, task: str, dataset: str, cell: str, method: str, measure: str) -> float:
        """The mean over the seeds; NaN unless all of them finished."""
        results = self.of_cell(task, dataset, cell, method)
        return float(np.mean([result.get(measure, np.nan) for result in results]))


@lru_cache(maxsize=1)
def prepare(name: str, folders: Folders) -> tuple[datasets.Dataset, sparse.csr_array]:
    """A data set with its given graph, or else its reference graph."""
    data = datasets.load(
        name, folders.data, fashion_folder=folders.fashion, work_folder=folders.work
    )
    if data.W is not None:
        return data, data.W
    path = folders.work / f"{name}-reference.npz"
    if not path.exists():
        sparse.save_npz(path, peers.reference_graph(data.X), compressed=False)
    return data, sparse.csr_array(sparse.load_npz(path))


@lru_cache
def own_graph(name: str, folders: Folders) -> Path:
    """l1dist's graph store of a set, built once in each run of this benchmark."""
    import l1dist

    data, W = prepare(name, folders)
    source = folders.work / f"{name}-input.{'npz' if data.X is None else 'npy'}"
    sparse.save_npz(source, W) if data.X is None else np.save(source, data.X)
    shutil.rmtree(path := folders.work / f"{name}-own.zarr", ignore_errors=True)
    l1dist.build_graph(source, path, workers=0)
    return path


def own_labels(name: str, folders: Folders, given: np.ndarray, options: dict) -> np.ndarray:
    import l1dist

    with tempfile.TemporaryDirectory(dir=folders.work) as folder:
        np.save(labels := f"{folder}/given.npy", given)
        l1dist.label(own_graph(name, folders), f"{folder}/out.zarr", labels, workers=0, **options)
        return zarr.open_array(f"{folder}/out.zarr/labels", mode="r")[:]


def score_clustering(run: Run, folders: Folders) -> dict:
    data, W = prepare(run.dataset, folders)
    if run.method in peers.CLUSTERING:
        labels = peers.CLUSTERING[run.method](data.X, W, data.classes, run.seed)
    else:
        from l1dist import L1SpectralClustering

        model = L1SpectralClustering(data.classes, random_state=run.seed, **VARIANTS[run.method])
        labels = model.fit_predict(data.X)
    table = contingency_matrix(data.y, labels)
    matched = table[linear_sum_assignment(table, maximize=True)].sum()
    return {
        "nmi": float(normalized_mutual_info_score(data.y, labels)),
        "accuracy": float(matched / len(labels)),
    }


def score_labelling(run: Run, folders: Folders) -> dict:
    """Accuracy on the unlabelled rows; in a given graph, on those that a label can reach."""
    data, W = prepare(run.dataset, folders)
    per_class, _, wrong = run.cell.partition("-")
    given = datasets.draw_labels(data.y, int(per_class), run.seed, WRONG_SHARE if wrong else 0)
    shares = np.bincount(data.y) / len(data.y)
    if run.method in peers.LABELLING:
        labels = peers.LABELLING[run.method](data.X, W, given, shares)
    else:
        options = VARIANTS | {
            "l1dist-spread": {"method": "spread"},
            "l1dist-shares": {"class_shares": dict(enumerate(shares.tolist()))},
        }
        labels = own_labels(run.dataset, folders, given, options[run.method])
    scored = given < 0
    if data.X is None:
        component = connected_components(W)[1]
        scored &= np.isin(component, component[given >= 0])
    return {"accuracy": float(np.mean(labels[scored] == data.y[scored]))}


def score(run: Run, folders: Folders) -> dict:
    started = time.perf_counter()
    if run.task == "cluster":
        result = score_clustering(run, folders)
    else:
        result = score_labelling(run, folders)
    return result | {"seconds": round(time.perf_counter() - started, 2)}


class PeerProcess:
    """Scores peers in a child process, which is replaced when one overruns the time limit."""

    def __init__(self, time_limit: float) -> None:
        self.time_limit = time_limit
        self.pool = None

    def score(self, run: Run, folders: Folders) -> dict:
        prepare(run.dataset, folders)  # building the reference graph is not the peer's time
        if self.pool is None:
            context = multiprocessing.get_context("spawn")
            self.pool = context.Pool(1, warnings.simplefilter, ("ignore",))
        try:
            return self.pool.apply_async(score, (run, folders)).get(self.time_limit)
        except multiprocessing.TimeoutError:
            self.close()
            return {"status": "not finished", "seconds": self.time_limit}
        except ImportError:
            raise  # a missing library is not a result
        except Exception as error:
            return {"status": "failed", "error": repr(error)}

    def close(self) -> None:
        if self.pool is not None:
            self.pool.terminate()
            self.pool = None


def chosen_runs(tasks: tuple, sets: tuple, cells: tuple, methods: tuple) -> Iterator[Run]:
    """Every run that passes the filters; an empty filter passes all."""

    def among(names: tuple, chosen: tuple) -> list[str]:
        return [name for name in names if not chosen or name in chosen]

    for task in among(tuple(SETS), tasks):
        for dataset in among(SETS[task], sets):
            for method in among(METHODS[task], methods):
                for cell in among(CELLS[task], cells):
                    yield from (Run(task, dataset, cell, seed, method) for seed in SEEDS)


def table(scores: Scores, task: str, measure: str, title: str) -> str:
    """One row for each set and cell, one column for each method."""

    def entry(dataset: str, cell: str, method: str) -> str:
        value = scores.mean(task, dataset, cell, method, measure)
        if np.isnan(value):
            results = scores.of_cell(task, dataset, cell, method)
            return next((result["status"] for result in results if "status" in result), "not run")
        return f"{value:.3f}" if task == "cluster" else f"{100 * value:.1f}"

    methods = METHODS[task]
    rows = [["set", *methods], ["---"] * (len(methods) + 1)]
    for dataset in SETS[task]:
        for cell in CELLS[task]:
            name = dataset if task == "cluster" else f"{dataset}, {cell}"
            name = name.replace("-wrong", f" with {WRONG_SHARE:.0%} wrong")
            rows.append([name, *(entry(dataset, cell, method) for method in methods)])
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def targets(scores: Scores) -> Iterator[tuple[str, float, float]]:
    """Each target as (what is measured, its value, the least value that passes)."""

    def clustering(dataset: str, method: str = "l1dist", measure: str = "nmi") -> float:
        return scores.mean("cluster", dataset, "all", method, measure)

    def lead(task: str, dataset: str, cell: str, method: str, rivals: tuple) -> float:
        own, *others = (scores.mean(task, dataset, cell, m, "accuracy") for m in (method, *rivals))
        return 100 * (own - np.max(others))

    leads = [clustering(name) - clustering(name, "sklearn-spectral") for name in SETS["cluster"]]
    yield "NMI lead over scikit-learn, mean", np.mean(leads), 0.08
    yield "NMI lead over scikit-learn, worst set", np.min(leads), -0.01
    for name, published in USPEC_NMI.items():
        yield f"NMI on {name}, against U-SPEC's", clustering(name), published
    yield "matched accuracy on mnist50", clustering("mnist50", measure="accuracy"), 0.85

    rivals = ("laplace", "poisson")
    cells = [(name, cell) for name in SETS["label"] for cell in CELLS["label"]]
    leads = [lead("label", *cell, "l1dist", rivals) for cell in cells]
    yield "points over the better of Laplace and Poisson, mean", np.mean(leads), 1.5
    yield "points over the better of Laplace and Poisson, worst cell", np.min(leads), -1.5
    finished = [c for c in cells if scores.mean("label", *c, "poisson-mbo", "accuracy") >= 0]
    leads = [lead("label", *cell, "l1dist-shares", ("poisson-mbo",)) for cell in finished]
    title = f"points over PoissonMBO given class shares, mean of {len(leads)} cells"
    yield title, np.mean(leads or np.nan), 0
    for name in SETS["graph"]:
        title = f"points over the better of Laplace and Poisson, {name}"
        yield title, lead("graph", name, "20", "l1dist", rivals), 0


def report(scores: Scores) -> str:
    lines = [
        table(scores, "cluster", "nmi", "Clustering: NMI"),
        table(scores, "cluster", "accuracy", "Clustering: matched accuracy"),
        table(scores, "label", "accuracy", "Labelling: accuracy %, by labels a class"),
        table(scores, "graph", "accuracy", "Given graphs: accuracy %, by labels a class"),
        "### Targets\n\n| measure | l1dist | target | |\n| --- | --- | --- | --- |",
    ]
    for title, value, least in targets(scores):
        verdict = "not run" if np.isnan(value) else "pass" if value >= least else "miss"
        figure = "" if np.isnan(value) else f"{value:.3f}"
        lines.append(f"| {title} | {figure} | ≥ {least} | {verdict} |")
    return "\n".join(lines)


def choice(names_by_task: dict) -> click.Choice:
    return click.Choice(sorted({name for names in names_by_task.values() for name in names}))


FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("data_folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(SETS)))
@click.option("--set", "sets", multiple=True, type=choice(SETS))
@click.option("--cell", "cells", multiple=True, type=choice(CELLS), help="Labels a class.")
@click.option("--only", "methods", multiple=True, type=choice(METHODS), help="Methods to run.")
@click.option("--fresh", is_flag=True, help="Run again what already has a score.")
@click.option("--tables", is_flag=True, help="Run nothing; print the scores so far.")
@click.option("--time-limit", default=240.0, show_default=True, help="Seconds for a peer's run.")
@click.option("--fashion-folder", type=FOLDER, default=datasets.FASHION_FOLDER)
@click.option("--work-folder", type=FOLDER, default=datasets.WORK_FOLDER)
def main(
    data_folder: Path,
    tasks: tuple[str, ...],
    sets: tuple[str, ...],
    cells: tuple[str, ...],
    methods: tuple[str, ...],
    fresh: bool,
    tables: bool,
    time_limit: float,
    fashion_folder: Path,
    work_folder: Path,
) -> None:
    work_folder.mkdir(parents=True, exist_ok=True)
    folders = Folders(data_folder, fashion_folder, work_folder)
    scores = Scores(work_folder / "quality.json")
    process = PeerProcess(time_limit)
    # A peer that overruns once on a set is not tried there again.
    overrun: dict[tuple[str, str], dict] = {}
    try:
        for run in () if tables else chosen_runs(tasks, sets, cells, methods):
            result = None if fresh else scores.results.get(run.key)
            if result is None:
                if run.method.startswith("l1dist"):
                    result = score(run, folders)
                else:
                    result = overrun.get((run.dataset, run.method)) or process.score(run, folders)
                scores.save(run, result)
                click.echo(f"{run.key}: {result}", err=True)
            if result.get("status") == "not finished":
                overrun[run.dataset, run.method] = result
    finally:
        process.close()
    click.echo(report(scores))


if __name__ == "__main__":
    main()
