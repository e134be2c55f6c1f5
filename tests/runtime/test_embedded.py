import sys
from pathlib import Path
from urllib.error import HTTPError

import dask
import psutil
import pytest
from distributed import Client, Security

from l1dist.runtime.clusters import Site
from l1dist.settings import make_settings
from tests.processes import Gates, Process, fetch

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

SCRIPT = """
import os
import l1dist

print("the script runs")
before = dict(os.environ)
l1dist.cluster({input!r}, "out.zarr", clusters=4, workers=2)
print([name for name in os.environ.keys() - before if "THREADS" in name or "MALLOC" in name])
"""


def test_a_script_without_a_main_guard_runs_once_and_listens_only_on_loopback(job, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.format(input=job.input))
    gates = Gates(tmp_path)
    gates.hold("solve", tmp_path / "out.zarr")
    with Process("script.py", env=gates.env, cwd=tmp_path) as run:
        gates.reached(run)
        hosts = [
            connection.laddr.ip
            for process in run.group()
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        gates.release()
        assert run.wait() == 0
        assert run.stdout == "the script runs\n[]\n"
        assert run.stderr == ""
    # The scheduler and its dashboard, two nannies, and two workers with their HTTP ports.
    assert len(hosts) >= 8
    assert set(hosts) == {"127.0.0.1"}
    job.check(tmp_path / "out.zarr")


def test_only_its_owner_can_command_an_embedded_cluster():
    options = {
        "job": "graph",
        "input": "a",
        "output": "b",
        "workers": 1,
        "dashboard": "127.0.0.1:0",
    }
    api = {"distributed.scheduler.http.routes": ["distributed.http.scheduler.api"]}
    with dask.config.set(api), Site(make_settings(options)).client(1) as client:
        (worker,) = client.scheduler_info()["workers"].values()
        assert worker["nanny"].startswith("tls://")
        assert Path(worker["local_directory"]).parents[1].stat().st_mode & 0o077 == 0
        address = client.scheduler.address
        for where, key in [(address.replace("tls", "tcp"), None), (address, Security.temporary())]:
            with pytest.raises(OSError, match=r"connect|TLS|closed"):
                Client(where, security=key, timeout=0.3, set_as_default=False)
        with pytest.raises(HTTPError, match="404"):
            fetch(client.dashboard_link.replace("status", "api/v1/get_workers"))
        assert client.submit(abs, -1).result() == 1


@on_linux
@pytest.mark.soak
def test_a_commands_workers_are_forks_and_outlive_the_process_that_forked_them(job, tmp_path):
    (tmp_path / "sklearn.py").write_text("open('imported', 'w')")
    gates, output = Gates(tmp_path), tmp_path / "out.zarr"
    gates.hold("search", output, after="**/place/*.pack")
    words = ("cluster", job.input, output, "--clusters=4", "--workers=2", "--dashboard=127.0.0.1:0")
    with Process("-P", "-m", "l1dist", *words, env=gates.env, cwd=tmp_path) as run:
        gates.reached(run)
        workers = [psutil.Process(pid) for pid in run.workers()]
        (server,) = {worker.parent() for worker in workers}
        assert len(workers) == 2
        assert server.ppid() == run.pid
        assert server.num_threads() <= 2  # Arrow's allocator has one, which is safe to fork
        server.kill()
        gates.release()
        assert run.wait() == 0
        assert "Traceback" not in run.stderr
    assert not (tmp_path / "imported").exists()
    job.check(output)


@on_linux
def test_a_command_runs_where_no_fork_server_can_listen(job, tmp_path):
    (deep := tmp_path / ("long" * 30)).mkdir()
    with job.start(tmp_path / "out.zarr", env={"TMPDIR": str(deep)}) as run:
        assert run.summary()["status"] == "done"
    job.check(tmp_path / "out.zarr")
