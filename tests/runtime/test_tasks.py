import numpy as np
import pytest

from l1dist.runtime import tasks
from l1dist.runtime.base import InProcess
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Mail, Outcome, run_tasks
from l1dist.store.packs import Section


def addresses(sender, receivers):
    return np.random.default_rng(sender).integers(0, receivers, sender % 4 * 20)


def send(sender, receivers):
    to = addresses(sender, receivers)
    return Outcome(
        Section(meta=sender), mail={"t": Mail(to, {"v": 100 * sender + np.arange(len(to))})}
    )


@pytest.mark.parametrize("receivers", [1, 4, 5, 16, 70])
def test_mail_arrives_in_order_through_any_number_of_relays(tmp_path, monkeypatch, receivers):
    monkeypatch.setattr(tasks, "FAN_OUT", 4)
    monkeypatch.setattr(tasks, "RELAY_BYTES", 600)
    work = [(sender, receivers) for sender in range(9)]
    for resumed in (False, True):
        run = Run(InProcess(), str(tmp_path))
        done = run_tasks(run, run.scratch, "send", send, work, receivers=receivers)
        assert run.resumed == resumed
        assert [report.meta for report in done.reports] == list(range(9))
        assert len(done.inboxes) == receivers
        for receiver, inbox in enumerate(done.inboxes):
            expected = [
                100 * s + np.flatnonzero(addresses(*w) == receiver) for s, w in enumerate(work)
            ]
            assert list(inbox.read().get("t", {}).get("v", [])) == np.concatenate(expected).tolist()
