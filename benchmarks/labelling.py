"""Labelling beside its peers: accuracy, confidence, suspects, novelty and predictions.

    python -m benchmarks.labelling DATA_FOLDER [CASE]...

Each run's figures are kept in the work folder, and only missing ones are computed.
"""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import KFold

import l1dist
from benchmarks.bench import Bench, command, read
from benchmarks.datasets import (
    BATCHED_SETS,
    EMBEDDING_SETS,
    GRAPH_FILES,
    HARD_SETS,
    draw_labels,
    sample_labels,
)
from l1dist.models.labelling import ensemble, likelihood

PIXEL_SETS = ("digits", "usps", "pendigits", "coil20", "mnist50", "fashion50")
MANY_LABELS = ("atis", "trec50", "ohsumed", "banking77", "cifar100")
TOPIC_SETS = ("banking77", "clinc150", "stackoverflow", "googlenews", "20news")
WRONG_LABEL_SETS = ("banking77", "clinc150", "trec50", "ohsumed", "cifar100")
SETTINGS = {
    "1": partial(draw_labels, per_class=1),
    "5": partial(draw_labels, per_class=5),
    "20": partial(sample_labels, per_class=20),
    "20-wrong": partial(sample_labels, per_class=20, wrong=0.3),
}
SEEDS = (30, 31, 32)


def kept(function: Callable[..., dict]) -> Callable[..., dict]:
    """Keep a function's figures by its arguments."""

    def lookup(bench: Bench, *arguments: object) -> dict:
        path = bench.work / "labelling" / "_".join(map(str, (function.__name__, *arguments)))
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(function(bench, *arguments), default=float))
        return json.loads(path.read_text())

    return lookup


@lru_cache(maxsize=1)
def points(bench: Bench, name: str) -> tuple[np.ndarray, np.ndarray, str]:
    """The set, shuffled."""
    data = bench.load(name)
    order = np.random.default_rng(0).permutation(len(data.y))
    return data.X[order], data.y[order], data.metric


