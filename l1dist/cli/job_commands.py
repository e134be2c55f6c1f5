"""The commands that run or plan jobs."""

import contextlib
import os
from typing import Any

import click

from l1dist.cli import flags
from l1dist.cli.console import Printout, show, tell
from l1dist.cli.progress_display import showing_progress
from l1dist.errors import RejectedError
from l1dist.events import StageStarted
from l1dist.settings import JOBS, Settings, make_settings

_ABOUT_VECTORS = (
    "INPUT, a path or URL, is a 2-D Zarr array (also inside a .zarr.zip), a .npy file, a Parquet "
    "file or folder, AnnData's x.h5ad/X or x.h5ad/obsm/NAME, a graph from `l1dist graph`, or edge "
    "weights in a SciPy .npz or in x.h5ad/obsp/NAME. With --embed, it is a table of texts. "
    "OUTPUT is the Zarr group to write."
)
_ABOUT_TEXTS = (
    "INPUT is a Parquet, CSV or .xlsx table, and OUTPUT the Parquet file to write. A rerun embeds "
    "only new and changed texts. Needs the extra l1dist[text]."
)


def _job_command(job: str) -> click.Command:
    """Return the command that runs one kind of job from flags, such as `l1dist label`."""
    about_input = _ABOUT_TEXTS if job == "embed" else _ABOUT_VECTORS

    @click.command(job, params=flags.job_parameters(job), help=f"{JOBS[job]}\n\n{about_input}")
    @flags.json_flag
    def command(as_json: bool, **values: Any) -> None:
        given = {"job": job, **flags.given_values(values)}
        _run_job(make_settings(given, names=flags.FLAG_NAMES), as_json=as_json)

    return command


@click.command()
@click.argument("path", metavar="JOB.toml")
@flags.set_flag
@flags.json_flag
def run(path: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Run the job that a TOML file describes."""
    from l1dist.jobs import jobfile

    job = jobfile.load(path, overrides)
    _run_job(job.settings, as_json=as_json or job.as_json)


@click.command()
@click.argument("path", metavar="JOB.toml")
@flags.set_flag
@flags.json_flag
def plan(path: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Check a job and its inputs, and show the memory per worker."""
    from l1dist.cli import planning
    from l1dist.jobs import jobfile

    job = jobfile.load(path, overrides)
    show(planning.plan(job.settings), as_json=as_json)


@click.command(params=flags.dask_flags())
@click.argument("folder", default="l1dist-demo")
@flags.json_flag
def demo(folder: str, as_json: bool, **dask: Any) -> None:
    """Cluster and label bundled digits on a local Dask cluster.

    The data and both results go into FOLDER (default: l1dist-demo).
    """
    with _fork_server(dask["workers"], dask["scheduler"]), showing_progress() as listener:
        from l1dist.cli.demo import run_demo

        printout = run_demo(folder, flags.given_values(dask), listener)
    show(printout, as_json=as_json)


@click.command()
def warmup() -> None:
    """Compile and cache the kernels, as for an image or a new node."""
    with showing_progress() as listener:
        from l1dist.cli.warmup import warm_up

        listener(StageStarted("compile"))
        warm_up()
    tell("the kernels are cached")


def _run_job(settings: Settings, *, as_json: bool) -> None:
    """Run a job and print its summary, also when a quality gate rejects the result."""
    try:
        with _fork_server(settings.workers, settings.scheduler), showing_progress() as listener:
            from l1dist import api  # only now, so that the fork server loads at the same time

            summary = api.run_settings(settings, listener)
    except RejectedError as error:
        _show_summary(error.summary, as_json=as_json)
        raise
    _show_summary(summary, as_json=as_json)


def _show_summary(summary: dict[str, Any], *, as_json: bool) -> None:
    from l1dist.summary_text import describe

    show(Printout(summary, describe(summary)), as_json=as_json)


def _fork_server(
    workers: int | str | None, scheduler: str | None
) -> contextlib.AbstractContextManager:
    """Return a context that prepares embedded workers, unless the job will run without them."""
    from l1dist.runtime.fork_server import head_start

    if scheduler or str(workers) == "0" or "DASK_SCHEDULER_ADDRESS" in os.environ:
        return contextlib.nullcontext()
    return head_start("l1dist.cli.preload")


COMMANDS = (*map(_job_command, JOBS), run, plan, demo, warmup)
