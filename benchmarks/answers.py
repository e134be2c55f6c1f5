"""What each given label buys on texts, beside kernel ridge regression on vectors and words.

    python -m benchmarks.answers DATA_FOLDER [CASE]...

DATA_FOLDER is as for `benchmarks.words`. Each run's figures are kept in the work folder, and only
missing ones are computed.
"""

from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import rbf_kernel

import l1dist
from benchmarks import labelling, words
from benchmarks.bench import Bench, command, read
from benchmarks.datasets import draw_labels, sample_labels
from benchmarks.labelling import SEEDS, kept, labelled, logistic, plain, scaled

Array = np.ndarray

LOOP_SETS = ("atis", "trec50", "ohsumed", "banking77", "stackoverflow")
FORM = 100
FORMS = 5
LOOP_SEEDS = (0,)
SETTINGS = ("5", "20", "20-wrong", "1000")

text_set = lru_cache(maxsize=1)(words.text_set)


@cache
def graph(bench: Bench, name: str, *, with_texts: bool) -> Path:
    path = bench.work / f"{name}-{'texts' if with_texts else 'vectors'}-graph.zarr"
    if not path.exists():
        data = text_set(bench, name)
        texts = data.texts if with_texts else None
        l1dist.build_graph(data.X, path, text=texts, **words.OPTIONS)
    return path


@lru_cache(maxsize=1)
def tf_idf(bench: Bench, name: str) -> sparse.csr_matrix:
    """Return rows whose products are the mean of the two linear kernels on TF-IDF."""
    texts = text_set(bench, name).texts
    shared = {"sublinear_tf": True, "min_df": 2, "dtype": np.float32}
    of_words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **shared)
    of_characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **shared)
    both = sparse.hstack([of_words.fit_transform(texts), of_characters.fit_transform(texts)])
    return both.tocsr() * np.float32(0.5**0.5)


def peer_scores(bench: Bench, name: str, given: Array) -> Array:
    """Return the scores of kernel ridge regression on an RBF kernel, plus TF-IDF, plus 1."""
    data = text_set(bench, name)
    X = scaled(data.X, "cosine")
    T = tf_idf(bench, name)
    known = np.flatnonzero(given >= 0)
    K = rbf_kernel(X, X[known], gamma=0.5) + (T @ T[known].T).toarray() + 1
    targets = np.eye(data.y.max() + 1, dtype=K.dtype)[given[known]]
    ridge = 0.1 * np.eye(len(known), dtype=K.dtype)
    return K @ linalg.solve(K[known] + ridge, targets, assume_a="pos")


def least_margins(scores: Array, given: Array, count: int) -> Array:
    top = np.sort(scores, axis=1)
    return np.argsort(np.where(given < 0, top[:, -1] - top[:, -2], np.inf))[:count]


def by_peer(bench: Bench, name: str, given: Array) -> tuple[Array, Array]:
    """It asks about one row from each of 100 k-means clusters of its 500 least margins."""
    scores = peer_scores(bench, name, given)
    pool = least_margins(scores, given, 5 * FORM)
    X = scaled(text_set(bench, name).X, "cosine")
    clusters = KMeans(FORM, n_init=1, random_state=0).fit_predict(X[pool])
    return scores.argmax(axis=1), pool[np.unique(clusters, return_index=True)[1]]


def by_logistic(bench: Bench, name: str, given: Array) -> tuple[Array, Array]:
    X = scaled(text_set(bench, name).X, "cosine")
    model = logistic(X[given >= 0], given[given >= 0])
    return model.predict(X), least_margins(model.predict_proba(X), given, FORM)


def by_l1dist(bench: Bench, name: str, given: Array, *, with_texts: bool) -> tuple[Array, Array]:
    """The answers go back as a plain array, so nothing marks them as chosen."""
    path, _ = labelled(bench, graph(bench, name, with_texts=with_texts), given)
    result = l1dist.load(path)
    labels = result.table("labels")["label"].astype(int).to_numpy()
    return labels, result.table("next", rows=FORM)["id"].to_numpy()


