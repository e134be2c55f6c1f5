"""The live page in a browser."""

import re
import signal

import pytest
from distributed import Client, LocalCluster

from l1dist.events import BudgetSpent, IrlsStep, StageFinished, StageStarted, TasksDone
from l1dist.runtime import plain_names
from l1dist.runtime.driver import OnDask
from l1dist.runtime.forecast import Pace
from tests.processes import Process, until

# Each job waits in its task until a file with its name appears.
JOBS = """
import contextlib, logging, os, time
from l1dist.errors import InputError
from l1dist.events import JobEnded, StageStarted, ignore
from l1dist.runtime.clusters import Site
from l1dist.settings import make_settings

def wait(name):
    while not os.path.exists(name):
        time.sleep(0.05)
    if name == "failed":
        raise InputError("<b>rows.npy</b> of https://me:secret@host is bad")

logging.basicConfig()
logging.getLogger("l1dist").setLevel("INFO")
settings = {"job": "graph", "input": "a", "output": "b", "workers": 1, "dashboard": "127.0.0.1:0"}
for name in ("done", "failed", "killed"):
    site = Site(make_settings(settings))
    with contextlib.suppress(InputError), site.open(1, f"<i>{name}.zarr", ignore) as runtime:
        runtime.emit(StageStarted("scan"))
        runtime.map("scan", wait, [(name,)])
        runtime.emit(JobEnded("done", "12 rows"))
"""


def test_the_page_shows_each_way_that_a_job_can_end(page, tmp_path):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_default_timeout(120_000)
    with Process("-c", JOBS, cwd=tmp_path, env={"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}) as run:

        def printed(index):
            return until(lambda: re.findall(r"live page: (\S+)", run.stderr)[index:])[0]

        page.goto(printed(0))
        page.locator(".stage", has_text="Read the rows").wait_for()
        (tmp_path / "done").touch()
        second = printed(1)  # so the first cluster is gone
        page.locator(".stage", has_text="done").wait_for()
        assert "The result is at <i>done.zarr\n\n12 rows" in page.inner_text("body")
        assert "answer" not in page.inner_text("body")

        page.goto(second)
        page.locator(".stage", has_text="Read the rows").wait_for()
        (tmp_path / "failed").touch()
        third = printed(2)
        page.locator(".stage", has_text="failed").wait_for()
        assert page.inner_text(".message") == "<b>rows.npy</b> of https://***@host is bad"

        page.goto(third)
        page.locator(".stage", has_text="Read the rows").wait_for()
        run.send(signal.SIGKILL)
        page.locator(".outcome", has_text="was killed").wait_for()
        assert "to resume" in page.inner_text(".outcome")
        assert page.locator(".step").count() == 0
    assert not errors


@pytest.fixture(scope="module")
def client():
    """A client of a scheduler whose dashboard has a prefix."""
    with (
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"http_prefix": "team/dask"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def runtime(client, page):
    """The runtime of a job that is in its solve, with its page open. The test sends its events."""
    runtime = OnDask(client, "/data/" + "a-long-folder/" * 6 + "out.zarr")
    for stage in plain_names.STAGES:
        runtime.emit(StageStarted(stage))
        runtime.emit(StageFinished(stage, 1234.5))
    runtime.emit(StageStarted("solve"))
    page.goto(runtime.page)
    page.locator(".running[data-stage=solve]").wait_for()
    return runtime


def test_the_page_is_behind_the_dashboards_prefix(runtime, page):
    assert page.url.endswith("/team/dask/l1dist")
    assert page.get_attribute("#tasks", "href") == "/team/dask/status"


def test_a_step_has_plain_words_and_its_count_but_no_time_before_it_has_a_pace(runtime, page):
    runtime.emit(TasksDone("quantizer-0", 0, 8))
    runtime.emit(TasksDone("quantizer-0", 2, 8))
    page.locator(".activity", has_text="into smaller ones, 2 of 8 done").wait_for()
    assert page.locator(".running progress").evaluate("bar => bar.value") == 0.25
    assert page.inner_text(".left") == ""
    assert "quantizer" not in page.inner_text("body")


def test_a_step_with_a_pace_shows_its_time(runtime, page, monkeypatch):
    monkeypatch.setattr(Pace, "seconds_left", lambda pace, now: 1220.0)
    runtime.emit(TasksDone("probe", 0, 8))
    page.locator(".left", has_text="about 20 min left in this step").wait_for()


def test_the_page_shows_an_annotators_spending(runtime, page):
    assert page.locator(".spending").count() == 0
    runtime.emit(BudgetSpent(1250, 5000))
    page.locator(".spending", has_text="1,250 of 5,000 rows asked about").wait_for()
    assert page.evaluate("document.querySelector('.spending progress').position") == 0.25


def test_the_page_fits_a_phone(runtime, page):
    page.set_viewport_size({"width": 390, "height": 800})
    runtime.emit(IrlsStep(1, objective=45.3, residual=0.1, changing=0.01))
    runtime.emit(BudgetSpent(1_250_000, 5_000_000))
    page.locator(".spending").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    bars = page.evaluate("[...document.querySelectorAll('.bar')].map(bar => bar.offsetWidth)")
    assert min(bars) > 50
    rows = page.evaluate("[...document.querySelectorAll('tr')].map(row => row.offsetHeight)")
    assert max(rows) < 40  # one line each


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_browsers_theme(runtime, page, scheme):
    def brightness(selector, name):
        colour = page.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{name}")
        return sum(map(int, re.findall(r"\d+", colour))) / (3 * 255)

    page.emulate_media(color_scheme=scheme)
    for selector in ("body", "section"):
        assert (brightness(selector, "backgroundColor") < 0.5) == (scheme == "dark")
    for selector in ("h2", ".seconds", "a"):
        assert abs(brightness(selector, "color") - brightness("section", "backgroundColor")) > 0.5
