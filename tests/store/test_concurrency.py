import threading

import pytest

from l1dist.store import concurrency


def test_writes_overlap_and_have_all_arrived_when_their_block_ends():
    both = threading.Barrier(2, timeout=60)  # writes in turn would never pass it
    arrived = []
    with concurrency.writing_together():
        for path in "ab":
            concurrency.upload(path, 1, lambda: arrived.append(both.wait()))
    assert sorted(arrived) == [0, 1]


def test_a_write_that_fails_in_the_background_fails_its_block():
    def refused():
        raise PermissionError("refused")

    with pytest.raises(PermissionError), concurrency.writing_together():
        concurrency.upload("a", 1, refused)
