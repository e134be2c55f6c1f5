"""What a label job on 2 workers asks of an object store that holds its input, scratch and output.

    python -m benchmarks.object_store count FILE.npz [--rows N] [--format zarr | npy | parquet]
    python -m benchmarks.object_store time FILE.npz [--rows N] [--repeats N]

FILE.npz has the vectors `X` and their classes `y`. The job takes the first rows in float32, with a
label on one in a hundred. The store is a mock on loopback, and 30 ms are added to each request.
`count` reports requests and bytes, which hardly depend on the machine. `time` runs the job in turn
with and without the delay, and needs a quiet machine.

On a busy machine, requests that were started together leave one by one, and so look like a chain.
A longer --delay, such as 0.3, shows the true one.
"""

import argparse
import collections
import itertools
import json
import statistics
import subprocess
import tempfile
import time
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from benchmarks.measure import L1DIST
from benchmarks.s3_proxy import Proxy, Request, mock_s3

DELAY = 0.03
CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class Inputs:
    """The job's inputs in the mock."""

    rows: str
    labels: str
    size: int  # the bytes of the vectors


@dataclass(frozen=True)
class FinishedJob:
    seconds: float
    driver: int  # its process id
    summary: dict
    requests: list[Request]


def upload(proxy: Proxy, source: Path, rows: int, format: str) -> Inputs:
    with np.load(source) as data:
        X = data["X"][:rows].astype(np.float32)
        y = data["y"][:rows]
    proxy.ask("PUT", "/inputs")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rows.{format}")
        if format == "zarr":
            zarr.create_array(path, data=X, chunks=(CHUNK_ROWS, X.shape[1]), compressors=None)
        elif format == "npy":
            np.save(path, X)
        else:
            vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
            pq.write_table(pa.table({"vector": vectors}), path, row_group_size=CHUNK_ROWS)
        lines = [f"{row},{y[row]}\n" for row in range(0, len(X), 100)]
        Path(folder, "labels.csv").write_text("".join(["id,label\n", *lines]))
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            proxy.ask("PUT", f"/inputs/{file.relative_to(folder)}", file.read_bytes())
    return Inputs(f"s3://inputs/{path.name}", "s3://inputs/labels.csv", X.nbytes)


def run_job(proxy: Proxy, inputs: Inputs, delay: float) -> FinishedJob:
    bucket = uuid.uuid4().hex
    proxy.ask("PUT", f"/{bucket}")
    proxy.delay = delay
    proxy.requests = []
    command = [*L1DIST, "label", inputs.rows, f"s3://{bucket}/out.zarr", "--json", "--workers=2"]
    command += [f"--labels={inputs.labels}", "--metric=cosine", "--dashboard=127.0.0.1:0"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=proxy.environment()) as job:
        output, _ = job.communicate()
    seconds = time.perf_counter() - began
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    return FinishedJob(seconds, job.pid, json.loads(output.splitlines()[-1]), proxy.requests)


def longest_chain(requests: list[Request], driver: int) -> int:
    """Return the most requests of which each may have waited for the one before.

    A request may have waited for any that had ended when it began, if both are of one process or
    either is the driver's.
    """
    ended: list[tuple[Request, int]] = []
    for request in sorted(requests, key=lambda each: each.ended):
        before = [
            length
            for other, length in ended
            if other.ended <= request.began
            and (other.process == request.process or driver in (other.process, request.process))
        ]
        ended.append((request, 1 + max(before, default=0)))
    return max(length for _, length in ended)


def without_heartbeats(requests: list[Request]) -> list[Request]:
    """Leave out the claim's renewals, a HEAD and then a PUT each, for which no step waits."""
    of_claim = [each for each in requests if "/claim-" in each.path]
    heartbeats = set()
    for first, second in itertools.pairwise(of_claim):
        if (first.method, second.method) == ("HEAD", "PUT"):
            heartbeats |= {first, second}
    return [each for each in requests if each not in heartbeats]


def count(proxy: Proxy, inputs: Inputs, delay: float, log: Path | None) -> dict:
    proxy.traces_processes = True
    job = run_job(proxy, inputs, delay)
    if log:
        log.write_text(json.dumps([job.driver, [asdict(each) for each in job.requests]]))
    awaited = without_heartbeats(job.requests)
    of_driver = [each for each in awaited if each.process == job.driver]
    return {
        "cells": job.summary["graph"]["cells"],
        "requests": len(job.requests),
        "by_method": collections.Counter(each.method for each in job.requests),
        "heartbeats": len(job.requests) - len(awaited),
        "longest_chain": longest_chain(awaited, job.driver),
        "driver_in_turn": longest_chain(of_driver, job.driver),
        "moved_over_input": round(sum(each.moved for each in job.requests) / inputs.size, 2),
        "copied_over_input": round(sum(each.copied for each in job.requests) / inputs.size, 2),
    }


def compare_times(proxy: Proxy, inputs: Inputs, repeats: int) -> dict:
    run_job(proxy, inputs, 0)  # so that the kernels are compiled
    plain = []
    delayed = []
    for _ in range(repeats):
        plain.append(round(run_job(proxy, inputs, 0).seconds, 1))
        delayed.append(round(run_job(proxy, inputs, DELAY).seconds, 1))
    added = statistics.median(delayed) - statistics.median(plain)
    return {"seconds": plain, "delayed_seconds": delayed, "added_in_requests": round(added / DELAY)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["count", "time"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--format", choices=["zarr", "npy", "parquet"], default="zarr")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--delay", type=float, default=DELAY, help="for count, in seconds")
    parser.add_argument("--log", type=Path, help="a JSON file for every request that was counted")
    options = parser.parse_args()
    with mock_s3() as proxy:
        inputs = upload(proxy, options.source, options.rows, options.format)
        if options.measure == "count":
            figures = count(proxy, inputs, options.delay, options.log)
        else:
            figures = compare_times(proxy, inputs, options.repeats)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
