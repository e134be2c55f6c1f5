"""The printed address in a browser, through the ends that a job on an embedded cluster can have."""

import re
import signal

from distributed import Client, LocalCluster

from l1dist.events import StageStarted
from l1dist.runtime.driver import OnDask
from tests.processes import Process, until

# Each job waits in its second task until a file with its name appears.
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
        runtime.map("first", wait, [(".",)])
        runtime.map("second", wait, [(name,)])
        runtime.emit(JobEnded("done", "12 rows"))
"""


def test_the_page_shows_the_time_left_and_then_each_end(page, tmp_path):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_default_timeout(120_000)
    with Process("-c", JOBS, cwd=tmp_path, env={"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}) as run:

        def printed(index):
            return until(lambda: re.findall(r"live page: (\S+)", run.stderr)[index:])[0]

        page.goto(printed(0))
        page.locator(".left", has_text=re.compile("left|estimat")).wait_for()
        (tmp_path / "done").touch()
        second = printed(1)  # so the first cluster is gone
        page.locator(".stage", has_text="done").wait_for()
        assert "The result is at <i>done.zarr\n\n12 rows" in page.inner_text("body")
        assert "answer" not in page.inner_text("body")

        page.goto(second)
        page.locator(".stage", has_text="scan").wait_for()
        (tmp_path / "failed").touch()
        third = printed(2)
        page.locator(".stage", has_text="failed").wait_for()
        assert page.inner_text(".message") == "<b>rows.npy</b> of https://***@host is bad"

        page.goto(third)
        page.locator(".stage", has_text="scan").wait_for()
        run.send(signal.SIGKILL)
        page.locator(".outcome", has_text="was killed").wait_for()
        assert "to resume" in page.inner_text(".outcome")
        assert not page.inner_text(".left")
    assert not errors


def test_the_page_is_behind_the_dashboards_prefix_with_the_time_left(page):
    with (
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"http_prefix": "team/dask"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        runtime = OnDask(client, "out.zarr", time_left=lambda: 1220.0)
        runtime.emit(StageStarted("solve"))
        page.goto(runtime.page)
        assert page.url.endswith("/team/dask/l1dist")
        page.locator(".left", has_text="about 20 min left").wait_for()
        assert page.get_attribute("#tasks", "href") == "/team/dask/status"
