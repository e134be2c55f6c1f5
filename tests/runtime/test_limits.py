import psutil
import pytest

from l1dist.runtime import limits
from l1dist.runtime.base import InProcess
from l1dist.runtime.clusters import Site
from l1dist.settings import make_settings

SMALL = 900_000_000


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def pretend(membership, found):
        for name, text in (found | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(limits, "GROUPS", tmp_path)

    return pretend


@pytest.mark.parametrize(
    ("membership", "found"),
    [
        ("0::/a.slice/b.service", {"a.slice/b.service/memory.max": SMALL}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.high": SMALL, "c/memory.max": 1}),
        ("0::/", {"memory.max": SMALL}),
        ("5:cpu:/x\n4:memory:/job", {"memory/job/memory.limit_in_bytes": SMALL}),
    ],
)
def test_jobs_and_estimators_keep_within_their_own_cgroup(cgroups, membership, found):
    cgroups(membership, found)
    assert InProcess().workers()[0].memory == SMALL
    for workers in (0, 2, None):
        settings = make_settings({"job": "graph", "input": "a", "output": "b", "workers": workers})
        planned = sum(worker.memory for worker in Site(settings).planned_workers(10**6))
        assert 0.7 * SMALL < planned <= SMALL


def test_without_a_limit_the_machines_memory_counts(cgroups):
    cgroups("0::/a", {"a/memory.max": "max"})
    assert limits.memory_limit() == psutil.virtual_memory().total
