"""Clustering beside its peers on embeddings, cells and pixels.

    python -m benchmarks.clustering DATA_FOLDER [PART ...]

The parts are given (the true number of clusters), open (--clusters auto), pixels, columns (shared
columns beside a column each), products and nights. Graphs and labels are kept in the work folder,
and only missing ones are computed. The tables go to stdout as Markdown.
"""

import shutil
import tempfile
import time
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
from l1dist.models.clustering import refining

# No constant was chosen on these.
HELD_OUT = ("clinc150", "searchsnippets", "cifar100", "worm_neuron")
TUNED_ON = tuple(name for name in datasets.EMBEDDING_SETS if name not in HELD_OUT)
PIXELS = ("digits", "usps", "pendigits", "letter", "coil20", "mnist50", "fashion50")
VARIANTS = {
    "auto": {},
    "no ℓ1": {"max_iter": 0},
    "multilevel": {"method": "multilevel"},
    "open": {"clusters": "auto"},
    "dense": {},
}
TOPIC_SHARE, NIGHTLY_SHARE = 0.02, 0.01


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
        """`labels`, CPU `seconds`, and l1dist's `levels`. Its seconds leave out the graph."""
        if not (path := self.folder / f"{method.replace('ℓ', 'l').replace(' ', '-')}.npz").exists():
            graph = self.graph() if method in VARIANTS else self.neighbours
            began = time.process_time()
            if method in VARIANTS:
                found = self._own(graph, method)
            else:
                found = {"labels": peers.PEERS[method](self.rows, graph, self.data.classes)}
            np.savez(path, seconds=time.process_time() - began, **found)
        return dict(np.load(path))

    def labels(self, method: str) -> np.ndarray:
        return self.answer(method)["labels"]

    def graph(self) -> Path:
        if not (path := self.folder / "graph.zarr").exists():
            np.save(source := self.folder / "rows.npy", self.data.X)
            l1dist.build_graph(source, path, metric=self.data.metric, workers=0)
            source.unlink()
        return path

    def _own(self, graph: Path, method: str) -> dict[str, np.ndarray]:
        options = {"clusters": self.data.classes, "workers": 0} | VARIANTS[method]
        columns = (lambda k: k) if method == "dense" else refining.columns_for
        shutil.rmtree(output := self.folder / "result.zarr", ignore_errors=True)
        with mock.patch.object(refining, "columns_for", columns):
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
    lines += [[name, *map(format, values, formats)] for name, values in rows.items()]
    click.echo("\n".join([f"### {title}", "", *(f"| {' | '.join(x)} |" for x in lines), ""]))


def with_means(rows: dict[str, list]) -> dict[str, list]:
    groups = {"tuned on": TUNED_ON, "held out": HELD_OUT, "all": tuple(rows)}
    return rows | {
        f"**mean, {title}**": np.mean([rows[name] for name in names], axis=0)
        for title, names in groups.items()
        if set(names) <= set(rows)
    }


def given(trials: Iterable[Trial]) -> None:
    methods, by_nmi, by_accuracy = ("auto", "no ℓ1", "multilevel", "k-means", "Leiden"), {}, {}
    for trial in trials:
        scores = [nmi(trial.y, trial.labels(method)) for method in methods]
        by_nmi[trial.name] = [*scores, scores[0] - max(scores[3:])]
        scores = [100 * accuracy(trial.y, trial.labels(method)) for method in methods]
        by_accuracy[trial.name] = [*scores, scores[0] - scores[3]]
    show("NMI", [*methods, "lead over the better peer"], with_means(by_nmi), [".3f"] * 5 + ["+.3f"])
    header = [*methods, "lead over k-means"]
    show("Matched accuracy, %", header, with_means(by_accuracy), [".1f"] * 5 + ["+.1f"])


def left_open(trials: Iterable[Trial]) -> None:
    rows = {}
    for trial in trials:
        found, y = trial.answer("open"), trial.y
        row = [trial.data.classes, len(np.unique(found["labels"])), ari(y, found["labels"])]
        row += [max(ari(y, level) for level in found["levels"].T), ari(y, trial.labels("Leiden"))]
        for labels in map(trial.labels, ("EVoC", "HDBSCAN")):
            alone = np.where(labels < 0, labels.max() + 1 + np.arange(len(y)), labels)
            row += [ari(y, alone), np.mean(labels >= 0)]
        rows[trial.name] = row
    header = ["classes", "clusters", "chosen level", "best level", "Leiden"]
    header += ["EVoC", "assigned", "HDBSCAN", "assigned"]
    show("ARI", header, with_means(rows), [".0f"] * 2 + [".3f"] * 3 + [".3f", ".0%"] * 2)


def pair(trials: Iterable[Trial], title: str, *methods: str) -> None:
    rows = {
        trial.name: [nmi(trial.y, trial.labels(method)) for method in methods]
        + [100 * accuracy(trial.y, trial.labels(method)) for method in methods]
        for trial in trials
    }
    header = [f"{measure}, {method}" for measure in ("NMI", "accuracy") for method in methods]
    show(title, header, with_means(rows), [".3f"] * 2 + [".1f"] * 2)


def products(trial: Trial) -> None:
    answers = {name: trial.answer(name) for name in ("auto", "Ward", "average", "faiss k-means")}
    rows = {n: [pairwise_f1(trial.y, a["labels"]), a["seconds"]] for n, a in answers.items()}
    show("products", ["pairwise F1", "CPU seconds"], rows, [".3f", ".0f"])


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


PARTS = ("given", "open", "pixels", "columns", "products", "nights")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--work-folder", type=click.Path(path_type=Path), default=datasets.WORK_FOLDER)
def main(data: Path, parts: tuple[str, ...], work_folder: Path) -> None:
    def trials(*names: str) -> Iterable[Trial]:
        return (Trial(name, data, work_folder) for name in names)

    for part in parts or PARTS:
        if part == "given":
            given(trials(*TUNED_ON, *HELD_OUT))
        elif part == "open":
            left_open(trials(*TUNED_ON, *HELD_OUT))
        elif part == "pixels":
            pair(trials(*PIXELS), "Pixels", "auto", "multilevel")
        elif part == "columns":
            pair(trials("clinc150", "googlenews", "cifar100"), "Columns", "auto", "dense")
        elif part == "products":
            products(*trials("products"))
        else:
            names = ("banking77", "clinc150", "stackoverflow", "searchsnippets", "snips")
            header = ["new clusters", "changed", "with a topic", "changed", "caught", "purity"]
            rows = {trial.name: nights(trial) for trial in trials(*names)}
            show("Nights", header, rows, ["d", ".2%", "d", ".2%", ".0%", ".0%"])


if __name__ == "__main__":
    main()