# From the given labels, each returns every row's class and the rows to ask about next.
LEARNERS = {
    "l1dist": partial(by_l1dist, with_texts=True),
    "peer": by_peer,
    "l1dist without texts": partial(by_l1dist, with_texts=False),
    "logistic regression": by_logistic,
}


@kept
def curve(bench: Bench, name: str, learner: str, seed: int) -> dict:
    """Return the accuracy on all rows by the number of answers. An answered row is right."""
    y = text_set(bench, name).y
    given = np.full(len(y), -1)
    asked = np.random.default_rng(seed).permutation(len(y))[:FORM]
    accuracy = {}
    for form in range(FORMS + 1):
        given[asked] = y[asked]
        labels, asked = LEARNERS[learner](bench, name, given)
        accuracy[FORM * (form + 1)] = 100 * np.mean(np.where(given >= 0, given, labels) == y)
    return accuracy


def loop(bench: Bench) -> dict:
    """100 random rows, then five forms of 100. It also plots next.png in the work folder."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 2.8), layout="constrained")
    final = {}
    for axes, name in zip(figure.subplots(1, len(LOOP_SETS)), LOOP_SETS, strict=True):
        curves = pd.DataFrame()
        for learner in LEARNERS:
            draws = [curve(bench, name, learner, seed) for seed in LOOP_SEEDS]
            curves[learner] = pd.DataFrame(draws).mean()
        lines = axes.plot(curves.index.astype(int), curves, ".-")
        axes.set(title=name, xlabel="answers", ylabel="accuracy %")
        final[name] = curves.iloc[-1]
    figure.legend(lines, list(LEARNERS), loc="outside lower center", ncols=len(LEARNERS))
    figure.savefig(bench.work / "next.png")
    table = pd.DataFrame(final).T
    return plain(table) | {"mean": plain(table.mean())}


def drawn(y: Array, setting: str, seed: int) -> Array:
    if setting == "5":
        return draw_labels(y, 5, seed)
    if setting == "1000":
        return sample_labels(y, round(1000 / (y.max() + 1)), seed)
    return sample_labels(y, 20, seed, wrong=0.3 if setting == "20-wrong" else 0)


@kept
def with_texts(bench: Bench, name: str, setting: str, seed: int) -> dict:
    """Return the accuracy of l1dist and of each peer on the unlabelled rows."""
    data = text_set(bench, name)
    given = drawn(data.y, setting, seed)
    answers = labelling.peer_answers(scaled(data.X, "cosine"), given, with_kernel=True)
    answers["words"] = peer_scores(bench, name, given).argmax(axis=1)
    path, _ = labelled(bench, graph(bench, name, with_texts=True), given)
    answers["l1dist"] = read(path / "labels")
    return {who: 100 * np.mean((labels == data.y)[given < 0]) for who, labels in answers.items()}


def texts(bench: Bench) -> dict:
    """The lead over the peer with the best mean. Draws of under 100 labels are made three times."""
    found = {}
    for name in words.LABELLED_SETS:
        y = text_set(bench, name).y
        for setting in SETTINGS:
            is_small = np.count_nonzero(drawn(y, setting, 0) >= 0) < 100
            seeds = SEEDS if is_small else SEEDS[:1]
            draws = [with_texts(bench, name, setting, seed) for seed in seeds]
            found[name, setting] = pd.DataFrame(draws).mean()
    table = pd.DataFrame(found).T
    lead = table["l1dist"] - table.drop(columns="l1dist").max(axis=1)
    return {
        "accuracy": plain(table["l1dist"].unstack()),
        "leads": plain(lead.unstack()),
        "lead": lead.mean(),
        "worst": lead.min(),
    }


if __name__ == "__main__":
    command([loop, texts], __doc__)()
