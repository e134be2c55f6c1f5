"""What is said of a job, given its events and a clock that the test sets."""

import ast
import re
from pathlib import Path

import pytest

import l1dist
from l1dist.events import (
    BudgetSpent,
    JobEnded,
    RoundStarted,
    StageFinished,
    StageStarted,
    TasksDone,
)
from l1dist.runtime import plain_names
from l1dist.runtime.base import InProcess
from l1dist.runtime.progress import Progress
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Outcome, run_tasks


class Watched:
    """A `Progress` whose clock stands at the time of the last event."""

    def __init__(self):
        self.now = 0
        self.progress = Progress(lambda: self.now)

    def hear(self, now, event):
        self.now = now
        self.progress.hear(event)


@pytest.fixture
def searching():
    """A job that has done 10 of a step's 50 tasks, in 10 seconds."""
    job = Watched()
    job.hear(0, StageStarted("search"))
    for done in range(11):
        job.hear(2 + done, TasksDone("probe", done, 50))
    return job


def test_the_line_says_what_the_time_is_the_time_of(searching):
    assert searching.progress.line() == (
        "search: 12 s so far; searching nearby groups, 10 of 50 done; about 40 s left in this step"
    )


@pytest.mark.parametrize(
    "event",
    [
        TasksDone("merge", 0, 50),
        TasksDone("probe", 0, 50),
        RoundStarted("folds"),
        StageFinished("search", 13),
        JobEnded("failed"),
    ],
)
def test_a_steps_pace_says_nothing_of_what_follows(searching, event):
    searching.hear(13, event)
    assert searching.progress.time_left() == ""


def test_tasks_that_run_largest_first_are_timed_by_their_sizes(tmp_path):
    job = Watched()
    shown = {}

    def hear(event):
        job.progress.hear(event)
        shown[job.now] = job.progress.time_left()

    def work(seconds):
        job.now += seconds
        return Outcome()

    sizes = [1] * 50 + [10] * 10
    run = Run(InProcess(listener=hear), str(tmp_path))
    run_tasks(run, run.scratch, "probe", work, [(size,) for size in sizes], sizes=sizes)
    assert job.now == 150
    assert shown[100] == "about 50 s left in this step"  # with only 10 of the 60 tasks done


def test_a_stage_goes_on_after_another_has_run_inside_it():
    job = Watched()
    job.hear(0, StageStarted("write"))
    job.hear(1, StageStarted("checks"))
    job.hear(3, StageFinished("checks", 2))
    job.hear(4, TasksDone("store-graph", 0, 1))
    assert job.progress.stage == "write"
    assert job.progress.line() == "write: 4 s so far; saving the graph"


def test_the_spending_is_given_between_rounds_of_questions():
    job = Watched()
    job.hear(0, BudgetSpent(1200, 5000))
    job.hear(0, StageStarted("solve"))
    job.hear(1, RoundStarted("irls-3"))
    assert job.progress.line() == (
        "solve: 1 s so far; refining the labels; asked about 1,200 rows of a budget of 5,000"
    )


def names_given_to(functions):
    """Return each first string that the package's source passes to one of these functions."""
    names = set()
    for path in Path(l1dist.__file__).parent.rglob("*.py"):
        source = path.read_text("utf-8")
        if not re.search(rf"({functions})\(", source):
            continue
        for call in ast.walk(ast.parse(source)):
            if isinstance(call, ast.Call) and re.search(rf"({functions})$", ast.unparse(call.func)):
                values = [word.value for word in call.args if isinstance(word, ast.Constant)]
                names.update([value for value in values if isinstance(value, str)][:1])
    return names


def test_every_stage_and_step_in_the_source_has_plain_words():
    stages = names_given_to(r"run\.stage|self\._stage")
    assert stages == plain_names.STAGES.keys()
    tasks = names_given_to(
        r"\.map|map_(short|cells)|run_tasks|run_by_cell|run_in_waves|request_each"
    )
    steps = tasks | names_given_to("Pause|RoundReport|TasksDone")
    assert {"probe", "folds", "questions"} <= steps <= plain_names.STEPS.keys()
