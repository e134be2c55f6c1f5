import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from l1dist.errors import InputError, TemporaryError
from l1dist.store import claims, files
from tests.processes import Process, until

HOLDER = """
import sys, time
from l1dist.store.claims import Claim
Claim(sys.argv[1], "out")
print("claimed", flush=True)
time.sleep(600)
"""


def claim(folder):
    return claims.Claim(str(folder), "out")


def foreign(folder, age=0):
    record = {"machine": ["far"], "pid": 1, "born": 0, "stage": "solve", "beat": time.time() - age}
    files.write(str(folder / "claim-far.json"), [json.dumps(record).encode()])


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT", 0.1)
    monkeypatch.setattr(claims, "LEASE", 0.5)


@pytest.fixture
def endless_lease(monkeypatch):
    """A test that waits for the lease to run out hangs."""
    monkeypatch.setattr(claims, "LEASE", 1e6)


def test_a_live_process_is_named_and_a_killed_one_blocks_nobody(tmp_path, endless_lease):
    with Process("-c", HOLDER, tmp_path) as holder:
        until(lambda: holder.stdout)
        with pytest.raises(InputError, match=f"another run is writing out .process {holder.pid}"):
            claim(tmp_path)
        assert claims.holder(str(tmp_path)).pid == holder.pid
        holder.send(signal.SIGKILL)
        until(lambda: not holder.group())  # dead, though not yet reaped
        assert claims.holder(str(tmp_path)) is None
        claim(tmp_path).release()
    assert not list(tmp_path.glob("claim-*"))


def test_exactly_one_of_the_runs_that_start_together_wins(tmp_path):
    together = threading.Barrier(4)

    def attempt(_):
        together.wait()
        try:
            return claim(tmp_path)
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(attempt, range(4))))
    for winner in winners:
        winner.release()
    assert len(winners) == 1


def test_a_claim_that_could_not_be_removed_does_not_block_its_own_process(tmp_path, monkeypatch):
    def unreachable(path):
        raise OSError("the store is down")

    first = claim(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(files, "remove", unreachable)
        with pytest.raises(OSError, match="down"):
            first.release()
    claim(tmp_path).release()
    assert not os.listdir(tmp_path)


def test_a_reused_process_id_is_not_the_claims_owner(tmp_path, endless_lease):
    mine = claim(tmp_path)
    (path,) = tmp_path.iterdir()
    record = json.loads(path.read_text()) | {"pid": os.getppid(), "born": 1}
    mine.release()
    path.write_text(json.dumps(record))
    claim(tmp_path).release()


@pytest.mark.parametrize("age", [0, 300, -300])
def test_a_beating_claim_from_another_machine_holds_whatever_its_clock(
    tmp_path, age, endless_lease
):
    stop = threading.Event()

    def beat():
        while not stop.wait(0.05):
            foreign(tmp_path, age)

    foreign(tmp_path, age)
    heart = threading.Thread(target=beat)
    heart.start()
    try:
        with pytest.raises(InputError, match="on far"):
            claim(tmp_path)
    finally:
        stop.set()
        heart.join()


def test_a_silent_claim_from_another_machine_is_taken_over(tmp_path, short_lease):
    foreign(tmp_path)
    claim(tmp_path).release()
    assert not os.listdir(tmp_path)


def test_a_long_dead_claim_from_another_machine_is_not_waited_for(tmp_path, endless_lease):
    foreign(tmp_path, age=3600)
    claim(tmp_path).release()


@pytest.mark.parametrize("text", ["", "[]", '{"beat": 1}'])
def test_an_unreadable_claim_blocks_nobody(tmp_path, text):
    (tmp_path / "claim-x.json").write_text(text)
    assert claims.holder(str(tmp_path)) is None
    claim(tmp_path).release()


def test_a_run_that_was_taken_over_finds_out(tmp_path):
    mine = claim(tmp_path)
    mine.confirm()
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(TemporaryError, match="took over"):
        mine.confirm()
    mine.release()
