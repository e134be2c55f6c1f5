"""A user's single-machine alternative, Zarr to Zarr, on all cores.

    python -m benchmarks.pipelines INPUT OUTPUT [LABELS]

It runs pynndescent, then scikit-learn's spectral clustering or, given labels, Poisson learning.
"""

import json
import sys
import time

import numpy as np
import zarr

from benchmarks import peers


def main(source: str, output: str, labels: str | None = None) -> None:
    began = time.perf_counter()
    from pynndescent import NNDescent

    X = zarr.open_array(source, mode="r")[:]
    index, distance = NNDescent(X, n_neighbors=peers.NEIGHBORS + 1, n_jobs=-1).neighbor_graph
    W = peers.weights_of(index[:, 1:], distance[:, 1:])
    del X, index, distance
    built = time.perf_counter()
    if labels:
        answer = peers.poisson(None, W, zarr.open_array(labels, mode="r")[:], None)
    else:
        from sklearn.cluster import spectral_clustering

        options = {"eigen_solver": "amg", "assign_labels": "cluster_qr", "random_state": 0}
        answer = spectral_clustering(W, n_clusters=10, **options)
    zarr.create_array(f"{output}/labels", data=np.asarray(answer, np.int32), overwrite=True)
    print(json.dumps({"seconds": {"graph": built - began, "solve": time.perf_counter() - built}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
