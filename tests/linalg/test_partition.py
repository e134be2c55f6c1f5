import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from l1dist.linalg.halo import Halo
from l1dist.linalg.partition import group_by, locate, offsets, split_cells
from l1dist.linalg.threads import run_ranks


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=40), st.integers(1, 9))
def test_shards_cover_the_cells_in_order_and_are_even_to_within_a_cell(sizes, shards):
    cuts = split_cells(sizes, shards)
    assert (len(cuts), cuts[0], cuts[-1]) == (shards + 1, 0, len(sizes))
    assert (np.diff(cuts) >= 0).all()
    assert np.diff(offsets(sizes)[cuts]).max() <= sum(sizes) / shards + max(sizes)


def test_offsets_pass_two_to_the_31():
    sizes = np.full(6, 2**30, np.int32)
    assert offsets(sizes)[-1] == 6 * 2**30
    assert split_cells(sizes, 2).tolist() == [0, 3, 6]


@given(st.lists(st.integers(0, 5), max_size=30))
def test_groups_hold_their_keys_positions(keys):
    groups = group_by(np.array(keys, np.int64), 7)
    assert [g.tolist() for g in groups] == [
        [i for i, k in enumerate(keys) if k == key] for key in range(7)
    ]


@given(st.sets(st.integers(0, 20)), st.lists(st.integers(0, 20)))
def test_locate_finds_exactly_the_values_present(present, values):
    ordered = np.array(sorted(present), np.int64)
    found, places = locate(ordered, np.array(values, np.int64))
    assert found.tolist() == [value in present for value in values]
    assert ordered[places].tolist() == [value for value in values if value in present]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=7), st.integers(0, 1000))
def test_a_halo_brings_exactly_the_rows_asked_for(sizes, seed):
    bounds, random = offsets(sizes), np.random.default_rng(seed)
    whole = random.random((bounds[-1], 3))
    owner = np.repeat(np.arange(len(sizes)), sizes)
    asked = [
        np.flatnonzero((owner != r) & (random.random(len(owner)) < 0.4)) for r in range(len(sizes))
    ]

    def program(comm):
        halo = Halo.plan(comm, bounds, asked[comm.rank])
        before = comm.traffic.bytes_sent
        return halo.fetch(whole[owner == comm.rank]), comm.traffic.bytes_sent - before

    fetched, sent = zip(*run_ranks(len(sizes), program), strict=True)
    assert all(
        np.array_equal(rows, whole[nodes]) for rows, nodes in zip(fetched, asked, strict=True)
    )
    assert sum(sent) == sum(rows.nbytes for rows in fetched)
