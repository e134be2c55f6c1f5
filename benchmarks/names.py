"""Labelling with no labelled row: from the classes' names, and from named clusters."""

import re

import numpy as np
from sklearn.metrics import roc_auc_score

import l1dist
from benchmarks.bench import Bench, command, read
from l1dist.embedding.loading import load_encoder

SETS = ("banking77", "clinc150", "snips", "atis", "20news", "tweet_emotion", "trec50", "mr")


def _texts(bench: Bench, name: str) -> tuple:
    """A set's graph store, its rows' class names, and the rows."""
    stored = np.load(bench.data / f"{name}.npz")
    truth = stored["names"][stored["y"]]
    X, graph = stored["X"][truth != "oos"].astype(np.float32), bench.work / f"{name}-names.zarr"
    l1dist.build_graph(X, graph, metric="cosine", workers=0, overwrite=True)
    return graph, truth[truth != "oos"], X


def _answers(bench: Bench, graph: object, **options: object):
    l1dist.label(graph, output := bench.fresh(), workers=0, **options)
    return l1dist.load(output).table()


def names(bench: Bench) -> dict:
    """Accuracy beside the nearest name's. Each name is embedded as plain words."""
    figures = {}
    for name in SETS:
        graph, truth, X = _texts(bench, name)
        classes = np.unique(truth)
        words = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", k).lower() for k in classes]
        vectors = load_encoder().encode(words).vectors
        found = _answers(bench, graph, classes=dict(zip(classes.tolist(), vectors, strict=True)))
        guesses = {"l1dist": found["label"], "nearest": classes[(X @ vectors.T).argmax(axis=1)]}
        figures[name] = {k: round(100 * float((v == truth).mean()), 1) for k, v in guesses.items()}
    return figures


def clusters(bench: Bench) -> dict:
    """100 clusters of banking77, each named for its commonest class; then with ten unnamed."""
    graph, truth, _ = _texts(bench, "banking77")
    l1dist.cluster(graph, result := bench.fresh("clusters"), 100, workers=0)
    found, (classes, y) = read(result / "labels"), np.unique(truth, return_inverse=True)
    given = classes[[np.bincount(y[found == k]).argmax() for k in range(100)]]
    whole = _answers(bench, graph, from_clusters=result, names=dict(enumerate(given.tolist())))
    kept = {k: str(given[k]) for k in np.random.default_rng(0).permutation(100)[10:].tolist()}
    part = _answers(bench, graph, from_clusters=result, names=kept)
    gone = ~np.isin(given[found], list(kept.values()))
    return {
        "clusters": round(100 * float((given[found] == truth).mean()), 1),
        "labelled": round(100 * float((whole["label"] == truth).mean()), 1),
        "unlabelled rows with ten unnamed": int(part["label"].isna().sum()),
        "AUROC of novelty for clusters whose class is gone": roc_auc_score(gone, part["novelty"]),
    }


if __name__ == "__main__":
    command([names, clusters], __doc__)()
