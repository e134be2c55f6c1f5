import psutil

from tests.processes import Gates, Process

SCRIPT = """
import os
import l1dist

print("the script runs")
before = dict(os.environ)
l1dist.cluster({input!r}, "out.zarr", clusters=4, workers=2)
print([name for name in os.environ if "THREADS" in name and name not in before])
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
