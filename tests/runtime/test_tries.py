import pytest

from l1dist.errors import TemporaryError, WorkerLostError
from l1dist.runtime.base import InProcess
from l1dist.solve import driver, ranks
from tests.samples import blobs

X, _ = blobs(300, centres=3, features=4, spread=2.6)
STEPS = {"method": "paper", "max_iter": 2 * driver.ATTEMPTS, "tol": 1e-12}


def lose_a_worker(monkeypatch, when):
    losses, lockstep = [], InProcess.lockstep

    def unreliable(runtime, program, places, heard):
        def hear(report):
            heard(report)
            if when(report):
                losses.append(report)
                raise WorkerLostError("a worker is gone")

        return lockstep(runtime, program, places, hear)

    monkeypatch.setattr(InProcess, "lockstep", unreliable)
    return losses


def test_a_solve_that_gains_a_step_between_losses_finishes(jobs, monkeypatch):
    undisturbed = jobs.cluster(X, **STEPS)
    monkeypatch.setattr(ranks, "WORK_PER_CHECKPOINT", 0)
    losses = lose_a_worker(monkeypatch, lambda report: report.step)
    assert (jobs.cluster(X, **STEPS) == undisturbed).all()
    assert len(losses) > driver.ATTEMPTS


def test_a_solve_that_gains_nothing_stops(jobs, monkeypatch):
    monkeypatch.setattr("l1dist.runtime.base.InProcess.lockstep", _lost)
    with pytest.raises(TemporaryError, match="4 times in a row"):
        jobs.cluster(X, **STEPS)


def _lost(*arguments):
    raise WorkerLostError("a worker is gone")
