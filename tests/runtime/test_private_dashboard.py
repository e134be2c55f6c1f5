"""What an embedded cluster's HTTP ports show of a failed job, with and without its address."""

import json
import logging
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

import pytest
from distributed.dashboard.scheduler import applications as bokeh_pages
from distributed.http.scheduler import info
from distributed.http.scheduler import json as json_pages

from l1dist.events import JobEnded
from l1dist.runtime.clusters import Site
from l1dist.runtime.driver import OnDask
from l1dist.settings import make_settings
from tests.processes import fetch

LABEL = "patient-4711"


@pytest.fixture(scope="module")
def client():
    """The client of an embedded cluster that has the label in its events, logs and task errors."""

    def fail():
        logging.getLogger("distributed.worker").critical("cannot read %s", LABEL)
        raise ValueError(LABEL)

    values = {"job": "graph", "input": "a", "output": "b", "workers": 1, "dashboard": "127.0.0.1:0"}
    with Site(make_settings(values)).client(1) as client:
        OnDask(client, "out.zarr").emit(JobEnded("failed", f"no row has the label {LABEL}"))
        failed = client.submit(fail, key="failing")
        assert LABEL in str(failed.exception())
        yield client


def private_root(client):
    return client.dashboard_link.removesuffix("/status")


def public_root(client):
    return f"http://{urlsplit(client.dashboard_link).netloc}"


def refusal(url):
    with pytest.raises(HTTPError, match="404") as caught:
        fetch(url)
    return f"{caught.value.headers}{caught.value.read().decode()}"


def test_pages_that_quote_a_label_answer_only_under_the_printed_address(client):
    (worker,) = client.scheduler_info()["workers"]
    assert OnDask(client, "out.zarr").page == f"{private_root(client)}/l1dist"
    for path in [
        "/l1dist/jobs.json",
        "/info/main/exceptions.html",
        "/info/task/failing.html",
        f"/info/logs/{quote(worker, safe='')}.html",
    ]:
        assert LABEL in fetch(private_root(client) + path), path
        assert LABEL not in refusal(public_root(client) + path)


def test_every_other_route_is_refused_without_giving_the_address_away(client):
    secret = urlsplit(private_root(client)).path.strip("/")
    paths = ["/", "/sitemap.json", "/l1dist", "/l1dist/events", "/status/ws"]
    paths += [f"/{secret[:-1]}/l1dist", "/metrics/../l1dist"]
    paths += list(bokeh_pages)
    paths += [f"/{route[0]}" for route in info.routes + json_pages.routes]
    for path in paths:
        answer = refusal(public_root(client) + quote(path))
        assert "address that the l1dist job printed" in answer
        assert secret not in answer


def test_monitoring_keeps_its_fixed_addresses_and_quotes_nothing(client):
    assert fetch(f"{public_root(client)}/health") == "ok"
    metrics = fetch(f"{public_root(client)}/metrics")
    assert 'l1dist_stage{output="out.zarr",stage="failed"} 1.0' in metrics
    assert LABEL not in metrics
    assert urlsplit(private_root(client)).path not in metrics


def test_a_workers_port_has_no_pages(client):
    (port,) = client.run(lambda dask_worker: dask_worker.http_server.port).values()
    assert json.loads(fetch(f"http://127.0.0.1:{port}/sitemap.json"))["paths"] == ["/sitemap.json"]


def test_the_live_page_leads_to_a_dashboard_that_works_and_back(client, page):
    page.goto(f"{private_root(client)}/l1dist")
    page.locator(".message", has_text=LABEL).wait_for()
    page.click("#tasks")
    # The names of tasks come over Bokeh's web socket.
    page.wait_for_function(
        """() => [...window.Bokeh?.documents[0]?._all_models.values() ?? []].some(
            model => model.data?.name?.includes?.("failing"))"""
    )
    page.goto(page.locator("a[href$=l1dist]").first.evaluate("link => link.href"))
    page.locator(".message", has_text=LABEL).wait_for()
