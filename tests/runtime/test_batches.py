import pytest

from l1dist.runtime.base import InProcess
from l1dist.runtime.batches import batches
from l1dist.runtime.run import Run


@pytest.mark.parametrize("calls", [0, 1, 35, 300])
def test_calls_that_share_tasks_return_their_results_in_order(calls, tmp_path):
    run = Run(InProcess(2), str(tmp_path), embedded_threads=2)
    arguments = [(number, 2) for number in range(calls)]
    assert run.map_short("scan", pow, arguments) == [number**2 for number in range(calls)]


def test_batches_shrink_until_every_thread_has_a_single_call():
    lengths = [part.stop - part.start for part in batches(100, threads=4)]
    assert len(lengths) < 35
    assert lengths == sorted(lengths, reverse=True)
    assert lengths[-4:] == [1, 1, 1, 1]
