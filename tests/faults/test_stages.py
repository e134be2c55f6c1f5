"""A kill or a signal in each stage of a job on an embedded cluster. The two jobs take turns."""

import os
import signal

import pytest

from tests.processes import HELD_AFTER, until


def matrix(turn, quick):
    """Every stage, with both jobs in the solve. Only the case `quick` runs by default."""
    kinds = ("cluster", "label")
    cases = {(stage, kinds[(i + turn) % 2]): None for i, stage in enumerate(HELD_AFTER)}
    cases |= {("solve", kind): None for kind in kinds}
    assert quick in cases
    marked = [pytest.param(*c, marks=() if c == quick else pytest.mark.soak) for c in cases]
    return pytest.mark.parametrize(("stage", "kind"), marked)


@matrix(0, ("solve", "cluster"))
def test_a_job_outlives_a_killed_worker(stage, kind, jobs, gates, output):
    gates.hold(stage, output)
    with jobs[kind].start(output, env=gates.env) as run:
        held = gates.reached(run)
        os.kill(run.workers()[0] if stage == "publish" else held, signal.SIGKILL)
        gates.release()
        assert run.summary()["status"] == "done"
        assert ("going on from IRLS step" in run.stderr) == (stage == "solve")
        assert "Traceback" not in run.stderr
    jobs[kind].check(output)


@matrix(1, ("solve", "label"))
def test_a_killed_driver_resumes_on_other_workers(stage, kind, jobs, gates, output):
    gates.hold(stage, output)
    with jobs[kind].start(output, env=gates.env) as run:
        gates.reached(run)
        run.send(signal.SIGKILL)
        assert run.wait() == -signal.SIGKILL
    assert not output.exists()
    with jobs[kind].start(output, workers=3 if (stage, kind) == ("solve", "cluster") else 1) as run:
        assert run.summary()["resumed"] == (stage != "scan")  # every run scans the rows afresh
        assert ("going on from IRLS step" in run.stderr) == (stage == "solve")
        assert ("solve: started" in run.stderr) == (stage not in ("write", "publish"))
    jobs[kind].check(output)


@matrix(0, ("search", "cluster"))
def test_sigterm_exits_143_and_keeps_the_work(stage, kind, jobs, gates, output):
    gates.hold(stage, output)
    with jobs[kind].start(output, env=gates.env) as run:
        gates.reached(run)
        run.send(signal.SIGTERM)
        assert run.wait() == 143
        assert "Traceback" not in run.stderr
    assert not output.exists()
    assert jobs[kind].call(output)["resumed"] == (stage != "scan")
    jobs[kind].check(output)


@pytest.mark.parametrize(
    ("number", "workers"),
    [
        (signal.SIGINT, 2),
        pytest.param(signal.SIGINT, 0, marks=pytest.mark.soak),
        pytest.param(signal.SIGTERM, 2, marks=pytest.mark.soak),
    ],
)
def test_a_signal_to_the_whole_group_ends_the_solve_quietly(number, workers, jobs, gates, output):
    gates.hold("solve", output)
    with jobs["label"].start(output, workers=workers, env=gates.env) as run:
        gates.reached(run)
        os.killpg(run.pid, number)
        assert run.wait() == 128 + number
        assert "Traceback" not in run.stderr
        assert run.stderr.endswith("interrupted: the same command resumes\n")
    assert jobs["label"].call(output)["resumed"]
    jobs["label"].check(output)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.soak)]
)
def test_a_signal_while_workers_start_ends_the_job_quietly(number, jobs, output):
    with jobs["cluster"].start(output) as run:
        until(run.workers, "a worker process")
        os.killpg(run.pid, number)
        assert run.wait() == 128 + number
        assert "Traceback" not in run.stderr
    assert not list(output.parent.glob("result*"))
