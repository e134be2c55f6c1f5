"""Clustering beside its peers on embeddings, cells and pixels.

    python -m benchmarks.clustering DATA_FOLDER [PART ...]

The parts are given (the true number of clusters), hard, pixels, shapes, open (--clusters auto),
tuning (each set left out in turn), products, nights and month (30 nights in a row). Graphs and
labels are kept in the work folder, and only missing ones are computed. The tables go to stdout as
Markdown.
"""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from unittest import mock

import click
import numpy as np
import zarr
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix

import l1dist
from benchmarks import clustering_peers as peers
from benchmarks import datasets
from benchmarks.shapes import SHAPES

PIXELS = ("digits", "usps", "pendigits", "letter", "coil20", "mnist50", "fashion50")
VARIANTS = {
    "auto": {},
    "no ℓ1": {"max_iter": 0},
    "multilevel": {"method": "multilevel"},
    "open": {"clusters": "auto"},
}
# Other values of the main constants that were chosen on the embedding sets.
RETUNED = (
    "merit.GRAPH_DIMENSIONS=7",
    "merit.GRAPH_DIMENSIONS=18",
    "coordinates.SHRINKAGE=0.7",
    "tree.NECK=0",
)
TOPIC_SHARE = 0.02
NIGHTLY_SHARE = 0.01
SHAPE_DRAWS = 5
MONTH_NIGHTS = 30
MONTH_ROWS = 42_000


class Trial:
    """One data set, and each method's answer on it."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.name, self.folder = name, work / "clustering" / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = datasets.load(name, data, work_folder=work)
        self.y = self.data.y

    @cached_property
    def rows(self) -> np.ndarray:
        """As the peers get them: of unit length under cosine."""
        X = self.data.X
        return X / np.linalg.norm(X, axis=1, keepdims=True) if self.data.metric == "cosine" else X

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        if not (path := self.folder / "neighbours.npz").exists():
            np.savez(path, *peers.neighbours(self.rows))
        return tuple(np.load(path).values())

    def answer(self, method: str) -> dict[str, np.ndarray]:
        """`labels`, and l1dist's `levels`."""
        if not (path := self.folder / f"{method.replace('ℓ', 'l').replace(' ', '-')}.npz").exists():
            if peer := peers.PEERS.get(method):
                np.savez(path, labels=peer(self.rows, self.neighbours, self.data.classes))
            else:
                np.savez(path, **self._own(self.graph(), method))
        return dict(np.load(path))

    def labels(self, method: str) -> np.ndarray:
        return self.answer(method)["labels"]

    def graph(self) -> Path:
        if not (path := self.folder / "graph.zarr").exists():
            if self.data.W is None:
                l1dist.build_graph(self.data.X, path, metric=self.data.metric, workers=0)
            else:
                l1dist.build_graph(self.data.W, path, workers=0)
        return path

    def _own(self, graph: Path, method: str) -> dict[str, np.ndarray]:
        options = {"clusters": self.data.classes, "workers": 0} | VARIANTS.get(method, {})
        name, _, value = f"l1dist.models.clustering.{method}".partition("=")
        shutil.rmtree(output := self.folder / "result.zarr", ignore_errors=True)
        with mock.patch(name, json.loads(value)) if value else contextlib.nullcontext():
            l1dist.cluster(graph, output, **options)
        result = zarr.open_group(output, mode="r")
        return {name: result[name][:] for name in ("labels", "levels") if name in result}


def accuracy(y: np.ndarray, labels: np.ndarray) -> float:
    counts = contingency_matrix(y, labels)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(y)


def pairwise_f1(y: np.ndarray, labels: np.ndarray) -> float:
    (_, wrong), (missed, right) = pair_confusion_matrix(y, labels)
    return 2 * right / (2 * right + wrong + missed)


def show(title: str, header: Iterable[str], rows: dict[str, list], formats: Iterable[str]) -> None:
    header, formats = ["set", *header], list(formats)
    lines = [header, ["---"] * len(header)]
    rows = rows | {"**mean**": np.mean(list(rows.values()), axis=0)}
    lines += [[name, *map(format, values, formats)] for name, values in rows.items()]
    click.echo("\n".join([f"### {title}", "", *(f"| {' | '.join(x)} |" for x in lines), ""]))


