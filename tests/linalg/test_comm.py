import numpy as np
import pytest

from l1dist.errors import WorkerLostError
from l1dist.linalg.comm import Comm, Mailbox
from l1dist.linalg.threads import run_ranks
from tests.shards import on_shards


@pytest.mark.parametrize("shards", [1, 2, 4, 5, 7, 8, 13, 64])
def test_every_rank_gets_the_same_bits_from_a_reduction(shards):
    random = np.random.default_rng(0)
    values = random.random((shards, 50)) * 10.0 ** random.integers(8, size=(shards, 1))

    def program(comm):
        mine, rank = values[comm.rank], comm.rank
        return comm.allreduce(mine), comm.allreduce(rank, np.maximum), comm.allreduce(rank % 2 == 0)

    sums, largest, even = zip(*run_ranks(shards, program), strict=True)
    assert len({total.tobytes() for total in sums}) == 1
    np.testing.assert_allclose(sums[0], values.sum(axis=0), rtol=1e-14)
    assert set(largest) == {shards - 1}
    assert set(even) == {(shards + 1) // 2}


@pytest.mark.parametrize("shards", [63, 64])
def test_no_rank_is_the_hub_of_a_reduction(shards):
    def program(comm):
        comm.allreduce(1.0)
        return comm.from_root(lambda: 7.0), comm.traffic.bytes_sent // 8

    shared, messages = zip(*run_ranks(shards, program), strict=True)
    assert shared == (7.0,) * shards
    assert max(messages) <= 9


@pytest.mark.parametrize("shards", [8, 9, 17, 64, 70])
def test_arrays_reach_their_ranks_in_few_messages(shards):
    sends = np.random.default_rng(0).random((shards, shards)) < 0.9
    np.fill_diagonal(sends, False)

    def program(comm):
        me = comm.rank
        out = {to: np.full((to % 3, 2), 100 * me + to) for to in np.flatnonzero(sends[me]).tolist()}
        sources = np.flatnonzero(sends[:, me]).tolist()
        for source, array in zip(sources, comm.exchange(out, sources), strict=True):
            np.testing.assert_array_equal(array, np.full((me % 3, 2), 100 * source + me))
        messages = comm.traffic.messages
        assert comm.concatenate(np.array([me])).tolist() == list(range(shards))
        return messages

    assert max(run_ranks(shards, program)) == {8: 7, 9: 8, 17: 9, 64: 14, 70: 15}[shards]


@on_shards
def test_arrays_of_different_lengths_are_gathered_in_rank_order(shards):
    expected = np.repeat(np.arange(shards), np.arange(shards)).tolist()
    joined = run_ranks(shards, lambda comm: comm.concatenate(np.full(comm.rank, comm.rank)))
    assert all(part.tolist() == expected for part in joined)


def test_only_the_root_computes():
    assert run_ranks(3, lambda comm: comm.from_root(lambda: 10 + comm.rank)) == [10, 10, 10]


def test_a_buffer_may_be_reused_once_sent():
    def program(comm):
        buffer = np.ones(3)
        if comm.rank == 0:
            comm.exchange({1: buffer}, [])
            buffer[:] = 0
        comm.exchange({2: buffer} if comm.rank == 0 else {}, [0] if comm.rank == 2 else [])
        if comm.rank == 2:
            comm.exchange({1: buffer}, [])
        return comm.exchange({}, [2, 0])[1] if comm.rank == 1 else None

    assert run_ranks(3, program)[1].tolist() == [1, 1, 1]


def test_one_failing_rank_stops_those_that_wait_for_it():
    def program(comm):
        return 1 / (comm.rank - 1) + comm.allreduce(1)

    with pytest.raises(ZeroDivisionError):
        run_ranks(3, program)


def test_a_wait_has_a_deadline():
    with pytest.raises(WorkerLostError, match="shard 1 sent nothing"):
        Comm(0, 2, Mailbox(deadline=0.01)).allreduce(1)
