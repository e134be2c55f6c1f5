"""What the words of the rows' texts gain and cost, beside the same jobs with `--words 0`.

DATA_FOLDER holds NAME.npz, and text/NAME.tsv.gz with a label, a tab and a text for each of its
rows. For `million`, NAME is phrases1m: run `l1dist warmup` first, and nothing else meanwhile.
"""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import normalized_mutual_info_score

import l1dist
from benchmarks import embeddings
from benchmarks.bench import Bench, command, read
from benchmarks.datasets import HARD_SETS, TEXT_FILES, draw_labels

CLUSTERED_SETS = (*TEXT_FILES, *HARD_SETS)
LABELLED_SETS = (*HARD_SETS, "banking77", "stackoverflow", "agnews")
MOST_ROWS = 7_000
LABELS_PER_CLASS = 20
OPTIONS = {"metric": "cosine", "workers": 0}


@dataclass(frozen=True)
class TextSet:
    """Vectors, with the text and the class of each."""

    X: np.ndarray
    texts: list[str]
    y: np.ndarray


def texts_of(bench: Bench, name: str) -> list[str]:
    path = bench.data / "text" / f"{name}.tsv.gz"
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as file:
        return [line.rstrip("\n").split("\t", 1)[1] for line in file]


def text_set(bench: Bench, name: str) -> TextSet:
    """Return at most `MOST_ROWS` shuffled rows of a set, without its classes of under six."""
    with np.load(bench.data / f"{name}.npz") as file:
        X = file["X"].astype(np.float32)
        y = file["y"]
    rows = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
    rows = rows[np.bincount(y[rows])[y[rows]] >= 6]
    texts = texts_of(bench, name)
    classes = np.unique(y[rows], return_inverse=True)[1]
    return TextSet(X[rows], [texts[row] for row in rows], classes)


def with_mean(figures: dict[str, dict[str, float]]) -> dict:
    table = pd.DataFrame(figures)
    table["mean"] = table.mean(axis=1)
    return table.round(3).to_dict()


def clusters(bench: Bench) -> dict:
    """NMI with the true number of clusters."""
    figures = {}
    for name in CLUSTERED_SETS:
        data = text_set(bench, name)
        found = {}
        for variant, words in {"vectors": 0, "words": None}.items():
            output = bench.fresh()
            count = int(data.y.max()) + 1
            summary = l1dist.cluster(data.X, output, count, text=data.texts, words=words, **OPTIONS)
            found[variant] = normalized_mutual_info_score(data.y, read(output / "labels"))
        figures[name] = found | {"weight": summary["words"]}
    return with_mean(figures)


def labelled(bench: Bench, X: np.ndarray, given: np.ndarray, **options: object) -> Path:
    output = bench.fresh()
    l1dist.label(X, output, given, **OPTIONS, **options)
    return output


def accuracy(labels: pd.Series, y: np.ndarray) -> float:
    return 100 * float(np.mean(labels.astype(float).to_numpy() == y))


def labels(bench: Bench) -> dict:
    """Accuracy on the unlabelled rows, with their own texts and with texts that say nothing."""
    figures = {}
    for name in LABELLED_SETS:
        data = text_set(bench, name)
        given = draw_labels(data.y, LABELS_PER_CLASS, seed=0)
        order = np.random.default_rng(1).permutation(len(given))
        variants = {
            "vectors": None,
            "words": data.texts,
            "shuffled": [data.texts[row] for row in order],
            "file_names": [f"scans/{row % 12}/IMG_{row:05d}.jpg" for row in range(len(given))],
        }
        figures[name] = {}
        for variant, texts in variants.items():
            found = l1dist.load(labelled(bench, data.X, given, text=texts)).table()["label"]
            figures[name][variant] = accuracy(found[given < 0], data.y[given < 0])
    return with_mean(figures)


def predictions(bench: Bench) -> dict:
    """Accuracy on a fifth of the rows, which the job has not seen."""
    figures = {}
    for name in LABELLED_SETS:
        data = text_set(bench, name)
        cut = len(data.y) * 4 // 5
        given = draw_labels(data.y[:cut], LABELS_PER_CLASS, seed=0)
        new = data.X[cut:]
        plain = l1dist.load(labelled(bench, data.X[:cut], given))
        found = {"no_words": plain.predict(new)}
        result = l1dist.load(labelled(bench, data.X[:cut], given, text=data.texts[:cut]))
        found["vectors_alone"] = result.predict(new)
        found["with_texts"] = result.predict(new, text=data.texts[cut:])
        found["wrong_texts"] = result.predict(new, text=data.texts[: len(new)])
        figures[name] = {way: accuracy(rows["label"], data.y[cut:]) for way, rows in found.items()}
    return with_mean(figures)


def million(bench: Bench) -> dict:
    """A label job on 2 workers without texts and with them, and then a night with 1% new rows."""
    X = read(bench.stored(embeddings.NAME))
    texts = np.array(texts_of(bench, embeddings.NAME), np.dtypes.StringDType())
    given = read(embeddings.model_labels(bench, 10)[0])
    inputs = {}
    for night, rows in {"first": round(len(X) / 1.01), "second": len(X)}.items():
        inputs[night] = (
            bench.save(f"words-{night}-rows", X[:rows]),
            bench.save(f"words-{night}-labels", given[:rows]),
            bench.save(f"words-{night}-texts", texts[:rows]),
        )
    del X, texts

    def run(night: str, output: Path, *flags: object, has_texts: bool) -> dict:
        source, labels, text = inputs[night]
        if has_texts:
            flags = (*flags, "--text", text)
        measured = bench.run("label", source, output, *embeddings.FLAGS, "--labels", labels, *flags)
        summary = measured.summary
        return measured.figures() | {"words": summary["words"], "graph": summary["graph"]}

    plain = run("first", bench.fresh("plain"), has_texts=False)
    first = bench.fresh("words")
    worded = run("first", first, has_texts=True)
    night = run("second", bench.fresh("night"), "--previous", first, has_texts=True)
    ratio = round(worded["seconds"] / plain["seconds"], 2)
    return {"without": plain, "with": worded, "ratio": ratio, "next_night": night}


if __name__ == "__main__":
    command([clusters, labels, predictions, million], __doc__)()
