import shutil

import numpy as np
import pyarrow as pa
import pytest

import l1dist
from l1dist.neighbors.index import tuning
from l1dist.neighbors.index.known_rows import Encoder
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.rows import row_hashes
from l1dist.neighbors.space import Space
from l1dist.neighbors.terms import text_hashes
from tests.samples import blobs, embeddings, recall_of

pytestmark = pytest.mark.usefixtures("approximate")
ROWS = 4000
POOLS = {"wide": embeddings(3 * ROWS)[0], "narrow": blobs(3 * ROWS, 6, 12, spread=2)[0]}


def night(jobs, X, rows, previous=None, **options):
    options |= {"previous": previous, "ids": rows, "method": "multilevel"}
    jobs.cluster(X[rows], 6, **options)
    return jobs.summary["graph"]


@pytest.mark.parametrize(("kind", "seed"), [("wide", 0), ("wide", 1), ("narrow", 2)])
def test_nights_of_changes_keep_the_recall_of_a_fresh_build(jobs, kind, seed):
    X, random, rows = POOLS[kind], np.random.default_rng(seed), np.arange(ROWS)
    night(jobs, X, rows)
    for _ in range(3):
        gone, new = random.integers(0, 120, 2)
        unused = np.setdiff1d(np.arange(len(X)), rows)
        rows = random.permutation(
            [*random.permutation(rows)[gone:], *random.permutation(unused)[:new]]
        )
        previous = jobs.output
        graph = night(jobs, X, rows, previous)
        shutil.rmtree(previous)
        assert (graph["update"]["added"], graph["update"]["removed"]) == (new, gone)
        assert new <= graph["update"]["searched"] <= new + 15 * gone
        assert graph["nodes"] == len(rows)
        assert jobs.summary["changed"] < 0.01
    W = l1dist.read_graph(jobs.output)
    assert (W != W.T).nnz == 0
    assert recall_of(W, X[rows]) > recall_of(jobs.graph(X[rows]), X[rows]) - 0.01


@pytest.mark.parametrize("kind", POOLS)
def test_old_rows_find_the_same_nodes_with_or_without_the_table_of_their_hashes(
    jobs, kind, monkeypatch
):
    X, asked, nearest = POOLS[kind], [], Quantizer.nearest
    night(jobs, X, np.arange(ROWS))
    first, recall = jobs.output, jobs.summary["recall"]

    def counted(quantizer, point_set, count):
        asked.append(len(point_set) * (count == 1))
        return nearest(quantizer, point_set, count)

    monkeypatch.setattr(Quantizer, "nearest", counted)
    night(jobs, X, np.arange(5, ROWS + 20), first)
    W = l1dist.read_graph(jobs.output)
    assert sum(asked) == 20
    assert jobs.summary["recall"] == pytest.approx(recall, abs=0.003)
    monkeypatch.setattr("l1dist.neighbors.index.known_rows.MOST_TABULATED_NODES", 0)
    night(jobs, X, np.arange(5, ROWS + 20), first)
    assert sum(asked) == 20 + ROWS + 15
    assert (l1dist.read_graph(jobs.output) != W).nnz == 0


def test_the_same_bytes_in_another_type_or_with_another_text_have_another_hash():
    X = np.arange(-6, 6, dtype=np.int8).reshape(3, 4)
    encode = Encoder(Space.fit(X, np.zeros(4), np.ones(4), np.zeros((0, 0)), cosine=False))
    signed = encode(X, row_hashes(X))
    unsigned = encode(X.view(np.uint8), row_hashes(X))
    assert (signed.hashes != unsigned.hashes).all()
    texts = pa.array(["cat", "act", "", "cat"], pa.large_string())
    assert len(set(text_hashes(texts))) == 3


def test_copies_that_outlive_their_original_keep_its_node(jobs):
    X = POOLS["wide"].copy()
    X[ROWS : ROWS + 10] = X[:10]
    X[ROWS + 10 : ROWS + 20] = X[10:20] * np.float32(1 + 1e-6)  # other bytes for the same points
    night(jobs, X, np.arange(ROWS + 20))
    for rows in (np.arange(20, ROWS + 20), np.arange(20, ROWS + 21)):
        graph = night(jobs, X, rows, jobs.output)
        assert graph["nodes"] == len(rows)
        assert graph["update"]["removed"] == 0


def test_the_recall_is_measured_again_once_enough_rows_have_changed(jobs, monkeypatch):
    X, probed, probe = POOLS["narrow"], [], tuning.find_ground_truth
    monkeypatch.setattr(
        tuning, "find_ground_truth", lambda *found: probed.append(rows) or probe(*found)
    )
    for rows in (ROWS, ROWS + 120, ROWS + 240):
        jobs.cluster(X[:rows], 6, max_iter=0, previous=jobs.output)
    assert probed == [ROWS, ROWS + 240]


def test_a_new_topic_gets_its_own_neighbours(jobs):
    X, y = embeddings(ROWS + 600, topics=7)
    old = np.flatnonzero(y < 6)
    night(jobs, X, old)
    rows = np.append(old, np.flatnonzero(y == 6)[:300])
    assert night(jobs, X, rows, jobs.output)["update"]["added"] == 300
    W = l1dist.read_graph(jobs.output)[-300:, -300:]
    assert recall_of(W, X[rows[-300:]]) > 0.9


@pytest.mark.parametrize(
    ("first", "change", "reason"),
    [
        ({"lean": True}, lambda X: X[1:ROWS], "is lean"),
        ({"neighbors": 8}, lambda X: X[1:ROWS], "other features or search options"),
        ({}, lambda X: X[:ROWS] * 1.5, "have drifted"),
        ({}, lambda X: X[ROWS // 2 : ROWS + ROWS // 2], "50% of the rows are new"),
    ],
)
def test_an_index_that_no_longer_suits_is_built_afresh_with_the_reason(jobs, first, change, reason):
    X = POOLS["narrow"]
    jobs.cluster(X[:ROWS], 6, method="multilevel", max_iter=0, **first)
    jobs.cluster(change(X), 6, method="multilevel", max_iter=0, previous=jobs.output)
    assert reason in jobs.summary["graph"]["rebuilt"]
    assert (l1dist.read_graph(jobs.output) != jobs.graph(change(X))).nnz == 0


def test_a_damaged_index_is_built_afresh_and_left_as_it_is(jobs):
    X = POOLS["narrow"]
    night(jobs, X, np.arange(ROWS))
    chunk = jobs.output / "model/graph/lists/00001/nodes/c.0.0"
    chunk.write_bytes(b"short")
    assert "could not be read" in night(jobs, X, np.arange(ROWS + 9), jobs.output)["rebuilt"]
    assert chunk.read_bytes() == b"short"
