"""The speed, memory and quality of `embed`, and of predictions from new texts.

DATA holds phrases.csv, with a million distinct phrases in a column `text`, and NAME.tsv.gz for each
labelled set, with a class, a tab and a text on each line.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import l1dist
from benchmarks.bench import Bench, command, read
from benchmarks.datasets import draw_labels
from benchmarks.measure import Measured, measure
from l1dist.embedding.loading import DEFAULT_MODEL

PHRASES = 60_000
POSTS = 4000
MILLION = 1_000_000
LABELLED_SETS = ("banking77", "snips", "stackoverflow", "agnews", "trec50", "tweet_emotion")
LABELLED_ROWS = 4000
LABELS_PER_CLASS = 10
DRAWS = 2
LATE_ROWS = 400
PREDICTED_SETS = ("banking77", "stackoverflow")
NEW_TEXTS = 1000
TIMED_TEXTS = 200

# A new process, which has yet to load the model and the index.
FIRST_CALL = """
import json, sys, time, l1dist
result = l1dist.load(sys.argv[1])
began = time.process_time()
result.predict([sys.argv[2]])
print(json.dumps({"seconds": time.process_time() - began}))
"""

# The library runs as a whole process too, which reads the same file and saves its vectors.
LIBRARY = f"""
import sys, numpy, pandas
from sentence_transformers import SentenceTransformer
texts = pandas.read_csv(sys.argv[1], keep_default_na=False, dtype=str)["text"].tolist()
numpy.save(sys.argv[2], SentenceTransformer("{DEFAULT_MODEL}").encode(texts))
print("{{}}")
"""


def _phrases(bench: Bench, rows: int) -> list[str]:
    table = pd.read_csv(bench.data / "phrases.csv", keep_default_na=False, dtype=str, nrows=rows)
    return table["text"].tolist()


def _labelled(bench: Bench, name: str, rows: int) -> tuple[list[str], np.ndarray]:
    """Return a random sample of a set's texts, and the number of each one's class."""
    with gzip.open(bench.data / f"{name}.tsv.gz", "rt", encoding="utf-8", newline="\n") as file:
        lines = [line.rstrip("\n").split("\t", 1) for line in file]
    chosen = np.random.default_rng(0).permutation(len(lines))[:rows]
    classes = np.unique([lines[row][0] for row in chosen], return_inverse=True)[1]
    return [lines[row][1] for row in chosen], classes


def _saved(bench: Bench, texts: list[str]) -> Path:
    path = bench.work / "texts.csv"
    pd.DataFrame({"text": texts}).to_csv(path, index=False)
    return path


def _embed(bench: Bench, source: Path, *flags: str, fresh: bool = True) -> tuple[Measured, Path]:
    output = bench.work / "texts.parquet"
    if fresh:
        output.unlink(missing_ok=True)
    return bench.run("embed", source, output, "--text", "text", *flags), output


def _vectors(path: Path) -> np.ndarray:
    column = pq.read_table(path, columns=["embedding"])["embedding"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1)


def _rates(bench: Bench, texts: list[str]) -> dict:
    """Return the rate of each program, and the cosine of its vectors with the library's."""
    source = _saved(bench, texts)
    saved = bench.work / "library.npy"
    seconds = {"library": measure(sys.executable, "-c", LIBRARY, source, saved).seconds}
    vectors = {"library": np.load(saved)}
    for name, flags in {"l1dist": [], "l1dist --int8": ["--int8"]}.items():
        run, output = _embed(bench, source, *flags)
        seconds[name] = run.seconds
        vectors[name] = _vectors(output)
    figures = {}
    for name in seconds:
        cosines = (vectors[name] * vectors["library"]).sum(axis=1)
        figures[name] = {
            "seconds": round(seconds[name], 1),
            "texts_a_second": round(len(texts) / seconds[name]),
            "over_library": round(seconds["library"] / seconds[name], 2),
            "mean_cosine": round(float(cosines.mean(dtype=float)), 6),
        }
    return figures


def phrases(bench: Bench) -> dict:
    """Short texts, beside sentence-transformers."""
    return _rates(bench, _phrases(bench, PHRASES))


def posts(bench: Bench) -> dict:
    """20news, beside the library, which reads only the start of a long post."""
    return _rates(bench, _labelled(bench, "20news", POSTS)[0])


