"""What a job that asks an annotator gets from its budget, and how long it takes.

    python -m benchmarks.annotator DATA_FOLDER [CASE]...

DATA_FOLDER is as for `benchmarks.words`. The annotator is simulated from the true labels. For the
timed cases, run `l1dist warmup` first, and nothing else meanwhile.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import l1dist
from benchmarks import answers, embeddings, words
from benchmarks.bench import Bench, command, read

Array = np.ndarray

SETS = ("trec50", "banking77", "stackoverflow")
SEEDS = (0, 1)
BUDGET = 800
NO_CLASS = 0.02
LARGE_BUDGET = 5_000
# The variable that names the array from which `instant` replies.
REPLIES = "L1DIST_BENCHMARK_REPLIES"


def replies_of(y: Array, wrong: float, seed: int) -> Array:
    """Return what the annotator says of each row. It is −1, which is no class, for some."""
    random = np.random.default_rng([seed, 1])
    classes = y.max() + 1
    other = (y + random.integers(1, classes, len(y))) % classes
    replies = np.where(random.random(len(y)) < wrong, other, y)
    return np.where(random.random(len(y)) < NO_CLASS, -1, replies)


def no_answers_yet(bench: Bench) -> Path:
    path = bench.work / "annotator-answers.csv"
    path.unlink(missing_ok=True)
    return path


def trial(bench: Bench, name: str, wrong: float, seed: int) -> dict:
    """Return the accuracy on all rows, and what the audit says of the rows that it speaks of."""
    data = answers.text_set(bench, name)
    replies = replies_of(data.y, wrong, seed)
    output = bench.fresh()
    path = no_answers_yet(bench)
    summary = l1dist.label(
        answers.graph(bench, name, with_texts=True),
        output,
        classes=[str(code) for code in range(data.y.max() + 1)],
        annotator=lambda rows: replies[rows["id"]],
        budget=BUDGET,
        answers=path,
        seed=seed,
        workers=0,
    )
    labels = read(output / "labels")
    unasked = np.ones(len(labels), bool)
    unasked[pd.read_csv(path)["id"]] = False
    agreement = np.mean((labels == replies)[unasked & (replies >= 0)])
    low, high = summary["audit"]["interval"]
    return {
        "accuracy": 100 * np.mean(labels == data.y),
        "agreement": 100 * agreement,
        "low": 100 * low,
        "high": 100 * high,
        "holds": float(low <= agreement <= high),
    }


def peer(bench: Bench, name: str, wrong: float, seed: int) -> float:
    """Return the peer's accuracy after 600 answers. All are classes, and so many are wrong."""
    y = answers.text_set(bench, name).y
    replies = replies_of(y, wrong, seed)
    replies = np.where(replies < 0, y, replies)
    given = np.full(len(y), -1)
    asked = np.random.default_rng(seed).permutation(len(y))[: answers.FORM]
    for _ in range(answers.FORMS + 1):
        given[asked] = replies[asked]
        labels, asked = answers.by_peer(bench, name, given)
    return 100 * np.mean(np.where(given >= 0, given, labels) == y)


def compared(bench: Bench, wrong: float) -> dict:
    figures = {}
    for name in SETS:
        draws = [
            trial(bench, name, wrong, seed) | {"peer": peer(bench, name, wrong, seed)}
            for seed in SEEDS
        ]
        figures[name] = pd.DataFrame(draws).mean().round(1).to_dict()
    return figures


def right(bench: Bench) -> dict:
    """Every reply that is a class is right."""
    return compared(bench, wrong=0)


def tenth_wrong(bench: Bench) -> dict:
    """A tenth of the replies name another class at random."""
    return compared(bench, wrong=0.1)


def instant(rows: pd.DataFrame) -> Array:
    """The annotator of the timed cases."""
    return np.load(os.environ[REPLIES], mmap_mode="r")[rows["id"]]


def timed(bench: Bench, count: int | None) -> dict:
    """Return a first run's time beside a label job's with as many labels, on `count` rows."""
    given, truth = embeddings.model_labels(bench, 10)
    source = bench.stored(embeddings.NAME)
    if count:
        source = bench.save("annotator-rows", read(source)[:count])
    y = np.asarray(truth)[:count]
    given = np.full(len(y), -1)
    labelled = np.random.default_rng(0).choice(len(y), LARGE_BUDGET, replace=False)
    given[labelled] = y[labelled]
    texts = np.array(words.texts_of(bench, embeddings.NAME)[:count], np.dtypes.StringDType())
    flags = (*embeddings.FLAGS, "--text", bench.save("annotator-texts", texts))
    del texts

    os.environ[REPLIES] = str(bench.work / "annotator-replies.npy")
    np.save(os.environ[REPLIES], y)
    classes = bench.work / "annotator-classes.csv"
    pd.DataFrame({"name": np.unique(y)}).to_csv(classes, index=False)
    asking = ("--annotator", "benchmarks.annotator:instant", "--budget", LARGE_BUDGET)
    asking += ("--classes", classes, "--answers", no_answers_yet(bench))

    figures = {}
    for job, own in {"plain": ("--labels", bench.save("given", given)), "asking": asking}.items():
        output = bench.fresh()
        figures[job] = bench.run("label", source, output, *flags, *own).figures()
        figures[job]["accuracy"] = round(float(np.mean(read(output / "labels") == y)), 4)
    return figures | {"ratio": round(figures["asking"]["seconds"] / figures["plain"]["seconds"], 2)}


def fifth(bench: Bench) -> dict:
    """The first 200,000 rows of phrases1m, with their texts, on 2 workers."""
    return timed(bench, 200_000)


def million(bench: Bench) -> dict:
    """All of phrases1m, with its texts, on 2 workers."""
    return timed(bench, None)


if __name__ == "__main__":
    command([right, tenth_wrong, fifth, million], __doc__)()
