"""Flags in, exit codes out. Heavy modules load inside the commands, so that `--help` is quick."""

import atexit
import contextlib
import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import click

from l1dist.cli import result_commands
from l1dist.cli.console import describe, printable, showing_progress
from l1dist.errors import L1DistError, RejectedError
from l1dist.settings import OPTIONS, REQUIRED, Settings, make_settings

_ARGUMENTS = ("result", "input", "output")
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in OPTIONS if name not in _ARGUMENTS}
_JOBS = {
    "cluster": "Split the rows of INPUT into K clusters.",
    "label": "Label every row of INPUT from a few given labels.",
    "graph": "Build the kNN graph of INPUT once, for many jobs.",
    "predict": "Label the new rows of INPUT from a finished RESULT.",
    "embed": "Add the column `embedding` to a table of texts.",
}
_INPUT = (
    "INPUT, a path or URL, is a 2-D Zarr array (also inside a .zarr.zip), a .npy file, a Parquet "
    "file or folder, AnnData's x.h5ad/X or x.h5ad/obsm/NAME, a graph from `l1dist graph`, or edge "
    "weights in a SciPy .npz or in x.h5ad/obsp/NAME. OUTPUT is the Zarr group to write."
)
_TEXTS = (
    "INPUT is a Parquet, CSV or .xlsx table, and OUTPUT the Parquet file to write. A rerun embeds "
    "only new and changed texts. Needs the extra l1dist[text]."
)

_json = click.option("--json", "as_json", is_flag=True, help="Print one line of JSON on stdout.")
_set = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the file."
)


class _Stopped(BaseException):
    """A signal arrived. Unlike KeyboardInterrupt, it passes through click."""


def _flag(name: str, job: str = "") -> click.Option:
    option, field = OPTIONS[name], Settings.model_fields[name]
    declaration = [_FLAGS[name]]
    if field.annotation is bool:
        return click.Option(declaration, is_flag=True, help=option.help)
    default = "" if field.default in (None, (), []) else f" Default: {field.default}."
    required = REQUIRED.get(job) == (name,)
    return click.Option(
        declaration,
        metavar=option.metavar,
        required=required,
        multiple=option.repeats,
        help=option.help + default,
    )


def _show(data: dict[str, Any], text: str, as_json: bool) -> None:
    click.echo(json.dumps(data) if as_json else printable(text))


def _head_start(workers: Any, scheduler: Any) -> contextlib.AbstractContextManager:
    """Get embedded workers under way, unless the job is to run elsewhere."""
    from l1dist.runtime.fork_server import head_start

    elsewhere = scheduler or str(workers) == "0" or "DASK_SCHEDULER_ADDRESS" in os.environ
    return contextlib.nullcontext() if elsewhere else head_start("l1dist.cli.preload")


def _execute(settings: Settings, as_json: bool) -> None:
    try:
        with _head_start(settings.workers, settings.scheduler), showing_progress() as listener:
            from l1dist.api import run

            summary = run(settings, listener)
    except RejectedError as error:
        _show(error.summary, describe(error.summary), as_json)
        raise
    _show(summary, (_describe_texts if settings.job == "embed" else describe)(summary), as_json)


def _describe_texts(summary: dict[str, Any]) -> str:
    return (
        "{status}: {output}\n  {rows:,} rows, {embedded:,} texts embedded by {model}, "
        "{seconds[total]:.1f} s\n  {cut:,} new texts were cut to the model's length; "
        "{empty:,} rows have no text, and will be unknown"
    ).format(**summary)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """The flags that were used. One that may be repeated gives a list."""
    used = {name: value for name, value in values.items() if value not in (None, False, ())}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in used.items()}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="l1dist")
def cli() -> None:
    """Cluster or label millions of embeddings with the l1-norm graph method, on Dask."""


def _job_command(job: str) -> Callable:
    def execute(as_json: bool, **values: Any) -> None:
        _execute(make_settings({"job": job, **_given(values)}, names=_FLAGS), as_json)

    names = [name for name, option in OPTIONS.items() if job in option.jobs]
    params = [click.Argument([name]) if name in _ARGUMENTS else _flag(name, job) for name in names]
    about = f"{_JOBS[job]}\n\n{_TEXTS if job == 'embed' else _INPUT}"
    return cli.command(job, params=params, help=about)(_json(execute))


for _name in _JOBS:
    _job_command(_name)
for _command in result_commands.COMMANDS:
    cli.add_command(_command)


@cli.command(params=[_flag(name) for name, option in OPTIONS.items() if option.dask])
@click.argument("folder", default="l1dist-demo")
@_json
def demo(folder: str, as_json: bool, **dask: Any) -> None:
    """Cluster and label bundled digits on a local Dask cluster.

    The data and both results go into FOLDER (default: l1dist-demo).
    """
    with _head_start(dask["workers"], dask["scheduler"]), showing_progress() as listener:
        from l1dist.cli.demo import demo

        figures, text = demo(folder, _given(dask), listener)
    _show(figures, text, as_json)


@cli.command()
@click.argument("job", metavar="JOB.toml")
@_set
@_json
def run(job: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Run the job that a TOML file describes."""
    from l1dist.cli.jobfile import load

    settings, wants_json = load(job, overrides)
    _execute(settings, as_json or wants_json)


@cli.command()
@click.argument("job", metavar="JOB.toml")
@_set
@_json
def plan(job: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Check a job and its inputs, and show the memory per worker."""
    from l1dist.cli import inspection, jobfile

    settings = jobfile.load(job, overrides)[0]
    if settings.job != "embed":
        return _show(*inspection.plan(settings), as_json)
    from l1dist.pipeline import embedding

    found = embedding.plan(settings)
    facts = {
        "job": "embed",
        "input": found.table.name,
        "model": found.model,
        "output": found.output,
    }
    facts = {name: printable(value) for name, value in facts.items()}
    _show(facts, "\n".join(f"{name}: {value}" for name, value in facts.items()), as_json)


@cli.command()
@click.argument("result")
@_json
def status(result: str, as_json: bool) -> None:
    """Say whether RESULT is finished, running or interrupted."""
    from l1dist.cli import inspection

    _show(*inspection.status(result), as_json)


@cli.command()
def warmup() -> None:
    """Compile and cache the kernels, as for an image or a new node."""
    with showing_progress() as listener:
        from l1dist.cli.warmup import warm_up
        from l1dist.events import StageStarted

        listener(StageStarted("compile"))
        warm_up()
    click.echo("the kernels are cached", err=True)


def _stop(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
    raise _Stopped(128 + number)


def main() -> None:
    # Loading the libraries, and unloading them at exit, otherwise spends seconds in the collector.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        cli(prog_name="l1dist")
    except _Stopped as stop:
        click.echo("interrupted: the same command resumes", err=True)
        sys.exit(stop.args[0])
    except Exception as error:
        from l1dist.store.outages import storage_error

        known = error if isinstance(error, L1DistError) else storage_error(error)
        text = (
            f"error: {known}"
            if known
            else f"{traceback.format_exc()}error: this is a bug in l1dist"
        )
        click.echo(printable(text), err=True)
        sys.exit(known.exit_code if known else 1)