def _fresh_and_rerun(bench: Bench, *flags: str) -> dict:
    texts = _phrases(bench, MILLION)
    fresh, _ = _embed(bench, _saved(bench, texts), *flags)
    more = [f"{text} anew" for text in texts[: len(texts) // 100]]
    rerun, output = _embed(bench, _saved(bench, texts + more), *flags, fresh=False)
    output.unlink()
    return {
        "fresh": fresh.figures(),
        "rerun": rerun.figures() | {"embedded": rerun.summary["embedded"]},
        "rerun_over_fresh": round(rerun.seconds / fresh.seconds, 3),
    }


def million(bench: Bench) -> dict:
    """The time and each process's peak memory for a million phrases, and then with 1% more."""
    return _fresh_and_rerun(bench)


def million_int8(bench: Bench) -> dict:
    """The same with --int8."""
    return _fresh_and_rerun(bench, "--int8")


def _accuracy(bench: Bench, texts: list[str], classes: np.ndarray, **options: object) -> float:
    """Return the percentage of unlabelled texts that get their class, in the mean over draws."""
    rows = bench.work / "texts.parquet"
    rows.unlink(missing_ok=True)
    l1dist.embed(pd.DataFrame({"text": texts}), rows, "text", workers=0, **options)
    scores = []
    for seed in range(DRAWS):
        given = draw_labels(classes, LABELS_PER_CLASS, seed, 0.0)
        output = bench.fresh()
        l1dist.label(rows, output, given, workers=0)
        found = np.append(read(output / "classes").astype(int), -1)[read(output / "labels")]
        scores.append((found == classes)[given < 0].mean())
    return round(100 * float(np.mean(scores)), 2)


def int8_labels(bench: Bench) -> dict:
    """The accuracy of labels from exact vectors, and from those of --int8."""
    figures = {}
    for name in LABELLED_SETS:
        texts, classes = _labelled(bench, name, LABELLED_ROWS)
        figures[name] = {
            "float": _accuracy(bench, texts, classes),
            "int8": _accuracy(bench, texts, classes, int8=True),
        }
    gaps = [scores["int8"] - scores["float"] for scores in figures.values()]
    return figures | {"mean_gap": round(float(np.mean(gaps)), 2)}


def late_topics(bench: Bench) -> dict:
    """The accuracy after a notice of about 300 tokens, on one request of snips and on three."""
    notice = " ".join(
        f"Notice {number}: this message came from outside the company, so do not open its links "
        "or files unless you know the sender."
        for number in range(1, 13)
    )
    requests, request_classes = _labelled(bench, "snips", 3 * LATE_ROWS)
    order = np.argsort(request_classes, kind="stable")
    triples = [rows for rows in order.reshape(-1, 3) if np.ptp(request_classes[rows]) == 0]
    classes = np.array([request_classes[rows[0]] for rows in triples])
    texts = [requests[rows[0]] for rows in triples]
    longer = [". ".join(requests[row] for row in rows) for rows in triples]
    figures = {}
    for name, topics in {"one_request": texts, "three_requests": longer}.items():
        late = [f"Ticket {4000 + row}. {notice} {topic}" for row, topic in enumerate(topics)]
        figures[name] = {
            "alone": _accuracy(bench, topics, classes),
            "late": _accuracy(bench, late, classes),
        }
    return figures


def _milliseconds_a_text(result: Path, texts: list[str]) -> dict:
    """Return the CPU time that `predict` takes for one text: at first, and from then on."""
    first = measure(sys.executable, "-c", FIRST_CALL, result, texts[0]).summary["seconds"]
    loaded = l1dist.load(result)
    loaded.predict(texts[:1])
    times = []
    for text in texts[1:]:
        began = time.process_time()
        loaded.predict([text])
        times.append(1000 * (time.process_time() - began))
    return {
        "first_call": round(1000 * first),
        "median": round(float(np.median(times)), 1),
        "95th_percentile": round(float(np.percentile(times, 95)), 1),
    }


def _predicted(bench: Bench, name: str) -> dict:
    texts, classes = _labelled(bench, name, LABELLED_ROWS + NEW_TEXTS)
    old_classes, new_classes = np.split(classes, [LABELLED_ROWS])
    new = texts[LABELLED_ROWS:]
    given = draw_labels(old_classes, LABELS_PER_CLASS, 0, 0.0)
    source = _saved(bench, texts[:LABELLED_ROWS])
    output = bench.fresh()
    vectors = bench.work / f"{name}.parquet"
    summary = l1dist.label(source, output, given, text="text", embed=vectors, workers=0)

    result = l1dist.load(output)
    own_is_right = result.table()["label"] == old_classes.astype(str)
    new_is_right = result.predict(new)["label"] == new_classes.astype(str)
    return {
        "words": summary["words"],
        "own_accuracy": round(100 * float(own_is_right[given < 0].mean()), 2),
        "new_accuracy": round(100 * float(new_is_right.mean()), 2),
        "milliseconds": _milliseconds_a_text(output, new[:TIMED_TEXTS]),
    }


def new_texts(bench: Bench) -> dict:
    """The accuracy on new texts and on the run's own unlabelled rows, and the time for one."""
    return {name: _predicted(bench, name) for name in PREDICTED_SETS}


if __name__ == "__main__":
    command([phrases, posts, million, million_int8, int8_labels, late_topics, new_texts], __doc__)()
