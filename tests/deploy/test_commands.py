"""The commands in deploy/, as written there, against `dask scheduler` and `dask worker`."""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
import zarr

DEPLOY = Path(__file__).parents[2] / "deploy"


def manifest(name):
    return next(yaml.safe_load_all((DEPLOY / name).read_text()))


def command(pod):
    return pod["spec"]["containers"][0]["command"]


def deployments():
    """Each file's scheduler, worker and job. Files with only a job borrow Compose's cluster."""
    services = manifest("compose.yaml")["services"]
    cluster = [services["scheduler"]["command"], services["worker"]["command"]]
    daskjob = manifest("kubernetes/daskjob.yaml")["spec"]
    pods = daskjob["cluster"]["spec"]
    cronjob = manifest("kubernetes/cronjob.yaml")["spec"]["jobTemplate"]["spec"]["template"]
    unit = (DEPLOY / "systemd/l1dist-nightly.service").read_text()
    return {
        "compose": [*cluster, services["job"]["command"]],
        "daskjob": [command(pods["scheduler"]), command(pods["worker"]), command(daskjob["job"])],
        "cronjob": [*cluster, command(cronjob)],
        "systemd": [*cluster, shlex.split(re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1])],
    }


class Machine:
    """Runs commands with stand-ins first on PATH, and with every Dask port on loopback."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.port, self.dashboard = a.getsockname()[1], b.getsockname()[1]
        path = [str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]
        self.env = os.environ | {"PATH": os.pathsep.join(path), "DASK_L1DIST__TIMEOUT": "180s"}
        self.stand_in(
            "dask",
            f'[ "$1" = scheduler ] && port={self.dashboard} || port=0\n'
            f'exec {shlex.quote(sys.executable)} -m dask "$@" '
            "--host 127.0.0.1 --dashboard-address 127.0.0.1:$port",
        )

    def stand_in(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def start(self, words, **env):
        process = subprocess.Popen(words, cwd=self.folder, env=self.env | env, process_group=0)
        self.cleanup.callback(self.stop, process)
        return process

    def stop(self, process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def sbatch(self, job, restarts=0, **slurm):
        self.stand_in("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
        self.stand_in("scontrol", '[ "$1" = show ] && echo 127.0.0.1 || echo "$@" >scontrol.log')
        return self.start(
            [DEPLOY / "slurm.sbatch", job],
            L1DIST_PORT=str(self.port),
            SLURM_JOB_ID="7",
            SLURM_JOB_NODELIST="node[1-2]",
            SLURM_RESTART_COUNT=str(restarts),
            **(slurm or {"SLURM_MEM_PER_CPU": "6144"}),
        ).wait()


@pytest.fixture
def machine(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Machine(tmp_path_factory.mktemp("machine"), cleanup)


def assert_labelled(job_folder):
    (result,) = (job_folder / "results").glob("*.zarr")
    labels = zarr.open_array(result / "labels", mode="r")[:]
    assert len(labels) == zarr.open_array(job_folder / "data/embeddings.zarr/ids", mode="r").size
    assert len(set(labels[labels >= 0])) > 1


def start_locally(machine, words, job_folder, *, names_scheduler):
    """Start a deployment's command, with local ports and paths in place of its own."""
    scheduler = f"tcp://127.0.0.1:{machine.port}"
    here = {
        "tcp://scheduler:8786": scheduler,
        "8786": str(machine.port),
        "/jobs/": f"{job_folder}/",
        "/srv/l1dist/": f"{job_folder}/",
        "/opt/l1dist/bin/": "",
        "$(DASK_WORKER_NAME)": "worker-0",
    }
    places = re.compile("|".join(map(re.escape, here)))
    env = {} if names_scheduler else {"DASK_SCHEDULER_ADDRESS": scheduler}
    return machine.start([places.sub(lambda place: here[place[0]], word) for word in words], **env)


@pytest.fixture(scope="module")
def machine_with_cluster(tmp_path_factory):
    """Gives a machine on which the cluster of a file is running, and starts each only once."""
    machines = {}
    with contextlib.ExitStack() as cleanup:

        def machine_for(name):
            if name not in machines:
                folder = tmp_path_factory.mktemp(name)
                machines[name] = Machine(folder, cleanup)
                for words in deployments()[name][:2]:
                    start_locally(machines[name], words, folder, names_scheduler=name == "compose")
            return machines[name]

        yield machine_for


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "compose" else pytest.mark.soak)
        for name in deployments()
    ],
)
def test_the_job_runs_on_the_cluster(name, machine_with_cluster, job_folder):
    machine = machine_with_cluster("daskjob" if name == "daskjob" else "compose")
    # Compose names the scheduler in its commands. The others have it in the environment.
    words = deployments()[name][-1]
    job = start_locally(machine, words, job_folder, names_scheduler=name == "compose")
    assert job.wait() == 0
    assert_labelled(job_folder)
    # Only a job that used this scheduler leaves its figures there.
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{machine.dashboard}/metrics") as r:
        assert f'l1dist_step{{output="{job_folder}/' in r.read().decode()


@pytest.mark.soak
def test_slurm_runs_the_job_over_tls_and_removes_its_keys(machine, job_folder):
    assert machine.sbatch(job_folder / "nightly.toml") == 0
    assert_labelled(job_folder)
    assert not list(machine.folder.rglob("*.pem"))


def test_slurm_gives_workers_a_folder_that_only_the_user_can_open(machine):
    machine.stand_in(
        "dask",
        '[ "$1" = worker ] || exit 0\n'
        'while [ "$1" != --local-directory ]; do shift || exit; done\n'
        'stat -c %a "$2" >mode && mv mode worker.log',
    )
    machine.stand_in("l1dist", "for _ in $(seq 600); do [ -e worker.log ] || sleep 0.1; done")
    assert machine.sbatch("nightly.toml") == 0
    assert (machine.folder / "worker.log").read_text() == "700\n"
    assert not list(machine.folder.glob(".l1dist-*"))


@pytest.mark.parametrize(
    ("status", "restarts", "requeued"), [(75, 0, True), (75, 3, False), (3, 0, False)]
)
def test_slurm_requeues_only_a_temporary_failure(machine, status, restarts, requeued):
    machine.stand_in("dask", "exit 0")
    machine.stand_in("l1dist", f"exit {status}")
    assert machine.sbatch("nightly.toml", restarts) == status
    assert (machine.folder / "scontrol.log").exists() == requeued


@pytest.mark.parametrize(
    ("slurm", "limit"),
    [
        ({"SLURM_MEM_PER_CPU": "3000", "SLURM_CPUS_PER_TASK": "2"}, "4000MiB"),
        ({"SLURM_MEM_PER_NODE": "36000", "SLURM_TASKS_PER_NODE": "4,12(x2),8"}, "2000MiB"),
        ({"SLURM_MEM_PER_NODE": "0", "SLURM_TASKS_PER_NODE": "4"}, "auto"),
    ],
)
def test_slurm_gives_workers_their_share_however_memory_is_asked_for(machine, slurm, limit):
    machine.stand_in("dask", '[ "$1" = worker ] && echo "$@" >words && mv words worker.log')
    machine.stand_in("l1dist", "for _ in $(seq 600); do [ -e worker.log ] || sleep 0.1; done")
    assert machine.sbatch("nightly.toml", **slurm) == 0
    assert f"--memory-limit {limit} " in (machine.folder / "worker.log").read_text()
