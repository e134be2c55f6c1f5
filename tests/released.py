"""The inputs and jobs of the stores in `fixtures/format-N/`, which are never regenerated.

At a release with a new format, `python -m tests.released tests/fixtures/format-N` adds its stores.
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd

import l1dist
from tests.neighbors.worded import worded
from tests.samples import embeddings, save

HOME = "memory://released"
ROWS, FIRST_NIGHT = 1600, 1500
GROUP = np.arange(ROWS + 60) % 3
# Integer arithmetic, so that the bytes are the same with any NumPy.
_NOISE = np.array(
    [[pow(7, 6 * row + k + 99, 10_007) for k in range(6)] for row in range(len(GROUP))]
)
X = (_NOISE / 2048 + 16 * np.eye(3, 6)[GROUP]).astype(np.float32)
X[9] = X[0]
NAMES = np.array(["bee", "cat", "猫"], "T")
GIVEN = np.where(np.arange(ROWS) < 60, NAMES[GROUP[:ROWS]], "")
GIVEN[30] = "cat"  # a wrong label


def stored_inputs():
    """Saves the inputs, and returns each store's function, arguments and options."""
    ids = np.array([f"row-{row}" for row in range(len(X))], "T")

    def rows(name, part):
        return save(f"{HOME}/{name}.zarr", X[part]), save(f"{HOME}/{name}-ids.zarr", ids[part])

    first, first_ids = rows("first", slice(FIRST_NIGHT))
    second, second_ids = rows("second", slice(ROWS))
    new, new_ids = rows("new", slice(ROWS, None))
    search = {"pca": 4, "neighbors": 6}
    labels = save(f"{HOME}/labels.zarr", GIVEN)
    return {
        "graph": (l1dist.build_graph, [first], {"ids": first_ids, "metric": "cosine", **search}),
        "cluster": (l1dist.cluster, [first], {"ids": first_ids, "clusters": 3, **search}),
        "next-night": (l1dist.cluster, [second], {"ids": second_ids, "clusters": 3, **search}),
        "label": (l1dist.label, [second], {"ids": second_ids, "labels": labels, **search}),
        "prediction": (l1dist.predict, [new], {"ids": new_ids}),
    }


def run(name, folder):
    """Run the job of one store in `folder`, which holds those that it follows."""
    function, arguments, options = stored_inputs()[name]
    if name == "next-night":
        options["previous"] = f"{folder}/cluster.zarr"
    if name == "prediction":
        arguments.insert(0, f"{folder}/label.zarr")
    return function(*arguments, f"{folder}/{name}.zarr", workers=0, **options)


def run_indexed(job, rows, output, **options):
    """From format 2 on, `indexed-JOB.zarr`: an index of 8-bit points in leaves, with text."""
    X, topic = (values[:rows] for values in embeddings(1300, topics=3))
    asked = "auto" if job == "cluster" else np.where(np.arange(rows) < 60, NAMES[topic], "")
    options |= {"metric": "cosine", "text": NAMES[topic], "workers": 0}
    with patch("l1dist.neighbors.cells.is_small", return_value=False):
        return getattr(l1dist, job)(save(f"{HOME}/wide.zarr", X), output, asked, **options)


def run_reviewed(rows, output, **options):
    """From format 4 on, `reviewed.zarr`: words, a kept column, an audit and a warm start."""
    X, texts, topic = worded(1300)
    names = np.array([*NAMES, "dog"])[topic]
    ids = [f"row-{row}" for row in range(len(X))]
    table = pd.DataFrame({"id": ids, "text": texts, "shop": topic, "embedding": list(X)})
    table[:rows].to_parquet(f"{HOME}/reviewed.parquet")
    answers = pd.DataFrame({"id": ids, "label": names})
    options |= {"ids": "id", "text": "text", "keep": ["shop"], "metric": "cosine", "workers": 0}
    with (
        patch("l1dist.neighbors.cells.is_small", return_value=False),
        patch("l1dist.models.labelling.folds.SAMPLE", 700),
    ):
        return l1dist.label(f"{HOME}/reviewed.parquet", output, answers[:60], **options)


def store_reviewed(output):
    """Store the second night of that job, with an audit that was drawn on the first."""
    first = f"{HOME}/first-night.zarr"
    run_reviewed(1200, first)
    form = l1dist.load(first).table("audit", rows=200)
    topic = worded(1300)[2][form["id"].str.removeprefix("row-").astype(int)]
    form["label"] = np.array([*NAMES, "dog"])[topic]
    run_reviewed(1210, output, previous=first, audit=form)


if __name__ == "__main__":
    from fsspec import filesystem

    for store in stored_inputs():  # in memory, so that no store records a path of this machine
        run(store, f"{HOME}/stores")
    for job in ("cluster", "label"):
        run_indexed(job, 1200, f"{HOME}/stores/indexed-{job}.zarr")
    store_reviewed(f"{HOME}/stores/reviewed.zarr")
    filesystem("memory").get(f"{HOME}/stores/", sys.argv[1], recursive=True)
