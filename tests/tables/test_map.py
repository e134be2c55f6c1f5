"""`--table map`: which rows it has, and where they lie."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree

import l1dist
from l1dist.tables.kinds.map import selection
from l1dist.tables.kinds.map.coarse_graph import coarsen
from tests.samples import blobs

FIXTURES = Path(__file__).parents[1] / "fixtures"


def kept_together(drawn, truth):
    """The share of rows whose nearest row on the map is of their kind."""
    points = drawn[["x", "y"]].to_numpy()
    return (truth[KDTree(points).query(points, 2)[1][:, 1]] == truth).mean()


def test_a_sample_of_a_lean_result_follows_the_graph_and_keeps_a_small_class(jobs, monkeypatch):
    # Two rings, one through the other: they cross in every projection.
    turn, ring = np.linspace(0, 4 * np.pi, 2000, endpoint=False), np.arange(2000) // 1000
    X = np.column_stack([np.cos(turn) + ring, np.sin(turn) * ring, np.sin(turn) * (1 - ring)])
    X = np.vstack([X + 3, 9 + blobs(14, centres=1, features=3)[0] / 100])
    jobs.label(X, np.where(np.arange(len(X)) % 100 < 2, np.arange(len(X)) // 1000, -1), lean=True)
    for name, value in {"MOST_ROWS": 400, "MOST_LISTED": 5}.items():
        monkeypatch.setattr(selection, name, value)
    drawn = l1dist.load(jobs.output).table("map")
    assert list(drawn)[:4] == ["id", "x", "y", "label"]
    assert len(drawn) == 400
    assert (drawn["id"] >= 2000).sum() == 14
    assert kept_together(drawn, drawn["id"].to_numpy() // 1000) > 0.99


@pytest.mark.parametrize("store", ["format-1/label", "format-2/next-night"])
def test_results_of_earlier_formats_have_a_map(store):
    drawn = l1dist.load(FIXTURES / f"{store}.zarr").table("map")
    assert len(drawn) == 1600
    assert kept_together(drawn, drawn["label"].to_numpy()) > 0.99


def test_a_graph_whose_last_cell_is_empty_has_a_map():
    ring = sparse.csr_array(np.roll(np.eye(6), 1, axis=1) + np.roll(np.eye(6), -1, axis=1))
    cells = [
        {"indptr": part.indptr, "columns": part.indices, "weights": part.data}
        for part in (ring, ring[:0])
    ]
    graph = SimpleNamespace(
        nodes=6,
        cells=2,
        starts=np.array([0, 6, 6]),
        node_of=np.arange(6),
        meta={"entries": [12, 0]},
        edges=cells.__getitem__,
    )
    coarse = coarsen(graph, np.array([0, 3]))
    assert coarse.vertex_of.tolist() == [0, 1]
    assert coarse.W[0, 1] > 0


@pytest.mark.parametrize(("lean", "most_rows"), [(False, 25_000), (False, 700), (True, 25_000)])
def test_rows_stay_in_place_when_a_group_comes_and_one_goes(jobs, monkeypatch, lean, most_rows):
    monkeypatch.setattr(selection, "MOST_ROWS", most_rows)
    monkeypatch.setattr(selection, "MOST_LISTED", 5)
    X, y = blobs(1500, centres=25, features=32)
    shuffled = np.random.default_rng(0).permutation(len(X))
    maps = []
    for rows in (np.flatnonzero(y != 0), shuffled[y[shuffled] != 1]):
        jobs.cluster(X[rows], 24, ids=rows, lean=lean)
        maps.append(l1dist.load(jobs.output).table("map").set_index("id")[["x", "y"]])
    moves = (maps[1] - maps[0]).dropna()
    assert len(moves) > 0.8 * len(maps[0])
    width = np.ptp(maps[0].to_numpy(), axis=0).max()
    assert np.quantile(np.hypot(moves["x"], moves["y"]), 0.9) < 0.12 * width
    assert kept_together(maps[1], y[maps[1].index]) > 0.98
