"""Two hundred kills at seeded random moments of jobs that replace an older result."""

import contextlib
import os
import random
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.embedding.loading import load_encoder
from l1dist.store.results import Result
from tests.doors import contents
from tests.processes import Cluster, command, until, work_folder
from tests.samples import blobs, few_labels, read, save

pytestmark = pytest.mark.soak

KILLS = 200
KINDS = (
    *("cluster", "label", "graph", "predict", "auto", "cluster-night", "label-night"),
    *("tags", "named", "described", "audited"),
)
# A stage takes longer on a cluster than undisturbed in this process: at least this many seconds.
SHORTEST_STAGE = 0.15


class Trial:
    """A job, its undisturbed result, and an older result of another seed for it to replace."""

    def __init__(self, folder, job, sources, **options):
        self.job, self.sources, self.options = job, sources, options
        self.undisturbed, self.older = folder / "undisturbed.zarr", folder / "older.zarr"
        self.seconds = self.call(self.undisturbed)["seconds"]
        self.call(self.older, seed=1, **({"ids": None} if job == "predict" else {}))
        self.key = Result.open(str(self.undisturbed)).record["key"]
        assert Result.open(str(self.older)).record["key"] != self.key

    def call(self, output, **options):
        function = l1dist.build_graph if self.job == "graph" else getattr(l1dist, self.job)
        return function(*self.sources, output, workers=0, **self.options | options)

    def start(self, output, **where):
        flags = {name.replace("_", "-"): v for name, v in (self.options | where).items()}
        named = [f"--{name}" if v is True else f"--{name}={v}" for name, v in flags.items()]
        return command(self.job, *self.sources, output, "--overwrite", *named)

    def is_new(self, output):
        """Whether OUTPUT is the undisturbed result. Otherwise it must be the older one."""
        result = Result.open(str(output))
        result.verify()
        new = result.record["key"] == self.key
        like = self.undisturbed if new else self.older
        if self.job == "graph":
            assert (l1dist.read_graph(output) != l1dist.read_graph(like)).nnz == 0
        else:
            assert (read(output) == read(like)).mean() >= (0.995 if new else 1)
        return new


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory):
    data, made = tmp_path_factory.mktemp("data"), {}
    X, y = blobs(3100, centres=4, features=6, spread=2.6)
    given = few_labels(y, 15)

    def night(name, rows):
        values = {"rows": X[rows], "ids": np.arange(len(X))[rows], "labels": given[rows]}
        return [save(data / f"{name}-{key}.zarr", value) for key, value in values.items()]

    # The second night drops 20 rows and adds 40.
    first, second = night("first", slice(3000)), night("second", slice(20, 3040))

    def table(name, /, **columns):
        pd.DataFrame(columns).to_parquet(data / f"{name}.parquet")
        return data / f"{name}.parquet"

    def labelling(kind):
        rows, some = np.flatnonzero(given[:3000] >= 0), np.flatnonzero(given[:3000] < 0)[::20]
        if kind == "tags":
            tags = [[f"k{k}", "even"][: 2 - k % 2] for k in y[rows]]
            return {"labels": table(kind, id=rows, label=tags), "multi_label": True}
        if kind == "named":
            names = table(kind, cluster=range(4), name=list("abca"))
            return {"from_clusters": trial("cluster").undisturbed, "names": names}
        if kind == "described":
            means = [X[y == k].mean(axis=0) for k in range(4)]
            return {"classes": table(kind, name=list("abcd"), embedding=means)}
        return {"labels": first[2], "audit": table(kind, id=some, label=y[some])}

    def pose(kind):
        if kind in ("tags", "named", "described", "audited"):
            return "label", [first[0]], {"ids": first[1], **labelling(kind)}
        job, _, later = kind.partition("-")
        rows, ids, labels = second if later or job == "predict" else first
        options = {"ids": ids} | ({"previous": trial(job).undisturbed} if later else {})
        if job == "predict":
            return job, [trial("label").undisturbed, rows], options
        own = {
            "cluster": {"clusters": 4},
            "auto": {"clusters": "auto"},
            "label": {"labels": labels},
        }
        return "cluster" if job == "auto" else job, [rows], options | own.get(job, {})

    def trial(kind):
        if kind not in made:
            job, sources, options = pose(kind)
            made[kind] = Trial(tmp_path_factory.mktemp(kind), job, sources, **options)
        return made[kind]

    return trial


