"""Workers that somebody else started: their version, allocator, memory, links and speed."""

import json
import os
import pickle
import platform
import resource
import sys
import time
import types

import numpy as np
import pytest
from distributed import get_worker

from l1dist.errors import InputError
from l1dist.runtime import code_version
from l1dist.runtime.driver import OnDask
from l1dist.runtime.vetting import guarded
from l1dist.solve import footprint
from tests.processes import HANG, Process, older_l1dist, until

BALLAST = 500_000_000


def addresses(cluster):
    return sorted(cluster.client.nthreads())


def test_a_worker_of_another_version_is_named_even_if_it_joins_late(cluster, tmp_path):
    runtime = OnDask(cluster.client, "job")
    runtime.workers()
    words = ["worker", cluster.address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", 1]
    words += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
    ours = addresses(cluster)
    with Process("-m", "dask", *words, cwd=older_l1dist(tmp_path / "old")):
        cluster.client.wait_for_workers(3, HANG)
        (other,) = set(addresses(cluster)) - set(ours)
        with pytest.raises(InputError) as in_a_task:
            runtime.map("nap", time.sleep, [(0.1,)] * 12)
        with pytest.raises(InputError) as at_the_start:
            OnDask(cluster.client, "job").workers()
    until(lambda: addresses(cluster) == ours, "the worker to leave")
    for error in (in_a_task, at_the_start):
        assert f"worker {other} runs l1dist 1.1.0 " in str(error.value)
        assert code_version.running_version() in str(error.value)


def test_other_source_under_the_same_number_is_another_version(monkeypatch, tmp_path):
    def version_with(text):
        (tmp_path / "module.py").write_text(text)
        package = types.ModuleType("l1dist")
        package.__path__ = [str(tmp_path)]
        monkeypatch.setitem(sys.modules, "l1dist", package)
        return code_version.running_version()

    assert version_with("a = 1") == version_with("a = 1") != version_with("a = 2")


def test_what_guarded_calls_share_is_sent_once():
    shared = np.ones(100_000)
    calls = guarded(np.multiply, [(shared, factor) for factor in range(20)])
    assert len(pickle.dumps(calls)) < 2 * shared.nbytes
    assert calls[3]().sum() == 300_000


def test_the_profiler_of_a_plain_dask_worker_is_stopped_only_on_python_3_11(cluster):
    def is_profiling():
        time.sleep(0.2)  # the worker's event loop stops it
        return get_worker().periodic_callbacks["profile"].is_running()

    found = OnDask(cluster.client, "job").map("profiler", is_profiling, [()])
    assert found == [sys.version_info >= (3, 12)]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_plain_dask_worker_reuses_freed_memory(cluster):
    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            np.ones(3 << 20, np.uint8)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    pages_of_one_array = (3 << 20) // resource.getpagesize()
    faults = OnDask(cluster.client, "job").everywhere(page_faults)
    assert max(faults.values()) < 5 * pages_of_one_array


def test_a_worker_is_not_paused_while_it_holds_a_shard(cluster):
    def program(comm):
        memory = get_worker().memory_manager
        limit = memory.memory_limit
        memory.memory_limit = 1
        memory._maybe_pause_or_unpause(get_worker(), 1000)
        status = get_worker().status.name
        memory.memory_limit = limit
        yield types.SimpleNamespace(coming="end")
        return status

    runtime = OnDask(cluster.client, "job")
    assert runtime.lockstep(program, addresses(cluster)[:1], print) == ["running"]
    until(lambda: not cluster.shards(), "the shard to be freed")
    shares = cluster.client.run(
        lambda dask_worker: dask_worker.memory_manager.memory_pause_fraction
    )
    assert set(shares.values()) == {0.8}


def test_a_slow_worker_is_named_and_has_no_shard(cluster, job, tmp_path):
    def report_speeds(slow, dask_worker):
        from l1dist.runtime import probes

        real = probes._sums_per_second
        probes._sums_per_second = lambda seconds: 1 if dask_worker.address == slow else 10
        dask_worker.undo = lambda: setattr(probes, "_sums_per_second", real)

    slow = addresses(cluster)[0]
    cluster.client.run(report_speeds, slow)
    try:
        summary = job.call(tmp_path / "out.zarr", client=cluster.client)
    finally:
        cluster.client.run(lambda dask_worker: dask_worker.undo())
    assert f"worker {slow} runs at less than" in " ".join(summary["warnings"])
    assert len(summary["shards"]) == 1
    job.check(tmp_path / "out.zarr")


def test_the_solve_goes_on_without_one_of_two_workers_that_have_no_link(cluster, job, tmp_path):
    def refuse(peer, dask_worker):
        from distributed.comm.core import FatalCommClosedError
        from distributed.comm.tcp import BaseTCPConnector

        real = BaseTCPConnector.connect

        async def connect(connector, address, **options):
            if peer.endswith(address):
                raise FatalCommClosedError("refused")
            return await real(connector, address, **options)

        BaseTCPConnector.connect = connect
        dask_worker.undo = lambda: setattr(BaseTCPConnector, "connect", real)

    first, second = addresses(cluster)
    cluster.client.run(refuse, second, workers=[first])
    try:
        summary = job.call(tmp_path / "out.zarr", client=cluster.client)
    finally:
        cluster.client.run(lambda dask_worker: dask_worker.undo(), workers=[first])
    assert f"{second} and {first} cannot reach each other" in " ".join(summary["warnings"])
    assert len(summary["shards"]) == 1
    job.check(tmp_path / "out.zarr")


def test_idle_memory_is_measured_and_a_restart_frees_it_unless_data_would_be_lost(
    cluster, job, command, tmp_path
):
    def swell(dask_worker):
        dask_worker.ballast = np.ones(BALLAST, np.uint8)

    def check(workers):
        """The job leaves less room than the ballast takes."""
        needs = {w.name: footprint.idle(w) + w.memory - BALLAST for w in workers}
        footprint.check(workers, needs)

    # The other worker may hold too much as well, after the jobs of earlier tests.
    swollen = addresses(cluster)[0]
    cluster.client.run(swell, workers=[swollen])
    until(lambda: not cluster.shards(), "earlier shards to be freed")
    path = tmp_path / "job.toml"
    path.write_text(f'job = "cluster"\ninput = "{job.input}"\noutput = "out.zarr"\nclusters = 4')
    plan = command("plan", path, "--json", f"--set=dask.scheduler={cluster.address}")
    planned = json.loads(plan.out)["workers"][0]
    assert planned["projected"] > planned["idle"] > BALLAST

    runtime = OnDask(cluster.client, "job")
    someones_data = cluster.client.submit(os.getpid, workers=[swollen])
    someones_data.result()
    with pytest.raises(InputError, match=r"restart it, since it holds .* while idle"):
        runtime.workers(check=check)
    someones_data.release()
    until(lambda: runtime.workers()[0].is_disposable, "the data to be forgotten")
    workers = runtime.workers(check=check)
    assert len(workers) == 2
    assert swollen not in [worker.name for worker in workers]


def test_a_worker_that_is_paused_while_idle_is_restarted(cluster):
    def overfill(dask_worker):
        dask_worker.memory_manager.memory_limit = 1

    def is_paused(dask_scheduler):
        return dask_scheduler.workers[paused].status.name == "paused"

    paused = addresses(cluster)[0]
    cluster.client.run(overfill, workers=[paused])
    until(lambda: cluster.client.run_on_scheduler(is_paused), "the worker to pause")
    runtime = OnDask(cluster.client, "job")
    assert len(runtime.workers()) == 1  # as for a plan, which changes nothing
    assert len(runtime.everywhere(os.getpid)) == 2
    assert paused not in addresses(cluster)
