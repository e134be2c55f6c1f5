"""Frozen and dying workers, a lost scheduler, failing writes and corrupt saved work."""

import contextlib
import os
import shutil
import signal

import psutil
import pytest

from l1dist.jobs import drafts
from tests.processes import Cluster, Gates, until, work_folder

# A healthy worker is silent too while it imports l1dist, which takes seconds on a busy machine.
IMPATIENT = {"DASK_L1DIST__TIMEOUT": "25s"}
soak = pytest.mark.soak


@soak  # tests/runtime/test_health.py shows the same without waiting for a whole job's timeout
@pytest.mark.parametrize("stage", ["solve", "search"])
def test_a_frozen_embedded_worker_is_replaced(stage, jobs, gates, output):
    gates.hold(stage, output)
    with jobs["label"].start(output, env=gates.env | IMPATIENT) as run:
        os.kill(gates.reached(run), signal.SIGSTOP)
        gates.release()
        assert run.summary()["status"] == "done"
        assert "has been silent" in run.stderr
    jobs["label"].check(output)


@soak
def test_a_frozen_external_worker_is_left_behind(jobs, tmp_path, output):
    with Cluster(tmp_path) as cluster:
        cluster.gates.hold("solve", output)
        with jobs["cluster"].start(output, scheduler=cluster.address, env=IMPATIENT) as run:
            os.kill(cluster.gates.reached(run), signal.SIGSTOP)
            cluster.gates.release()
            assert run.summary()["status"] == "done"
            assert "has been silent" in run.stderr
        until(lambda: not cluster.shards(), "the other worker to free its shards")
    jobs["cluster"].check(output)


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=soak)])
def test_a_lost_scheduler_exits_75(number, jobs, tmp_path, output):
    with Cluster(tmp_path, workers=1) as cluster:
        cluster.client.close()
        cluster.gates.hold("solve", output)
        with jobs["label"].start(output, scheduler=cluster.address, env=IMPATIENT) as run:
            cluster.gates.reached(run)
            cluster.scheduler.send(number)
            assert run.wait() == 75
            assert "lost contact with the Dask scheduler" in run.stderr
            assert "Traceback" not in run.stderr
    assert jobs["label"].call(output)["resumed"]
    jobs["label"].check(output)


@soak
@pytest.mark.parametrize("stage", ["scan", "solve"])
def test_workers_that_keep_dying_exit_75(stage, jobs, gates, output):
    gates.hold(stage, output)
    with jobs["label"].start(output, workers=1, env=gates.env) as run:

        def over():
            for pid in set(gates.held()) & set(run.workers()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not run.running

        until(over, "the job to give up")
        assert run.wait() == 75
        assert "Traceback" not in run.stderr
    jobs["label"].call(output)
    jobs["label"].check(output)


@pytest.mark.parametrize("stage", ["write", pytest.param("solve", marks=soak)])
def test_a_full_disk_exits_75(stage, jobs, gates, output):
    gates.hold(stage, output)
    with jobs["cluster"].start(output, workers=1, env=gates.env) as run:
        # From here on, the system fails each of the worker's writes part of the way through.
        psutil.Process(gates.reached(run)).rlimit(psutil.RLIMIT_FSIZE, (64, 64))
        gates.release()
        assert run.wait() == 75
        assert "free some space" in run.stderr
        assert "Traceback" not in run.stderr
    assert not output.exists()
    assert jobs["cluster"].call(output)["resumed"]
    jobs["cluster"].check(output)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def stub(path):
    """Leaves none of a pack's sections. Its second half may hold only some that are done with."""
    os.truncate(path, 100)


def damage(output, pattern, harm):
    paths = list(work_folder(output).glob(f"scratch/{pattern}"))
    assert paths
    for path in paths:
        harm(path)


@pytest.fixture(scope="module")
def killed_in(jobs, tmp_path_factory):
    """Gives `output` the work folder that a cluster job leaves when it is killed in a stage."""
    left = {}

    def copy(stage, output):
        if stage not in left:
            folder = tmp_path_factory.mktemp(stage)
            left[stage], gates = folder / "result.zarr", Gates(folder)
            gates.hold(stage, left[stage])
            with jobs["cluster"].start(left[stage], workers=0, env=gates.env) as run:
                gates.reached(run)
        shutil.copytree(work_folder(left[stage]), work_folder(output))

    return copy


@pytest.mark.parametrize("harm", [flip, cut, os.remove])
def test_a_corrupt_checkpoint_costs_only_the_solve(harm, killed_in, jobs, output):
    killed_in("solve", output)
    damage(output, "solve-*/checkpoint-*/1.pack", harm)
    summary = jobs["cluster"].call(output)
    assert "a checkpoint was damaged, so the solve started again" in summary["warnings"]
    assert "search" not in summary["seconds"]
    jobs["cluster"].check(output)


@soak
@pytest.mark.parametrize(
    "pattern", ["solve-*/checkpoint-*/1.pack", "graph-*/edges/00001/weights/c.0"]
)
def test_corrupt_work_that_one_worker_finds_stops_the_other_too(pattern, killed_in, jobs, output):
    killed_in("solve", output)
    damage(output, pattern, flip)
    with jobs["cluster"].start(output) as run:
        assert "damaged" in " ".join(run.summary()["warnings"])
    jobs["cluster"].check(output)


@pytest.mark.parametrize(
    ("stage", "pattern", "harm"),
    [
        ("solve", "solve-*/checkpoint.pack", flip),
        ("solve", "graph-*/zarr.json", cut),
        ("solve", "graph-*/members/00002/rows/c.0", os.remove),
        pytest.param("weights", "build-*/nodes/0.pack", stub, marks=soak),
        pytest.param("weights", "build-*/layout/0.pack", flip, marks=soak),
    ],
)
def test_other_corrupt_work_is_done_again(stage, pattern, harm, killed_in, jobs, output):
    killed_in(stage, output)
    damage(output, pattern, harm)
    assert "damaged" in " ".join(jobs["cluster"].call(output)["warnings"])
    jobs["cluster"].check(output)


@pytest.mark.parametrize("pattern", ["answer/0.pack", "outcome.pack", "model/tables/next/rows/c.0"])
def test_a_corrupt_answer_is_never_published(pattern, jobs, output, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(drafts, "write_answer", interrupt)
        with pytest.raises(KeyboardInterrupt):
            jobs["label"].call(output)
    damage(output, f"solve-*/{pattern}", flip)
    assert "damaged" in " ".join(jobs["label"].call(output)["warnings"])
    jobs["label"].check(output)
