"""Duplicates in an approximate index whose leaves and lists were shaped by words."""

import numpy as np

import l1dist
from l1dist.neighbors.index.lookup import Lookup
from tests.neighbors.worded import worded

PAIRS = 300


def test_a_narrow_search_finds_copies_whose_texts_are_unrelated(jobs, approximate, monkeypatch):
    X, texts, _ = worded(3000)
    X[-PAIRS:] = X[:PAIRS]
    jobs.graph(X, text=texts, words=1, metric="cosine")

    probes = []
    probe_leaves = Lookup._probe_leaves

    def counted(lookup, found, nprobe):
        probes.append(np.full(len(found.ids), nprobe))
        probe_leaves(lookup, found, nprobe)

    monkeypatch.setattr(Lookup, "_probe_leaves", counted)
    table = l1dist.load(jobs.output).table("duplicates", similarity=0.99)
    assert table["id"][~table["keep"]].tolist() == list(range(len(X) - PAIRS, len(X)))
    probes = np.concatenate(probes)
    assert probes.sum() < 0.7 * len(X) * probes.max()