def given(trials: Iterable[Trial], methods: list[str]) -> None:
    rows = {
        trial.name: [nmi(trial.y, trial.labels(method)) for method in methods]
        + [100 * accuracy(trial.y, trial.labels(method)) for method in methods]
        for trial in trials
    }
    formats = [".3f"] * len(methods) + [".1f"] * len(methods)
    show("NMI, then matched accuracy in %", methods * 2, rows, formats)


def left_open(trials: Iterable[Trial], rivals: list[str]) -> None:
    """A row that a peer leaves unassigned counts as a cluster of its own."""
    rows = {}
    for trial in trials:
        found, y = trial.answer("open"), trial.y
        row = [trial.data.classes, len(np.unique(found["labels"])), ari(y, found["labels"])]
        row.append(max(ari(y, level) for level in found["levels"].T))
        for labels in map(trial.labels, rivals):
            row.append(ari(y, np.where(labels < 0, labels.max() + 1 + np.arange(len(y)), labels)))
        rows[trial.name] = row
    header = ["classes", "clusters", "chosen level", "best level", *rivals]
    show("ARI", header, rows, [".0f"] * 2 + [".3f"] * (2 + len(rivals)))


def tuning(trials: Iterable[Trial]) -> None:
    """Each set under the setting that has the highest NMI on the others."""
    settings = ("auto", *RETUNED)
    scores = {
        trial.name: [(nmi(trial.y, x), accuracy(trial.y, x)) for x in map(trial.labels, settings)]
        for trial in trials
    }
    total, rows = np.sum(list(scores.values()), axis=0)[:, 0], {}
    for name, own in scores.items():
        values = np.array(own)[:, 0]
        rows[name] = [*values, *own[np.argmax(total - values)]]
    show("NMI", [*settings, "left out", "its accuracy"], rows, [".3f"] * (len(settings) + 2))


def products(trial: Trial, methods: list[str]) -> None:
    rows = {trial.name: [pairwise_f1(trial.y, trial.labels(method)) for method in methods]}
    show("Pairwise F1", methods, rows, [".3f"] * len(methods))


