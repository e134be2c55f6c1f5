"""Clustering jobs that stop: on a check of the answer, or for the memory of the scores."""

import json

import numpy as np
import pytest

from l1dist import L1DistError, L1SpectralClustering
from l1dist.models.clustering import methods, refinement
from l1dist.models.problem import Problem
from l1dist.runtime.base import Worker
from l1dist.solve import footprint
from tests.models.clustering.solving import few_trials, topics  # noqa: F401
from tests.samples import blobs, save


@pytest.mark.parametrize("method", ["multilevel", "paper"])
def test_surplus_components_stop_a_method_that_cannot_see_the_features(jobs, method):
    X, _ = blobs(300, spread=0.5)
    with pytest.raises(L1DistError, match=r"3 separate components.*--allow components"):
        jobs.cluster(X, 2, method=method)
    jobs.cluster(X, 2, method=method, allow=["components"])
    assert "3 separate components" in jobs.warnings


def test_an_estimator_only_warns_of_surplus_components():
    X, _ = blobs(300, spread=0.5)
    with pytest.warns(UserWarning, match="3 separate components"):
        L1SpectralClustering(2, method="multilevel").fit(X)


def test_a_collapse_of_the_published_method_stops_the_job(jobs):
    X = np.vstack([blobs(600, 2, spread=3)[0], blobs(12, 1)[0] / 10 + 100])
    with pytest.raises(L1DistError, match=r"collapsed.*--allow collapse"):
        jobs.cluster(X, 2, method="paper")


def test_plan_counts_the_scores_of_an_open_number_of_clusters(jobs, command):
    save(jobs.folder / "x.zarr", blobs(300)[0])
    jobs.graph(jobs.folder / "x.zarr", output=jobs.folder / "graph.zarr")
    job = jobs.folder / "job.toml"
    job.write_text('job="cluster"\ninput="graph.zarr"\noutput="out.zarr"\nclusters="auto"')

    def projected(*options):
        plan = json.loads(command("plan", job, "--json", *options).out)
        return sum(worker["projected"] for worker in plan["workers"])

    assert projected("--set", "scores=true") - projected() >= 300 * 4 * methods.ASSUMED_CLUSTERS


def test_the_most_clusters_are_those_whose_scores_fit():
    def size(clusters):
        problem = Problem("cluster", "auto", clusters, refinement.STOPPING, keep=("scores",))
        return footprint.Solve([100_000], [1_500_000], problem)

    unlimited = [Worker("a", 1, 0)]
    need = footprint.IDLE + size(500).memory(unlimited)["a"]
    assert size(0).most_clusters([Worker("a", 1, need)]) == 500
    assert size(0).most_clusters([Worker("a", 1, need - 1)]) == 499
    assert size(0).most_clusters(unlimited) == 100_000


def test_scores_that_do_not_fit_are_refused_once_the_number_is_known(jobs, monkeypatch):
    """Here a cluster's scores take one byte, and the worker has four to spare."""

    def memory(size, workers):
        return {worker.name: size.problem.columns for worker in workers}

    X, _ = topics(600, 12, noise=0.5)
    jobs.graph(X)
    graph = jobs.output
    monkeypatch.setattr(footprint.Solve, "memory", memory)
    limit = footprint.IDLE + 4
    with pytest.raises(L1DistError, match=r"has 12 clusters.*of only 4;.*--scores"):
        jobs.cluster(graph, "auto", scores=True, memory_limit=limit)
    assert jobs.cluster(graph, "auto", memory_limit=limit).max() == 11
