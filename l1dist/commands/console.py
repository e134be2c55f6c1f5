"""What a command shows: progress bars on a terminal, plain log lines otherwise, all on stderr."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator
from typing import Any

from l1dist.events import Event, IrlsStep, Listener, StageFinished, StageStarted, TasksDone

log = logging.getLogger("l1dist")


def printable(text: str) -> str:
    """Without secrets, and with control characters shown, so no name can drive the terminal."""
    from l1dist.store.files import redact

    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], redact(text))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        time = logging.Formatter().formatTime(record, "%H:%M:%S")
        # sys.stderr is looked up each time: while bars are showing, it prints above them.
        with contextlib.suppress(OSError):
            print(f"{time} {kind}{printable(record.getMessage())}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def showing_progress() -> Iterator[Listener]:
    handler = _Lines()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _bars() if sys.stderr.isatty() else contextlib.nullcontext(_log_event) as listener:
            yield listener
    finally:
        log.removeHandler(handler)


def _describe(step: IrlsStep) -> str:
    return (
        f"IRLS step {step.step}: objective {step.objective:.6g}, residual {step.residual:.1e}, "
        f"{step.changing:.2%} of labels changed"
    )


def _log_event(event: Event) -> None:
    if isinstance(event, StageStarted):
        log.info("%s: started", event.stage)
    elif isinstance(event, StageFinished):
        log.info("%s: done in %.1f s", event.stage, event.seconds)
    elif isinstance(event, IrlsStep):
        log.info("%s", _describe(event))
    elif (
        isinstance(event, TasksDone)
        and event.total >= 100
        and event.done % (event.total // 10) == 0
    ):
        log.info("%s: %d of %d tasks", event.name, event.done, event.total)


@contextlib.contextmanager
def _bars() -> Iterator[Listener]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        "{task.description}",
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:

        def listener(event: Event) -> None:
            if isinstance(event, StageStarted):
                progress.add_task(event.stage, total=None, note="")
            elif isinstance(event, StageFinished):
                progress.update(progress.task_ids[-1], total=1, completed=1, note="")
            elif isinstance(event, IrlsStep):
                progress.update(progress.task_ids[-1], note=_describe(event))
            elif isinstance(event, TasksDone):
                # One short of full: the stage may have more tasks, and a full bar stops its clock.
                note = f"{event.name} {event.done}/{event.total}"
                progress.update(
                    progress.task_ids[-1], total=event.total + 1, completed=event.done, note=note
                )

        yield listener


def describe(summary: dict[str, Any]) -> str:
    """A summary in a few lines."""
    lines = [f"{summary['status']}: {summary['output']}"]
    figures = [f"{summary['rows']:,} rows"]
    if sizes := summary["sizes"]:
        noun = "clusters" if summary["job"] == "cluster" else "labels"
        figures.append(f"{len(sizes):,} {noun} of {min(sizes):,} to {max(sizes):,} rows")
        figures.append(f"{summary['unknown']:,} unknown")
    lines.append(", ".join([*figures, f"{summary['seconds']['total']:.1f} s"]))
    names = {"recall": "graph recall", "agreement": "held-out agreement", "changed": "changed"}
    checks = [
        f"{name} {summary[key]:.1%}" for key, name in names.items() if summary[key] is not None
    ]
    if suspects := summary.get("suspects"):
        checks.append(f"{suspects:,} suspect label{'s' * (suspects > 1)}")
    if summary["converged"] is False:
        checks.append("not converged")
    if summary["warnings"]:
        checks.append(f"{len(summary['warnings'])} warning{'s' * (len(summary['warnings']) > 1)}")
    return "\n  ".join([*lines, ", ".join(checks)] if checks else lines)
