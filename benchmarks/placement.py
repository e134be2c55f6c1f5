"""Whether labels depend on where a job runs, on the raw Fashion-MNIST pixels with `--pca 50`.

The case `namespaces` needs Linux, root and iproute2.
"""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator

import xarray

from benchmarks.bench import Bench, command, read
from benchmarks.measure import L1DIST, measure

DASK = (sys.executable, "-m", "dask")


def both_jobs(bench: Bench, name: str, *flags: object, prefix: tuple = ()) -> dict:
    """Each job's score, and its agreement with the run called `0`."""
    figures, given = {}, bench.labels("fashion")
    for job, own in {"cluster": ("--clusters", 10), "label": ("--labels", given)}.items():
        output = bench.fresh(f"{job}-{name}")
        words = (job, bench.stored("fashion"), output, "--pca", 50, "--json", *own, *flags)
        run = measure(*prefix, *L1DIST, *words)
        labels = xarray.open_zarr(output)["labels"].values
        figures[job] = bench.score("fashion", output, given if job == "label" else None) | {
            "same_as_in_process": (labels == read(bench.work / f"out-{job}-0.zarr/labels")).mean(),
            "cells": run.summary["graph"]["cells"],
            "search": run.summary["graph"]["search"],
            **{key: run.figures()[key] for key in ("recall", "sent_mb", "seconds")},
        }
    return figures


@contextlib.contextmanager
def started(*commands: tuple) -> Iterator[None]:
    processes = [subprocess.Popen([*map(str, c)], stderr=subprocess.DEVNULL) for c in commands]
    try:
        yield
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def cluster_commands(hosts: list[str], port: int) -> list[tuple]:
    """A scheduler on the first host, and a worker on each of the others."""
    return [
        (
            *DASK,
            "scheduler",
            "--host",
            hosts[0],
            "--port",
            port,
            "--dashboard-address",
            f"{hosts[0]}:0",
        ),
        *(
            (
                *DASK,
                "worker",
                f"tcp://{hosts[0]}:{port}",
                "--host",
                host,
                "--nthreads",
                1,
                "--dashboard-address",
                f"{host}:0",
            )
            for host in hosts[1:]
        ),
    ]


def workers(bench: Bench) -> dict:
    figures = {str(count): both_jobs(bench, str(count), "--workers", count) for count in range(4)}
    both_jobs(bench, "again", "--workers", 2)
    figures["repeat_is_identical"] = all(
        (
            read(bench.work / f"out-{job}-2.zarr/{name}")
            == read(bench.work / f"out-{job}-again.zarr/{name}")
        ).all()
        for job in ("cluster", "label")
        for name in ("labels", "confidence")
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with started(*cluster_commands(["127.0.0.1"] * 3, port)):
        figures["separate"] = both_jobs(bench, "separate", "--scheduler", f"tcp://127.0.0.1:{port}")
    return figures


def namespaces(bench: Bench) -> dict:
    """The scheduler and three workers each in a network namespace, joined only by a bridge."""
    if not (bench.work / "out-label-0.zarr").exists():
        both_jobs(bench, "0", "--workers", 0)
    names = [f"l1dist-{os.getpid()}-{index}" for index in range(4)]
    hosts = [f"10.77.0.{index + 1}" for index in range(4)]
    inside = [("ip", "netns", "exec", name) for name in names]

    def ip(name: str, words: str) -> None:
        subprocess.run(["ip", "-n", name, *words.split()], check=True)

    with contextlib.ExitStack() as stack:
        for index, (name, host) in enumerate(zip(names, hosts, strict=True)):
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            if index:
                ip(names[0], f"link add port{index} type veth peer name net netns {name}")
                ip(names[0], f"link set port{index} master net up")
            else:
                ip(name, "link add net type bridge")
            for words in (f"addr add {host}/24 dev net", "link set net up", "link set lo up"):
                ip(name, words)
        commands = zip(inside, cluster_commands(hosts, 8786), strict=True)
        stack.enter_context(started(*(prefix + words for prefix, words in commands)))
        address = f"tcp://{hosts[0]}:8786"
        return both_jobs(bench, "namespaces", "--scheduler", address, prefix=inside[0])


if __name__ == "__main__":
    command([workers, namespaces], __doc__)()
