"""What a command shows: progress bars on a terminal, plain log lines otherwise, all on stderr."""

import contextlib
import logging
import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from l1dist.errors import some
from l1dist.events import (
    Event,
    IrlsStep,
    Listener,
    RoundStarted,
    StageFinished,
    StageStarted,
    TasksDone,
    TimeLeft,
)

# Without a terminal, a job that has said nothing for this many seconds says where it is.
SILENCE = 8.0

log = logging.getLogger("l1dist")


def printable(text: str) -> str:
    """Without secrets, and with control characters shown, so no name can drive the terminal."""
    from l1dist.store.files import redact

    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], redact(text))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        clock = logging.Formatter().formatTime(record, "%H:%M:%S")
        # sys.stderr is looked up each time: while bars are showing, it prints above them.
        with contextlib.suppress(OSError):
            print(f"{clock} {kind}{printable(record.getMessage())}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def showing_progress() -> Iterator[Listener]:
    handler = _Lines()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _bars() if sys.stderr.isatty() else _Log() as listener:
            yield listener
    finally:
        log.removeHandler(handler)


def _describe(step: IrlsStep) -> str:
    return (
        f"IRLS step {step.step}: objective {step.objective:.6g}, residual {step.residual:.1e}, "
        f"{step.changing:.2%} of labels changed"
    )


class _Log(contextlib.AbstractContextManager):
    """Events as log lines. Counts of tasks come by the clock, since a single task may be long."""

    def __init__(self) -> None:
        self._stage, self._note, self._left = "opening", "", ""
        self._began = self._said = time.monotonic()
        self._ended = threading.Event()
        self._clock = threading.Thread(target=self._tick, name="l1dist-progress", daemon=True)

    def __enter__(self) -> Listener:
        self._clock.start()
        return self._hear

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._clock.join()

    def _hear(self, event: Event) -> None:
        if isinstance(event, StageStarted):
            self._stage, self._note, self._began = event.stage, "", time.monotonic()
            self._say(f"{event.stage}: started")
        elif isinstance(event, StageFinished):
            self._stage, self._note = f"after {event.stage}", ""
            self._began = time.monotonic()
            self._say(f"{event.stage}: done in {event.seconds:.1f} s")
        elif isinstance(event, IrlsStep):
            self._say(_describe(event) + self._left)
        elif isinstance(event, TimeLeft):
            self._left = f"; {event}"
        elif isinstance(event, TasksDone):
            self._note = f"{event.name}, {event.done:,} of {event.total:,} done, "
        elif isinstance(event, RoundStarted):
            self._note = f"{event.name}, "

    def _say(self, line: str) -> None:
        self._said = time.monotonic()
        log.info("%s", line)

    def _tick(self) -> None:
        while not self._ended.wait(self._said + SILENCE - time.monotonic()):
            if (now := time.monotonic()) - self._said >= SILENCE:
                seconds = now - self._began
                self._say(f"{self._stage}: {self._note}{seconds:.0f} s so far{self._left}")


@contextlib.contextmanager
def _bars() -> Iterator[Listener]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        "{task.description}",
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TextColumn("{task.fields[left]}"),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:

        def listener(event: Event) -> None:
            if isinstance(event, StageStarted):
                progress.add_task(event.stage, total=None, note="", left="")
            elif not progress.task_ids:
                return
            elif isinstance(event, StageFinished):
                progress.update(progress.task_ids[-1], total=1, completed=1, note="", left="")
            elif isinstance(event, TimeLeft) and not progress.tasks[-1].finished:
                progress.update(progress.task_ids[-1], left=str(event))
            elif isinstance(event, IrlsStep):
                progress.update(progress.task_ids[-1], note=_describe(event))
            elif isinstance(event, RoundStarted):
                # The last step's figures say more than the name of the next.
                if not event.name.startswith("irls"):
                    progress.update(progress.task_ids[-1], note=event.name)
            elif isinstance(event, TasksDone):
                # One short of full: the stage may have more tasks, and a full bar stops its clock.
                note = f"{event.name} {event.done}/{event.total}"
                progress.update(
                    progress.task_ids[-1], total=event.total + 1, completed=event.done, note=note
                )

        yield listener


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def describe(summary: dict[str, Any]) -> str:
    """A summary in a few lines."""
    from l1dist.pipeline.summaries import trust

    figures = [f"{summary['rows']:,} rows"]
    if sizes := summary["sizes"]:
        noun = "cluster" if summary["job"] == "cluster" else "label"
        if noun == "cluster":  # a retired id has no rows
            sizes = [size for size in sizes if size] or sizes
        figures.append(f"{_count(len(sizes), noun)} of {min(sizes):,} to {max(sizes):,} rows")
        novel = f" ({summary['novel_rows']:,} as novel)" if summary.get("novel_rows") else ""
        figures.append(f"{summary['unknown']:,} unknown{novel}")
    figures.append(f"{summary['seconds']['total']:.1f} s")
    lines = [figures, _checks(summary), *([line] for line in trust(summary)), _news(summary)]
    head = f"{summary['status']}: {summary['output']}"
    return "\n  ".join([head, *(", ".join(line) for line in lines if line)])


def _checks(summary: dict[str, Any]) -> list[str]:
    names = {"recall": "graph recall", "agreement": "held-out agreement", "changed": "changed"}
    checks = [
        f"{name} {summary[key]:.1%}" for key, name in names.items() if summary[key] is not None
    ]
    if summary["changed"] is not None and summary.get("compared"):
        checks[-1] += f" of {_count(summary['compared'], 'row')}"
    if "changed_by_input" in summary:
        checks[-1] += f" ({summary['changed_by_input']:.1%} by the input, the rest by the upgrade)"
    if summary.get("suspects"):
        checks.append(_count(summary["suspects"], "suspect label"))
    if summary.get("overridden"):
        checks.append(f"{_count(summary['overridden'], 'label')} overridden by a later source")
    if summary["converged"] is False:
        checks.append("not converged")
    if summary["warnings"]:
        checks.append(_count(len(summary["warnings"]), "warning"))
    return checks


def _news(summary: dict[str, Any]) -> list[str]:
    news = []
    if summary.get("novel_groups"):
        news.append(f"{_count(summary['novel_groups'], 'novel group')} (export --table novel)")
    for kind in ("new", "retired"):
        if ids := summary.get(f"{kind}_clusters"):
            news.append(f"{_count(len(ids), f'{kind} cluster')} ({some(ids)})")
    return news
