"""Thirty kills at seeded random moments of jobs that replace an older result."""

import os
import random
import shutil
import signal
import time

import numpy as np
import pytest

from l1dist.store.results import Result
from tests.processes import Cluster, until
from tests.samples import read

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def older(jobs, tmp_path_factory):
    """For each job, a result on another graph."""
    folder = tmp_path_factory.mktemp("older")
    for kind, job in jobs.items():
        job.call(folder / kind, neighbors=3)
    return folder


@pytest.mark.parametrize("seed", range(30))
def test_a_kill_at_any_moment_leaves_a_whole_result(seed, jobs, cluster, older, output):
    chance = random.Random(seed)
    job = jobs[chance.choice(sorted(jobs))]
    victim = ("driver", "worker", "driver")[seed % 3]
    # Counted from a stage's start, so that the moments cover the job on a machine of any speed.
    stage = chance.choice(["scan", "cells", "search", "weights", "solve", "solve", "write"])
    delay = chance.uniform(0, 0.8 if stage == "solve" else 0.15)
    shutil.copytree(older / job.kind, output)
    cluster.client.wait_for_workers(2)
    where = {} if seed % 10 == 0 else {"scheduler": cluster.address}

    def whole():
        result = Result.open(str(output))
        result.verify()
        if result.record["settings"]["neighbors"] == 3:
            np.testing.assert_array_equal(read(output), read(older / job.kind))
        else:
            assert (read(output) == job.labels).mean() >= 0.995

    with job.start(output, "--overwrite", **where) as run:
        until(lambda: f"{stage}: started" in run.stderr or not run.running, "the stage")
        time.sleep(delay)
        if victim == "driver":
            run.send(signal.SIGKILL)
        elif workers := (cluster.nannies if where else run).workers():
            os.kill(chance.choice(workers), signal.SIGKILL)
        assert run.wait() in ((0, -signal.SIGKILL) if victim == "driver" else (0,))
    whole()
    until(lambda: not any(cluster.client.processing().values()), "the dead job's tasks to end")
    job.call(output, overwrite=True)
    whole()
    assert Result.open(str(output)).record["settings"]["neighbors"] == 10
    job.check(output)
