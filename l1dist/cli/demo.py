"""The demo: cluster and label scikit-learn's bundled digits on a local Dask cluster."""

import logging
import shlex
from typing import Any

import numpy as np

from l1dist import api
from l1dist.errors import InputError
from l1dist.events import Listener
from l1dist.io.table_writer import write_table
from l1dist.runtime.clusters import Site
from l1dist.settings import make_settings
from l1dist.store import arrays, files
from l1dist.store.results import Result

LABELS_PER_CLASS, WRONG_LABELS = 10, 10
MARKER = "README.txt"
ABOUT = (
    "Written by `l1dist demo`, which replaces these files when it runs again.\n"
    "The data is the test part of UCI's optical digits (Alpaydin and Kaynak), as in scikit-learn.\n"
)

log = logging.getLogger("l1dist")


def demo(folder: str, dask: dict[str, Any], listener: Listener) -> tuple[dict[str, Any], str]:
    """The demo's figures, as data and as text."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.datasets import load_digits
    from sklearn.metrics import confusion_matrix, normalized_mutual_info_score

    shown, folder = folder, files.absolute(folder)
    marker = files.join(folder, MARKER)
    ours = files.exists(marker) and files.read(marker) == ABOUT.encode()
    if files.is_file(folder) or (files.names(folder) and not ours):
        raise InputError(f"{folder} is in use; name an empty or new folder for the demo")
    X, truth = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    rows = np.concatenate(
        [random.permutation(np.flatnonzero(truth == k))[:LABELS_PER_CLASS] for k in range(10)]
    )
    given = truth[rows]
    wrong = random.choice(len(rows), WRONG_LABELS, replace=False)
    given[wrong] = (given[wrong] + random.integers(1, 10, WRONG_LABELS)) % 10

    path = {name: files.join(folder, name) for name in ("digits.zarr", "labels.csv")}
    jobs: list[dict[str, Any]] = [
        {"job": "cluster", "output": files.join(folder, "clusters.zarr"), "clusters": 10},
        {
            "job": "label",
            "output": files.join(folder, "labelled.zarr"),
            "labels": path["labels.csv"],
        },
    ]
    both = [
        make_settings({"input": path["digits.zarr"], "overwrite": True, **dask, **job})
        for job in jobs
    ]
    files.write(marker, [ABOUT.encode()])
    arrays.save(path["digits.zarr"], X.astype(np.uint8))
    write_table(path["labels.csv"], [{"id": rows, "label": given}])
    with Site(both[0]).client(len(X)) as client:
        for settings in both:
            log.info("running the %s job", settings.job)
            api.run(settings, listener, client)
    clusters, labels = (Result.open(settings.output).read("labels") for settings in both)

    shared = confusion_matrix(truth, clusters)
    others = np.setdiff1d(np.arange(len(X)), rows)
    figures = {
        "clustering_accuracy": float(shared[linear_sum_assignment(-shared)].sum() / len(X)),
        "nmi": float(normalized_mutual_info_score(truth, clusters)),
        "labelling_accuracy": float((labels == truth)[others].mean()),
    }
    text = (
        f"Clustered {len(X):,} handwritten digits with no labels: accuracy "
        f"{figures['clustering_accuracy']:.1%}, NMI {figures['nmi']:.3f}\n"
        f"Labelled them from {len(rows)} labels, {WRONG_LABELS} of them wrong: accuracy "
        f"{figures['labelling_accuracy']:.1%} on the other rows\n"
        f"Next: l1dist report {shlex.quote(files.join(shown, 'labelled.zarr'))} report.html"
    )
    return figures, text
