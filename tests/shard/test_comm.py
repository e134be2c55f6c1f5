import numpy as np
import pytest

from l1dist.errors import WorkerLostError
from l1dist.shard.comm import Comm, Mailbox
from l1dist.shard.threads import run_ranks
from tests.shards import on_shards


@on_shards
def test_every_rank_gets_the_same_bits_from_a_reduction(shards):
    values = (
        np.random.default_rng(0).standard_normal((shards, 50)) * 10.0 ** np.arange(shards)[:, None]
    )
    sums = run_ranks(shards, lambda comm: comm.allreduce(values[comm.rank]))
    assert all((total == sum(values)).all() for total in sums)
    largest = run_ranks(shards, lambda comm: comm.allreduce(comm.rank, np.maximum))
    assert largest == [shards - 1] * shards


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
