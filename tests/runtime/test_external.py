"""The transport, jobs and monitoring, on one `dask scheduler` with two `dask worker` processes."""

import os
import re
import signal
import types
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest

from l1dist.errors import InputError, TemporaryError
from l1dist.runtime.driver import OnDask
from tests.processes import Job, fetch, free_port, until

STAGES = ["scan", "cells", "search", "weights", "solve", "write"]


def lockstep(cluster, program, ranks):
    """Run `program` with rank r on the worker number `ranks[r]`. It must be a local function."""
    runtime, pauses = OnDask(cluster.client, "transport"), []
    workers = runtime.workers()
    return runtime.lockstep(program, [workers[i].name for i in ranks], pauses.append), pauses


@pytest.mark.parametrize("ranks", [[0, 1], [0, 0, 1], [0, 1, 0, 1, 1, 0, 1]], ids=str)
def test_ranks_talk_within_and_between_workers_and_one_may_be_empty(cluster, ranks):
    def program(comm):
        mine = np.full((comm.rank, 3), comm.rank, np.float32)  # rank 0 has no rows
        joined = comm.concatenate(mine)
        yield types.SimpleNamespace(coming="ring")
        after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        (passed,) = comm.exchange({after: np.asfortranarray(joined + comm.rank)}, [before])
        return joined, passed, comm.allreduce(0.1 * comm.rank), os.getpid()

    results, pauses = lockstep(cluster, program, ranks)
    count = len(ranks)
    whole = np.repeat(np.arange(count, dtype=np.float32), 3 * np.arange(count)).reshape(-1, 3)
    for rank, (joined, passed, total, _) in enumerate(results):
        np.testing.assert_array_equal(joined, whole, strict=True)
        np.testing.assert_array_equal(passed, whole + (rank - 1) % count, strict=True)
        assert total == results[0][2] == pytest.approx(0.1 * sum(range(count)))
    assert len({result[3] for result in results}) == 2
    assert [pause.coming for pause in pauses] == ["ring"]


def test_a_buffer_may_be_reused_as_soon_as_it_is_sent(cluster):
    def program(comm):
        buffer = np.empty(1 << 20)
        if comm.rank == 0:
            for value in range(5):
                buffer[:] = value
                comm.exchange({1: buffer, 2: buffer}, [])
            buffer[:] = -1
        yield types.SimpleNamespace(coming="receive")
        return comm.rank and [np.unique(comm.exchange({}, [0])).tolist() for _ in range(5)]

    assert lockstep(cluster, program, [0, 0, 1])[0][1:] == [[[0], [1], [2], [3], [4]]] * 2


def test_an_error_in_one_rank_reaches_the_driver_and_frees_the_others(cluster):
    def program(comm):
        if comm.rank:
            raise InputError("no good")
        yield comm.allreduce(1)

    with pytest.raises(InputError, match="no good"):
        lockstep(cluster, program, [0, 1])
    until(lambda: not cluster.shards(), "the shards to be freed")
    executing = lambda dask_worker: len(dask_worker.active_threads)  # noqa: E731
    until(lambda: not any(cluster.client.run(executing).values()), "the ranks' threads to end")


@pytest.mark.soak
def test_two_jobs_at_once_give_the_labels_of_in_process_runs(cluster, job, tmp_path):
    jobs = {tmp_path / "a.zarr": job, tmp_path / "b.zarr": Job("label", tmp_path)}
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(j.call, output, client=cluster.client) for output, j in jobs.items()]
    for call, (output, each) in zip(calls, jobs.items(), strict=True):
        shards = call.result()["shards"]
        assert len(shards) == 2
        assert all(shard["bytes_sent"] for shard in shards)
        each.check(output)
    until(lambda: not cluster.shards(), "the shards to be freed")


def test_a_command_shows_as_named_tasks_spans_and_gauges(cluster, job, tmp_path):
    output = tmp_path / "out.zarr"
    with job.start(output, scheduler=cluster.address) as run:
        summary = run.summary()
    job.check(output)

    def names(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans_search_by_name
        return list(dask_scheduler.task_prefixes), [list(name) for name in spans]

    tasks, spans = cluster.client.run_on_scheduler(names)
    assert {"scan", "place", "probe", "merge", "load", "irls", "write"} <= set(tasks)
    assert all(["l1dist", stage] in spans for stage in STAGES)
    assert ["l1dist", "solve", "irls-2"] in spans
    metrics = fetch(f"{cluster.dashboard}/metrics")
    gauges = dict(re.findall(rf'l1dist_(\w+){{output="{re.escape(str(output))}"}} (.*)', metrics))
    assert set(gauges) == {"step", "objective", "residual", "changing"}
    assert float(gauges["step"]) == len(summary["objective"])
    assert float(gauges["objective"]) == pytest.approx(summary["objective"][-1])
    assert f'l1dist_stage{{output="{output}",stage="done"}} 1.0' in metrics


def test_a_killed_drivers_shards_are_freed(cluster, job, tmp_path):
    output = tmp_path / "out.zarr"
    cluster.gates.hold("solve", output)
    try:
        with job.start(output, scheduler=cluster.address) as run:
            cluster.gates.reached(run)
            assert cluster.shards() == 2
            run.send(signal.SIGKILL)
            until(lambda: not cluster.shards(), "the shards to be freed")
    finally:
        cluster.gates.release()
    assert cluster.jobs()[str(output)]["stage"] == "interrupted"
    assert job.call(output, client=cluster.client)["resumed"]
    job.check(output)


def test_both_pages_follow_a_running_job(cluster, job, tmp_path, page):
    output, errors = tmp_path / "<b>out.zarr", []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_default_timeout(120_000)
    cluster.gates.hold("write", output)
    with ThreadPoolExecutor(1) as pool:
        try:
            call = pool.submit(job.call, output, client=cluster.client)
            until(lambda: cluster.gates.held() or call.done(), "the write stage")
            page.goto(f"{cluster.dashboard}/status")
            page.locator("canvas").first.wait_for(state="attached")
            page.wait_for_function(
                """() => [...Bokeh.documents[0]._all_models.values()].some(
                    model => model.data?.name?.includes?.("write"))"""
            )
            page.goto(page.locator("a[href$=l1dist]").first.evaluate("link => link.href"))
            card = page.locator("section", has_text=str(output))
            card.locator(".running[data-stage=write]", has_text="Write the result").wait_for()
            card.locator(".activity", has_text="writing blocks of rows").wait_for()
            assert card.locator(".finished[data-stage=scan] th").inner_text() == "Read the rows"
        finally:
            cluster.gates.release()
        objective = call.result()["objective"]
    card.locator(".stage", has_text="done").wait_for()
    shown = card.locator("[data-figure=objective] .value").inner_text()
    assert float(shown) == pytest.approx(objective[-1], rel=1e-4)
    points = card.locator("[data-figure=objective] polyline").get_attribute("points")
    assert len(points.split()) == len(objective)
    assert not errors


def test_an_absent_scheduler_is_a_temporary_failure(job, tmp_path):
    with dask.config.set({"l1dist.timeout": "1s"}), pytest.raises(TemporaryError, match="reach"):
        job.call(tmp_path / "out.zarr", scheduler=f"tcp://127.0.0.1:{free_port()}")
    assert not os.listdir(tmp_path)
