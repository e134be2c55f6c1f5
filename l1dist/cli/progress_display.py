"""A running job's progress on stderr: bars on a terminal, and log lines anywhere else."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator

from l1dist.cli.console import printable
from l1dist.events import Event, IrlsStep, Listener, StageFinished, StageStarted, TasksDone
from l1dist.runtime.progress import Progress

# Without a terminal, a job that has said nothing for this many seconds says where it is.
LONGEST_SILENCE = 8.0

log = logging.getLogger("l1dist")


@contextlib.contextmanager
def showing_progress() -> Iterator[Listener]:
    """Show l1dist's log on stderr, and yield a listener that shows a job's events there too."""
    handler = _StderrHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    display = _Bars() if sys.stderr.isatty() else _LogLines()
    try:
        with display:
            yield display.hear
    finally:
        log.removeHandler(handler)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            message = f"warning: {message}"
        clock = logging.Formatter().formatTime(record, "%H:%M:%S")
        # sys.stderr is looked up each time, because the bars replace it to print above themselves.
        with contextlib.suppress(OSError):
            print(f"{clock} {message}", file=sys.stderr, flush=True)


class _LogLines:
    """Logs stages and IRLS steps. A thread breaks long silences, since one task may take long."""

    def __init__(self) -> None:
        self._progress = Progress()
        self._logged_at = time.monotonic()
        self._ended = threading.Event()
        self._timer = threading.Thread(
            target=self._break_silences, name="l1dist-progress", daemon=True
        )

    def __enter__(self) -> None:
        self._timer.start()

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._timer.join()

    def hear(self, event: Event) -> None:
        self._progress.hear(event)
        if isinstance(event, StageStarted):
            self._log(f"{event.stage}: started")
        elif isinstance(event, StageFinished):
            self._log(f"{event.stage}: done in {event.seconds:.1f} s")
        elif isinstance(event, IrlsStep):
            self._log(str(event))

    def _log(self, line: str) -> None:
        self._logged_at = time.monotonic()
        log.info("%s", line)

    def _break_silences(self) -> None:
        while not self._ended.wait(LONGEST_SILENCE - self._silence()):
            if self._silence() >= LONGEST_SILENCE:
                self._log(self._progress.line())

    def _silence(self) -> float:
        return time.monotonic() - self._logged_at


class _StepNote:
    """The words beside the current bar. They are made at each drawing, so no time goes stale."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def __str__(self) -> str:
        parts = [self._progress.activity(), self._progress.time_left()]
        return "; ".join(filter(None, parts))


class _Bars:
    """Draws one bar for each stage."""

    def __init__(self) -> None:
        import rich.console
        import rich.progress

        self._progress = Progress()
        self._bars = rich.progress.Progress(
            "{task.description}",
            rich.progress.BarColumn(10),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.fields[note]}", markup=False),
            console=rich.console.Console(stderr=True),
            redirect_stdout=False,
        )

    def __enter__(self) -> None:
        self._bars.start()

    def __exit__(self, *error: object) -> None:
        self._bars.stop()

    def hear(self, event: Event) -> None:
        self._progress.hear(event)
        if isinstance(event, StageStarted):
            self._bars.add_task(event.stage, total=None, note="")
        bar_of_stage = {bar.description: bar for bar in self._bars.tasks}  # the latest of each
        if isinstance(event, StageFinished):
            self._bars.update(bar_of_stage[event.stage].id, total=1, completed=1)
        for bar in bar_of_stage.values():
            is_current = bar.description == self._progress.stage and not bar.finished
            if is_current:
                self._bars.update(bar.id, note=_StepNote(self._progress))
            elif bar.description == "ask":
                self._bars.update(bar.id, note=self._progress.spending or "")
            else:
                self._bars.update(bar.id, note="")
            if is_current and isinstance(event, TasksDone):
                # Stay short of full, which would stop the bar's clock: more tasks may follow.
                self._bars.update(bar.id, total=event.total + 1, completed=event.done)