def nights(trial: Trial) -> list:
    """From a first night without the median class: a night of random rows, and one with it too."""
    random, y = np.random.default_rng(0), trial.y
    topic = np.flatnonzero(y == np.argsort(np.bincount(y))[trial.data.classes // 2])
    usual = random.permutation(np.setdiff1d(np.arange(len(y)), topic))
    topic = topic[: round(TOPIC_SHARE * len(usual))]
    usual = usual[: round(len(topic) / TOPIC_SHARE)]
    with tempfile.TemporaryDirectory(dir=trial.folder) as folder:

        def night(name: str, rows: np.ndarray, **options: str) -> tuple[dict, np.ndarray]:
            np.save(source := f"{folder}/{name}.npy", trial.data.X[rows])
            np.save(ids := f"{folder}/{name}-ids.npy", rows)
            options |= {"clusters": "auto", "metric": trial.data.metric, "ids": ids}
            summary = l1dist.cluster(source, f"{folder}/{name}.zarr", workers=0, **options)
            return summary, zarr.open_array(f"{folder}/{name}.zarr/labels", mode="r")[:]

        night("first", usual[round(NIGHTLY_SHARE * len(usual)) :])
        quiet, _ = night("quiet", usual, previous=f"{folder}/first.zarr")
        news, labels = night("news", np.append(usual, topic), previous=f"{folder}/first.zarr")
    in_new = np.isin(labels, news["new_clusters"])
    caught = in_new[len(usual) :].sum()
    row = [len(quiet["new_clusters"]), quiet["changed"], len(news["new_clusters"]), news["changed"]]
    return [*row, caught / len(topic), caught / max(in_new.sum(), 1)]


def month(trial: Trial) -> list:
    """Return the first and last number of clusters, and the most rows that a night changed.

    Each night has 1% more rows than the last, and goes on from its result.
    """
    order = np.random.default_rng(0).permutation(len(trial.y))[:MONTH_ROWS]
    X = np.asarray(trial.data.X[order])
    options = {"clusters": "auto", "metric": trial.data.metric, "workers": 0}
    summaries = []
    with tempfile.TemporaryDirectory(dir=trial.folder) as folder:
        for night in range(MONTH_NIGHTS + 1):
            rows = round(len(X) / (1 + NIGHTLY_SHARE) ** (MONTH_NIGHTS - night))
            output = f"{folder}/{night}.zarr"
            summaries.append(l1dist.cluster(X[:rows], output, ids=order[:rows], **options))
            options["previous"] = output
    changed = max(summary["changed"] for summary in summaries[1:])
    return [summaries[0]["clusters"], summaries[-1]["clusters"], changed]


def shape(name: str, seed: int) -> list[float]:
    """Return the ARI of l1dist and of k-means on one draw. Outliers do not count."""
    X, y = SHAPES[name](np.random.default_rng(seed))
    k = int(y.max()) + 1
    with tempfile.TemporaryDirectory() as folder:
        l1dist.cluster(X, f"{folder}/result.zarr", clusters=k, workers=0)
        own = zarr.open_array(f"{folder}/result.zarr/labels", mode="r")[:]
    return [ari(y[y >= 0], labels[y >= 0]) for labels in (own, peers.k_means(X, None, k))]


def shapes() -> None:
    rows = {}
    for name in SHAPES:
        rows[name] = np.mean([shape(name, seed) for seed in range(SHAPE_DRAWS)], axis=0).tolist()
    show(f"ARI, mean of {SHAPE_DRAWS} draws", ["auto", "k-means"], rows, [".3f"] * 2)


PARTS = ("given", "hard", "pixels", "shapes", "open", "tuning", "products", "nights", "month")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--work-folder", type=click.Path(path_type=Path), default=datasets.WORK_FOLDER)
@click.option("--without", multiple=True, help="A method to leave out.")
def main(data: Path, parts: tuple[str, ...], work_folder: Path, without: tuple[str, ...]) -> None:
    def trials(*names: str) -> Iterable[Trial]:
        return (Trial(name, data, work_folder) for name in names)

    def some(*methods: str) -> list[str]:
        return [method for method in methods if method not in without]

    for part in parts or PARTS:
        if part == "given":
            methods = some("auto", "no ℓ1", "multilevel", "k-means", "Leiden")
            given(trials(*datasets.EMBEDDING_SETS), methods)
        elif part == "hard":
            methods = some("auto", "k-means", "Leiden")
            given(trials(*datasets.HARD_SETS, *datasets.BATCHED_SETS), methods)
        elif part == "pixels":
            given(trials(*PIXELS), some("auto", "no ℓ1"))
            given(trials(*datasets.GRAPH_FILES), ["auto"])
        elif part == "shapes":
            shapes()
        elif part == "month":
            rows = {t.name: month(t) for t in trials("searchsnippets", "pendigits", "fashion1m")}
            header = ["first clusters", "last clusters", "most changed"]
            show(f"{MONTH_NIGHTS} nights", header, rows, [".0f", ".0f", ".3%"])
        elif part == "open":
            left_open(trials(*PIXELS), [])
            left_open(trials(*datasets.EMBEDDING_SETS), some("Leiden", "EVoC", "HDBSCAN"))
        elif part == "tuning":
            tuning(trials(*datasets.EMBEDDING_SETS))
        elif part == "products":
            products(*trials("products"), some("auto", "Ward", "average", "faiss k-means"))
        else:
            names = ("banking77", "clinc150", "stackoverflow", "searchsnippets", "snips")
            header = ["new clusters", "changed", "with a topic", "changed", "caught", "purity"]
            rows = {trial.name: nights(trial) for trial in trials(*names)}
            show("Nights", header, rows, [".0f", ".2%", ".0f", ".2%", ".0%", ".0%"])


if __name__ == "__main__":
    main()
