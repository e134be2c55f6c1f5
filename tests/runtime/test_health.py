import os
import signal
from functools import partial

import dask
import psutil
import pytest

from l1dist.errors import WorkerLostError
from l1dist.runtime.clusters import Site
from l1dist.runtime.driver import OnDask
from l1dist.runtime.embedded import kill_worker
from l1dist.settings import make_settings


def test_a_worker_that_freezes_in_a_solve_is_killed_and_replaced(caplog):
    def freeze(comm):
        os.kill(os.getpid(), signal.SIGSTOP)
        yield

    values = {"job": "graph", "input": "a", "output": "b", "workers": 1, "dashboard": "127.0.0.1:0"}
    with Site(make_settings(values)).client(1) as client:
        caplog.set_level("WARNING")  # the cluster has silenced the handler
        kill = partial(kill_worker, client.cluster)
        patient = OnDask(client, "job", kill=kill)
        with dask.config.set({"l1dist.timeout": "3s"}):
            impatient = OnDask(client, "job", kill=kill)
        # A worker is also silent while it imports l1dist, so that comes first.
        ((address, frozen_pid),) = patient.everywhere(os.getpid).items()

        with pytest.raises(WorkerLostError, match="is gone"):
            impatient.lockstep(freeze, [address], print)

        assert "has been silent" in caplog.text
        (new_pid,) = patient.everywhere(os.getpid).values()
        assert new_pid != frozen_pid
        assert not psutil.pid_exists(frozen_pid)