def kill(run, workers, chance):
    """Kill one of the workers, or else the driver. Whether the job was still running."""
    if not run.running:
        return False
    with contextlib.suppress(ProcessLookupError):
        os.kill(chance.choice(workers or [run.pid]), signal.SIGKILL)
    status = run.wait()
    assert status in ((0,) if workers else (0, -signal.SIGKILL))
    return bool(workers or status)


def is_idle(client):
    """The scheduler forgets a dead driver's tasks at once, so the workers are asked too."""
    if any(client.processing().values()):
        return False
    running = client.run(
        lambda dask_worker: len(dask_worker.state.all_running_tasks), on_error="ignore"
    )
    return not any(running.values())


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_kill_at_any_moment_leaves_a_whole_result(seed, trial_of, cluster, output):
    chance, trial = random.Random(seed), trial_of(KINDS[seed % len(KINDS)])
    embedded = {"workers": 2, "dashboard": "127.0.0.1:0"}
    where = embedded if seed % 9 == 0 else {"scheduler": cluster.address}
    earlier = trial.options.get("previous")
    before = earlier and contents(earlier)
    stages = [stage for stage in trial.seconds if stage not in ("start", "total")]
    killed = False
    while not killed:  # a job that ends before its moment has proved nothing
        # Counted from a stage's start, so that the moments cover the job at any speed.
        stage = chance.choice(stages)
        delay = chance.uniform(0, max(SHORTEST_STAGE, min(trial.seconds[stage], 1)))
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(trial.older, output)
        cluster.client.wait_for_workers(2)
        with trial.start(output, **where) as run:
            until(lambda: f"{stage}: started" in run.stderr or not run.running, stage)  # noqa: B023
            time.sleep(delay)
            workers = (run if where is embedded else cluster.nannies).workers() if seed % 2 else []
            killed = kill(run, workers, chance)
            assert killed or run.wait() == 0
    assert trial.is_new(output) or not workers
    until(lambda: is_idle(cluster.client), "the dead job's tasks to end")
    trial.call(output, overwrite=True)
    assert trial.is_new(output)
    assert not work_folder(output).exists()
    assert before == (earlier and contents(earlier))


@pytest.mark.parametrize("seed", range(6))
def test_a_kill_of_embed_leaves_the_old_table_or_the_new(seed, tmp_path):
    chance, texts = random.Random(seed), [f"{n} and {n % 7}" for n in range(3000)]
    source, output = tmp_path / "texts.csv", tmp_path / "texts.parquet"
    pd.DataFrame({"t": texts[:50]}).to_csv(source, index=False)
    l1dist.embed(source, output, "t", workers=0)
    pd.DataFrame({"t": texts}).to_csv(source, index=False)
    where = "--workers", 2, "--dashboard", "127.0.0.1:0"
    with command("embed", source, output, "--text", "t", *where) as run:
        stage = ("reuse", "embed", "write")[seed // 2] if seed % 2 == 0 else "embed"
        until(lambda: f"{stage}: started" in run.stderr or not run.running, stage)
        time.sleep(chance.uniform(0, 10) * (stage == "embed"))
        kill(run, run.workers() if seed % 2 else [], chance)
    assert len(pd.read_parquet(output)) in ((3000,) if seed % 2 else (50, 3000))
    l1dist.embed(source, output, "t", workers=0)
    expected = load_encoder().encode(texts[::100]).vectors
    assert np.stack(pd.read_parquet(output)["embedding"])[::100] == pytest.approx(
        expected, abs=1e-5
    )
    assert not work_folder(output).exists()
