"""`l1dist demo`, which clusters and labels scikit-learn's bundled digits on a local cluster."""

import logging
import shlex
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix, normalized_mutual_info_score

from l1dist import api
from l1dist.cli.console import Printout
from l1dist.errors import InputError
from l1dist.events import Listener
from l1dist.io.table_writer import write_table
from l1dist.runtime.clusters import Site
from l1dist.settings import make_settings
from l1dist.store import arrays, files
from l1dist.store.results import Result

Array = np.ndarray

CLASSES = 10
LABELS_PER_CLASS = 10
WRONG_LABELS = 10
# The demo writes over a folder only if it finds this file there, with this text.
README_NAME = "README.txt"
README = (
    b"Written by `l1dist demo`, which replaces these files when it runs again.\n"
    b"The data is the test part of UCI's optical digits (Alpaydin and Kaynak), "
    b"as in scikit-learn.\n"
)

log = logging.getLogger("l1dist")


def run_demo(folder: str, dask: dict[str, Any], listener: Listener) -> Printout:
    """Run both jobs in `folder`, with the settings `dask`, and return their accuracy."""
    root = files.absolute(folder)
    _check_is_free(root)
    digits_path = files.join(root, "digits.zarr")
    labels_path = files.join(root, "labels.csv")
    shared = {"input": digits_path, "overwrite": True, **dask}
    clustering = make_settings(
        shared
        | {"job": "cluster", "output": files.join(root, "clusters.zarr"), "clusters": CLASSES}
    )
    labelling = make_settings(
        shared
        | {"job": "label", "output": files.join(root, "labelled.zarr"), "labels": labels_path}
    )

    X, truth = load_digits(return_X_y=True)
    labelled_rows, given = _noisy_labels(truth)
    files.write(files.join(root, README_NAME), [README])
    arrays.save(digits_path, X.astype(np.uint8))
    write_table(labels_path, [{"id": labelled_rows, "label": given}])

    with Site(clustering).client(len(X)) as client:
        for settings in (clustering, labelling):
            log.info("running the %s job", settings.job)
            api.run_settings(settings, listener, client)
    clusters = Result.open(clustering.output).read("labels")
    labels = Result.open(labelling.output).read("labels")

    is_right = labels == truth
    figures = {
        "clustering_accuracy": _matched_accuracy(truth, clusters),
        "nmi": float(normalized_mutual_info_score(truth, clusters)),
        "labelling_accuracy": float(np.delete(is_right, labelled_rows).mean()),
    }
    text = (
        f"Clustered {len(X):,} handwritten digits with no labels: accuracy "
        f"{figures['clustering_accuracy']:.1%}, NMI {figures['nmi']:.3f}\n"
        f"Labelled them from {len(given)} labels, {WRONG_LABELS} of them wrong: accuracy "
        f"{figures['labelling_accuracy']:.1%} on the other rows\n"
        f"Next: l1dist report {shlex.quote(files.join(folder, 'labelled.zarr'))} report.html"
    )
    return Printout(figures, text)


def _check_is_free(folder: str) -> None:
    """Raise unless the folder is new, empty, or was written by an earlier demo."""
    readme = files.join(folder, README_NAME)
    is_ours = files.exists(readme) and files.read(readme) == README
    if files.is_file(folder) or (files.names(folder) and not is_ours):
        raise InputError(f"{folder} is in use; name an empty or new folder for the demo")


def _noisy_labels(truth: Array) -> tuple[Array, Array]:
    """Return some rows of each class, and their labels, of which a few are made wrong."""
    random = np.random.default_rng(0)
    shuffled = [random.permutation(np.flatnonzero(truth == digit)) for digit in range(CLASSES)]
    rows = np.concatenate([members[:LABELS_PER_CLASS] for members in shuffled])
    labels = truth[rows]
    wrong = random.choice(len(rows), WRONG_LABELS, replace=False)
    shifts = random.integers(1, CLASSES, WRONG_LABELS)
    labels[wrong] = (labels[wrong] + shifts) % CLASSES
    return rows, labels


def _matched_accuracy(truth: Array, clusters: Array) -> float:
    """Return the accuracy under the best one-to-one matching of clusters to classes."""
    overlap = confusion_matrix(truth, clusters)
    matching = linear_sum_assignment(-overlap)
    return float(overlap[matching].sum() / len(truth))
