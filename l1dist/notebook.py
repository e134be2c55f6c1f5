"""What the functions and estimators show in a notebook: a line of progress, and the summary."""

import contextlib
import html
import sys
import time
from collections.abc import Iterator
from typing import Any

from l1dist.events import Event, Listener, StageStarted, ignore
from l1dist.runtime.progress import Progress
from l1dist.summary_text import SummaryLine, summary_lines

# Jupyter drops messages that come too fast, and nobody reads more than a few a second.
SECONDS_BETWEEN_UPDATES = 0.2


class Summary(dict[str, Any]):
    """A job's summary. It is a dictionary, which a notebook shows as a short table."""

    def _repr_html_(self) -> str:
        lines = [SummaryLine(self["status"], self["output"]), *summary_lines(self)]
        lines += [SummaryLine("warning", message) for message in self["warnings"]]
        rows = "".join(_table_row(line) for line in lines)
        # The classes keep MathJax from reading users' dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def _table_row(line: SummaryLine) -> str:
    text = html.escape(line.text)
    return f'<tr><th>{line.topic}</th><td style="text-align: left">{text}</td></tr>'


@contextlib.contextmanager
def progress() -> Iterator[Listener]:
    """Yield a listener that keeps one line up to date in a notebook, and is silent elsewhere."""
    if not _in_notebook():
        yield ignore
        return
    line = _ProgressLine()
    try:
        yield line.hear
    finally:
        line.show("")


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _ProgressLine:
    def __init__(self) -> None:
        from IPython.display import display

        self._output = display({"text/plain": "l1dist: opening"}, raw=True, display_id=True)
        self._progress = Progress()
        self._shown_at = 0.0
        self._shows_time = False

    def hear(self, event: Event) -> None:
        self._progress.hear(event)
        is_due = time.monotonic() - self._shown_at >= SECONDS_BETWEEN_UPDATES
        # A time that no longer holds must not stay, for the next event may be long in coming.
        loses_time = self._shows_time and not self._progress.time_left()
        if is_due or loses_time or isinstance(event, StageStarted):
            self._shows_time = bool(self._progress.time_left())
            self.show(f"l1dist: {self._progress.line()}")

    def show(self, text: str) -> None:
        self._shown_at = time.monotonic()
        self._output.update({"text/plain": text}, raw=True)
