"""The time left in a step, from made-up times at which its tasks finish."""

import numpy as np
import pytest

from l1dist.runtime.forecast import Pace, rounded


def left_at(now, finishes):
    """Return the forecast at `now` for tasks that began at 0 and finish at these times."""
    pace = Pace(began=0)
    for done, finish in enumerate(sorted(finishes), start=1):
        if finish <= now:
            pace.record(done / len(finishes), finish)
    return pace.seconds_left(now)


def scheduled(lengths, workers):
    """Return when each task finishes if the first free worker takes the next one."""
    free_at = np.zeros(workers)
    finishes = []
    for length in lengths:
        worker = free_at.argmin()
        free_at[worker] += length
        finishes.append(free_at[worker])
    return finishes


def test_steady_tasks_are_timed_once_a_few_have_finished_and_the_time_counts_down():
    finishes = range(10, 201, 10)
    assert left_at(5, finishes) is None
    assert left_at(25, finishes) is None
    assert left_at(30, finishes) == pytest.approx(170)
    assert left_at(34, finishes) == pytest.approx(166)


def test_a_slow_start_delays_the_time_but_does_not_hide_it_for_good():
    finishes = range(20, 101)
    assert left_at(50, finishes) is None
    assert left_at(90, finishes) == pytest.approx(10)


def test_the_time_is_withdrawn_while_the_pace_changes():
    finishes = [*range(1, 21), *np.linspace(20.2, 100, 400)]
    assert left_at(30, finishes) is None
    assert left_at(70, finishes) == pytest.approx(30)


def test_a_short_step_gets_no_time():
    finishes = np.linspace(0.01, 5, 500)
    assert all(left_at(now, finishes) is None for now in finishes)


def test_the_time_is_withdrawn_while_no_task_finishes():
    finishes = [*range(1, 21), *range(500, 600)]
    assert left_at(21, finishes) == pytest.approx(99)
    assert left_at(30, finishes) is None


@pytest.mark.parametrize("workers", [1, 2, 8, 64])
@pytest.mark.parametrize("tasks_each", [1, 2, 4, 6, 20])
@pytest.mark.parametrize("kind", ["equal", "largest first", "compiling"])
def test_any_time_is_within_a_factor_of_3(workers, tasks_each, kind):
    lengths = np.random.default_rng(0).uniform(9.9, 10.1, workers * tasks_each)
    if kind == "largest first":
        lengths *= np.linspace(1.3, 0.7, len(lengths))
    if kind == "compiling":
        lengths[:workers] += 30
    finishes = scheduled(lengths, workers)
    end = max(finishes)
    looks = np.linspace(0, end, 50, endpoint=False)
    shown = {now: left_at(now, finishes) for now in looks}
    ratios = [left / (end - now) for now, left in shown.items() if left is not None]
    assert all(1 / 3 < ratio < 3 for ratio in ratios)
    if tasks_each == 20:
        assert ratios


@pytest.mark.parametrize(
    ("seconds", "text"), [(3.4, "3 s"), (57, "55 s"), (130, "2 min"), (9000, "2.5 h")]
)
def test_a_time_is_rounded(seconds, text):
    assert rounded(seconds) == text