def drawn(bench: Bench, name: str, setting: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The given labels, and the true ones, which are −1 on rows that are not scored."""
    y = points(bench, name)[1]
    if setting == "batch":
        batch = bench.load(name).batch[np.random.default_rng(0).permutation(len(y))]
        known = batch == max(np.unique(batch), key=lambda b: len(np.unique(y[batch == b])))
        classes = np.unique(y[known])
        y = np.where(np.isin(y, classes), np.searchsorted(classes, y), -1)
        given = np.where(known, y, -1)
    elif setting == "many":
        given = sample_labels(y, round(0.4 * len(y) / (y.max() + 1)), seed)
    else:
        given = SETTINGS[setting](y, seed=seed)
    return given, y


def scaled(X: np.ndarray, metric: str) -> np.ndarray:
    """Rows as the peers get them: centred, with a mean square length of 1."""
    X = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    X = X - X.mean(axis=0)
    return X / np.sqrt(np.square(X).sum(axis=1).mean())


@cache
def graph(bench: Bench, name: str) -> Path:
    path, (X, _, metric) = bench.work / f"{name}-shuffled-graph.zarr", points(bench, name)
    if not path.exists():
        l1dist.build_graph(bench.save("rows", X), path, metric=metric, workers=0)
    return path


def labelled(
    bench: Bench, source: Path, given: np.ndarray, name: str = "result", **options: object
) -> tuple[Path, dict]:
    output = bench.fresh(name)
    with warnings.catch_warnings(action="ignore"):
        return output, l1dist.label(
            source, output, bench.save("drawn", given), workers=0, **options
        )


def table(result: Path, name: str) -> pd.DataFrame:
    return l1dist.load(result).table(name)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.array_split(np.argsort(confidence), 10)
    return float(np.mean([abs(confidence[b].mean() - right[b].mean()) for b in bins]))


def logistic(X: np.ndarray, y: np.ndarray) -> LogisticRegression:
    with warnings.catch_warnings(action="ignore"):
        return LogisticRegression(C=10, max_iter=300).fit(X, y)


def peer_answers(X: np.ndarray, given: np.ndarray, *, with_kernel: bool) -> dict[str, np.ndarray]:
    """Each peer's class for every row."""
    known = given >= 0
    classes = given.max() + 1

    def nearest_mean(labels: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(labels >= 0)
        members = sparse.csr_array(
            (np.ones(len(rows), X.dtype), (labels[rows], rows)), (classes, len(X))
        )
        means = members @ X / members.sum(axis=1)[:, None]
        return (X @ means.T - np.square(means).sum(axis=1) / 2).argmax(axis=1)

    answers = {"logistic": logistic(X[known], given[known]).predict(X), "mean": nearest_mean(given)}
    answers["k-means"] = answers["mean"]
    for _ in range(10):
        answers["k-means"] = nearest_mean(np.where(known, given, answers["k-means"]))
    if with_kernel:
        targets = np.eye(classes, dtype=X.dtype)[given[known]]
        ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(X[known], targets)
        answers["kernel"] = ridge.predict(X).argmax(axis=1)
    return answers


@kept
def peers(bench: Bench, name: str, setting: str, seed: int) -> dict:
    X, _, metric = points(bench, name)
    given, y = drawn(bench, name, setting, seed)
    with_kernel = name not in EMBEDDING_SETS or setting == "many"
    answers = peer_answers(scaled(X, metric), given, with_kernel=with_kernel)
    scored = (given < 0) & (y >= 0)
    return {peer: 100 * (labels == y)[scored].mean() for peer, labels in answers.items()}


def fit_without(
    expert: str, held: likelihood.Comparison, *rest: object, fit=likelihood.fit
) -> likelihood.LikeliestBlend:
    used = np.array([not name.startswith(expert) for name in ensemble.terms()], np.float32)
    found = fit(replace(held, evidence=held.evidence * used), *rest)
    return replace(found, weights=found.weights * used)


@kept
def own(bench: Bench, name: str, setting: str, seed: int, variant: str) -> dict:
    """The variant is `auto`, `spread`, or `no-` and an expert or `l1`."""
    given, y = drawn(bench, name, setting, seed)
    options = {"no-l1": {"max_iter": 0}, "spread": {"method": "spread"}}.get(variant, {})
    with mock.patch.object(likelihood, "fit", partial(fit_without, variant.removeprefix("no-"))):
        result, summary = labelled(bench, graph(bench, name), given, **options)
    scored = (given < 0) & (y >= 0)
    right, sure = (read(result / "labels") == y)[scored], read(result / "confidence")[scored]
    figures = {"accuracy": 100 * right.mean(), "calibration": calibration_error(sure, right)}
    figures["agreement"] = summary["agreement"]
    if wrong := ((given >= 0) & (given != y)).sum():
        figures["suspects"] = (given != y)[table(result, "suspects")["id"][:wrong]].sum() / wrong
        is_right = read(result / "labels") == y
        figures["mended"] = is_right[(given >= 0) & (given != y)].mean() / right.mean()
        figures["overruled"] = 1 - is_right[given == y].mean()
    return figures


def runs(bench: Bench, names: tuple, settings: tuple, seeds: tuple, variant: str) -> pd.DataFrame:
    """Means over the seeds, by set and setting."""
    cells = [(name, setting, seed) for name in names for setting in settings for seed in seeds]
    measure = peers if variant == "peers" else lambda *cell: own(*cell, variant)
    frame = pd.DataFrame([measure(bench, *cell) for cell in cells], dtype=float)
    return (
        frame.set_index(pd.MultiIndex.from_tuples(cells)).groupby(level=[0, 1], sort=False).mean()
    )


def plain(values: pd.Series | pd.DataFrame) -> dict:
    return json.loads(values.round(3).to_json(orient="index"))


def leads(bench: Bench, names: tuple, settings: tuple, seeds: tuple) -> dict:
    """The peer of a set and setting is the one with the best mean over the draws."""
    mine = runs(bench, names, settings, seeds, "auto")
    lead = mine["accuracy"] - runs(bench, names, settings, seeds, "peers").max(axis=1)
    return {
        "accuracy": plain(mine["accuracy"].unstack()),
        "leads": plain(lead.unstack()),
        "by_setting": plain(mine.assign(lead=lead).groupby(level=1).mean()),
        "lead": lead.mean(),
        "worst": lead.min(),
    }


def topics(bench: Bench) -> dict:
    return leads(bench, EMBEDDING_SETS, tuple(SETTINGS), SEEDS[:1])


def hard(bench: Bench) -> dict:
    one = leads(bench, HARD_SETS, ("1",), SEEDS)
    return leads(bench, HARD_SETS, tuple(SETTINGS)[1:], SEEDS) | {"one_label": one}


def wrong_labels(bench: Bench) -> dict:
    """How often wrongly labelled rows end right, over unlabelled ones, and what that costs."""
    found = runs(bench, WRONG_LABEL_SETS, ("20-wrong",), SEEDS, "auto").droplevel(1)
    return plain(found) | {"mean": plain(found.mean())}


def batch_novelty(bench: Bench) -> dict:
    """The known types' cells that --reject 0.05 loses when one batch is labelled."""
    found = {}
    for name in BATCHED_SETS:
        given, y = drawn(bench, name, "batch", SEEDS[0])
        result, summary = labelled(bench, graph(bench, name), given, reject=0.05)
        rejected = read(result / "labels") < 0
        lost = rejected[(given < 0) & (y >= 0)].mean()
        found[name] = {"lost": lost, "groups": summary["novel_groups"]}
    return found


def many(bench: Bench) -> dict:
    return leads(bench, MANY_LABELS, ("many",), SEEDS[:1])


def batched(bench: Bench) -> dict:
    return leads(bench, BATCHED_SETS, ("batch",), SEEDS[:1])


def pixels(bench: Bench) -> dict:
    found = runs(bench, PIXEL_SETS, tuple(SETTINGS), SEEDS[:1], "auto")["accuracy"].unstack()
    return plain(found) | {"mean": plain(found.mean())}


def graphs(bench: Bench) -> dict:
    """20 labels a class, scored on the rows that a label reaches."""
    found = []
    for name in GRAPH_FILES:
        data, path = bench.load(name), bench.work / f"{name}.npz"
        sparse.save_npz(path, data.W)
        for given in (draw_labels(data.y, 20, seed) for seed in range(3)):
            for variant, options in {"spread": {}, "no-l1": {"max_iter": 0}}.items():
                labels = read(labelled(bench, path, given, **options)[0] / "labels")
                right = (labels == data.y)[(given < 0) & (labels >= 0)]
                found.append({"set": name, variant: 100 * right.mean()})
    return plain(pd.DataFrame(found).groupby("set").mean())


def parts(bench: Bench) -> dict:
    """The points of accuracy that the model loses without each part."""
    sets = ("atis", "ohsumed", "agnews", "worm_neuron", "usps")
    cells = sets, ("5", "20-wrong"), SEEDS[:1]
    whole = runs(bench, *cells, "auto")["accuracy"]
    lost = {
        part: whole - runs(bench, *cells, f"no-{part}")["accuracy"]
        for part in ("graph", "clouds", "kernel", "l1")
    }
    return plain(pd.DataFrame(lost).groupby(level=0).mean())


@kept
def cleanlab_suspects(bench: Bench, name: str, seed: int) -> dict:
    """cleanlab's ranking, from logistic regression on five folds."""
    from cleanlab.rank import get_label_quality_scores

    X, y, metric = points(bench, name)
    given = SETTINGS["20-wrong"](y, seed=seed)
    X, y, given = scaled(X, metric)[given >= 0], y[given >= 0], given[given >= 0]
    P = np.zeros((len(y), given.max() + 1))
    for training, held in KFold(5, shuffle=True, random_state=0).split(X):
        model = logistic(X[training], given[training])
        P[np.ix_(held, model.classes_)] = model.predict_proba(X[held])
    wrong = given != y
    return {"suspects": wrong[np.argsort(get_label_quality_scores(given, P))[: wrong.sum()]].mean()}


def suspects(bench: Bench) -> dict:
    """With m wrong labels, the share of them among the first m suspects."""
    found = {
        name: {
            "auto": own(bench, name, "20-wrong", SEEDS[0], "auto")["suspects"],
            "cleanlab": cleanlab_suspects(bench, name, SEEDS[0])["suspects"],
        }
        for name in EMBEDDING_SETS
    }
    return {"sets": plain(pd.DataFrame(found).T), "mean": plain(pd.DataFrame(found).mean(axis=1))}


def without(y: np.ndarray, novel: np.ndarray, seed: int = SEEDS[0]) -> np.ndarray:
    """20 labels, or half the rows, for each class that is not novel; classes are renumbered."""
    codes = np.unique(y[~novel], return_inverse=True)[1]
    drawn, given = draw_labels(codes, 20, seed), np.full(len(y), -1)
    for k in np.flatnonzero(np.bincount(codes) < 40):
        drawn[np.flatnonzero((codes == k) & (drawn >= 0))[max(1, (codes == k).sum() // 2) :]] = -1
    given[~novel] = drawn
    return given


def missing_fifth(y: np.ndarray, seed: int = SEEDS[0]) -> np.ndarray:
    classes = np.random.default_rng(seed).permutation(y.max() + 1)
    return np.isin(y, classes[: len(classes) // 5])


def needed(found: np.ndarray, missing: np.ndarray, share: float) -> float:
    """How many rows of the classes `found` it takes to meet a share of the `missing` ones."""
    firsts = np.sort([np.append(np.flatnonzero(found == k), np.inf)[0] + 1 for k in missing])
    return firsts[int(np.ceil(share * len(missing))) - 1]


@kept
def novel_run(bench: Bench, name: str, seed: int) -> dict:
    X, y, metric = points(bench, name)
    novel = missing_fifth(y, seed)
    given, X = without(y, novel, seed), scaled(X, metric)
    result, summary = labelled(bench, graph(bench, name), given, reject=0.05)
    free, rejected = given < 0, read(result / "labels") < 0
    nearest = pairwise_distances_argmin_min(X[free], X[~free])[1]
    figures = {
        "auroc": roc_auc_score(novel[free], read(result / "novelty")[free]),
        "nearest_label": roc_auc_score(novel[free], nearest),
        "lost": rejected[free & ~novel].mean(),
        "caught": rejected[novel].mean(),
        "groups": summary["novel_groups"],
    }
    random, missing = np.random.default_rng(0), np.unique(y[novel])
    draws, offered = (
        [random.permutation(y[free]) for _ in range(21)],
        y[l1dist.load(result).table("next", rows=1000)["id"]],
    )
    for part, share in {"most": 0.9, "all": 1}.items():
        figures[f"next_{part}"] = needed(offered, missing, share)
        figures[f"random_{part}"] = np.median([needed(draw, missing, share) for draw in draws])
    return figures


def novelty(bench: Bench) -> dict:
    found = pd.DataFrame({name: novel_run(bench, name, SEEDS[0]) for name in TOPIC_SETS}).T
    return plain(found) | {"mean": plain(found.mean())}


@kept
def predicted(bench: Bench, name: str) -> dict:
    """A tenth of the rows, from a run on the rest where a fifth of the classes has no label."""
    X, y, metric = points(bench, name)
    new, novel = np.arange(len(y)) % 10 == 0, missing_fifth(y)
    given, names = without(y[~new], novel[~new]), np.unique(y[~new & ~novel])
    result = labelled(bench, bench.save("rows", X[~new]), given, metric=metric)[0]
    model, scored = l1dist.load(result), (given < 0) & ~novel[~new]
    answer, novel = model.predict(X[new]), novel[new]
    right = (names[pd.to_numeric(answer["label"]).fillna(-1).astype(int)] == y[new])[~novel]
    rejected = pd.to_numeric(model.predict(X[new], reject=0.05)["label"]).fillna(-1).to_numpy() < 0
    return {
        "run": 100 * (names[read(result / "labels")] == y[~new])[scored].mean(),
        "predict": 100 * right.mean(),
        "calibration": calibration_error(answer["confidence"].to_numpy()[~novel], right),
        "auroc": roc_auc_score(novel, answer["novelty"]),
        "lost": rejected[~novel].mean(),
        "caught": rejected[novel].mean(),
    }


def predictions(bench: Bench) -> dict:
    return plain(pd.DataFrame({name: predicted(bench, name) for name in TOPIC_SETS}).T)


@kept
def nights(bench: Bench, name: str) -> dict:
    """After a first night, one with 2% more rows of the known classes, or of a new class."""
    X, y, metric = points(bench, name)
    count = len(y) // 50
    topic = np.flatnonzero(y == np.abs(np.bincount(y) - count).argmin())
    count = min(count, len(topic))
    others = np.setdiff1d(np.arange(len(y)), topic)[: 51 * count]  # so that the topic is 2%
    old, more = others[:-count], others[-count:]
    given = without(y[old], np.zeros(len(old), bool))
    first, summary = labelled(bench, bench.save("rows", X[old]), given, "first", metric=metric)
    figures = {
        "first_groups": summary["novel_groups"],
        "topic_share": len(topic[:count]) / len(old),
    }
    for night, new in {"usual": more, "topic": topic[:count]}.items():
        rows, labels = bench.save("rows", X[np.append(old, new)]), np.append(given, [-1] * len(new))
        result, summary = labelled(bench, rows, labels, metric=metric, previous=first)
        figures[f"{night}_groups"], figures[f"{night}_changed"] = (
            summary["novel_groups"],
            summary["changed"],
        )
    typical = table(result, "novel")["id"].to_numpy()
    return figures | {"topic_reported": float((typical >= len(old)).sum() >= 3)}


def overnight(bench: Bench) -> dict:
    return plain(pd.DataFrame({name: nights(bench, name) for name in TOPIC_SETS}).T)


if __name__ == "__main__":
    cases = [topics, hard, many, batched, pixels, graphs, parts, suspects, novelty]
    cases += [predictions, overnight, wrong_labels, batch_novelty]
    command(cases, __doc__)()
