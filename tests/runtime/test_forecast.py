import pytest

from l1dist.events import StageFinished, StageStarted, TasksDone, TimeLeft
from l1dist.runtime.forecast import SHARES, Forecast


def after(job, *timed):
    """The time left after these events, each at its time."""
    now = 0.0
    forecast = Forecast(job, lambda: now)
    for time, event in timed:
        now = time
        forecast.hear(event)
    return forecast.left()


def test_a_job_of_one_stage_is_timed_by_the_rate_of_its_tasks():
    begun = (0, StageStarted("embed")), (10, TasksDone("embed", 0, 8))
    assert after("embed", *begun) is None
    assert after("embed", *begun, (30, TasksDone("embed", 2, 8))) == 60


def test_later_stages_are_guessed_from_the_pace_so_far_and_skipped_ones_are_not():
    shares = SHARES["label"]
    scanned = (
        (0, StageStarted("scan")),
        (2 * shares["scan"], StageFinished("scan", 2 * shares["scan"])),
    )
    assert after("label", *scanned) == 2 * (sum(shares.values()) - shares["scan"])
    solving = (20, StageStarted("solve")), (30, StageFinished("checks", 1))
    assert after("label", *scanned, *solving) == 2 * (shares["solve"] + shares["write"]) - 10
    overdue = (1020, StageFinished("checks", 1))
    assert after("label", *scanned, *solving, overdue) > 200


@pytest.mark.parametrize(("seconds", "text"), [(1, "5 s"), (57, "1 min"), (9000, "2.5 h")])
def test_the_time_left_is_rounded(seconds, text):
    assert str(TimeLeft(seconds)) == f"about {text} left"
