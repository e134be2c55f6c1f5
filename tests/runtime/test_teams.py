"""Which workers are left out of a solve, given what they answer."""

import pytest

from l1dist.errors import InputError
from l1dist.runtime import teams
from l1dist.runtime.base import Worker

WORKERS = [Worker(name, 1, 100) for name in "abcd"]


class SpeedTests:
    """Gives the workers' speeds in each test in turn, and repeats the last."""

    def __init__(self, *tests):
        self.tests = tests
        self.asked = 0

    def ask(self, names, probe, seconds):
        speeds = self.tests[min(self.asked, len(self.tests) - 1)]
        self.asked += 1
        return dict(zip(names, speeds, strict=True))


def team_of(tests, check=lambda workers: None):
    team = teams.TeamChoice(tests, patience=1).choose(WORKERS, check)
    return "".join(worker.name for worker in team.workers), team.warnings


@pytest.mark.parametrize(
    ("speeds", "kept"),
    [([10, 1, 9, 11], "acd"), ([1, 1, 10, 1], "c"), ([10, None, 1, 10], "abd")],
)
def test_workers_at_a_tenth_of_the_speed_are_named_and_left_out(speeds, kept):
    names, warnings = team_of(SpeedTests(speeds))
    assert names == kept
    assert [warning.split()[1] for warning in warnings] == sorted(set("abcd") - set(kept))


@pytest.mark.parametrize("speeds", [[10, 4, 7, 12], [35, 10, 10, 10], [None] * 4])
def test_uneven_workers_all_stay_after_one_test(speeds):
    tests = SpeedTests(speeds)
    assert team_of(tests) == ("abcd", ())
    assert tests.asked == 1


def test_a_stall_that_passes_or_moves_is_no_alarm():
    assert team_of(SpeedTests([1, 9, 9, 9], [1, 9, 9, 9], [9, 9, 9, 9])) == ("abcd", ())
    assert team_of(SpeedTests([1, 9, 9, 9], [9, 1, 9, 9])) == ("abcd", ())


def test_a_slow_worker_whose_memory_is_needed_is_named_and_stays():
    def needs_four(workers):
        if len(workers) < 4:
            raise InputError("the job does not fit")

    names, (warning,) = team_of(SpeedTests([10, 1, 10, 10]), needs_four)
    assert names == "abcd"
    assert "worker b " in warning
    assert "needs its memory" in warning


@pytest.mark.parametrize(
    ("broken", "left_out"),
    [
        (["ab", "ba"], {"b": "a"}),
        (["ba", "ca", "da"], {"a": "b"}),
        (["ac", "ad", "bc", "bd"], {"d": "a", "c": "a"}),
        (["az"], {}),
    ],
)
def test_few_workers_are_left_out_so_that_the_rest_reach_each_other(broken, left_out):
    assert teams.cut_off(WORKERS, [tuple(link) for link in broken]) == left_out
