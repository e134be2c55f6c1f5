"""A user's alternative for the graph of wide rows: faiss, Zarr to Zarr, on all cores.

    python -m benchmarks.faiss_graph INPUT OUTPUT

OUTPUT gets each row's ten neighbours. It also prints the time that other numbers of probed lists
would take, from a search of every 25th row, and stores those rows' neighbours.
"""

import json
import sys
import time

import numpy as np
import zarr

PROBED, OTHERS, EVERY = 48, (12, 24, 96), 25


def main(source: str, output: str) -> None:
    began = time.perf_counter()
    import faiss

    X = zarr.open_array(source, mode="r")[:]
    faiss.normalize_L2(X)
    lists = round(2 * len(X) ** 0.5)  # 2,000 for a million rows
    recipe = f"IVF{lists},PQ{X.shape[1] // 4}x4fs,RFlat"
    index = faiss.index_factory(X.shape[1], recipe, faiss.METRIC_INNER_PRODUCT)
    index.train(X[np.random.default_rng(0).choice(len(X), 50 * lists, replace=False)])
    index.add(X)
    index.k_factor = 3
    seconds = {"build": time.perf_counter() - began}

    def search(probed: int, rows: np.ndarray) -> None:
        started = time.perf_counter()
        faiss.extract_index_ivf(index).nprobe = probed
        found = [index.search(rows[i : i + 50_000], 11)[1] for i in range(0, len(rows), 50_000)]
        zarr.create_array(f"{output}/{probed}", data=np.vstack(found).astype("i4"), overwrite=True)
        seconds[f"search-{probed}"] = (time.perf_counter() - started) * len(X) / len(rows)

    search(PROBED, X)
    done = time.perf_counter()
    for probed in OTHERS:
        search(probed, np.ascontiguousarray(X[::EVERY]))
    print(json.dumps({"seconds": seconds | {"others": time.perf_counter() - done}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
