"""What the functions and estimators show in a notebook: a line of progress, and the summary."""

import contextlib
import html
import sys
import time
from collections.abc import Iterator
from typing import Any

from l1dist.events import Event, IrlsStep, Listener, StageStarted, TasksDone, TimeLeft, ignore
from l1dist.pipeline.summaries import trust

# Jupyter drops messages that come too fast, and nobody reads more than a few a second.
SECONDS_BETWEEN_UPDATES = 0.2
_COUNTS = {
    "rows": "rows",
    "unknown": "unknown",
    "novel_rows": "rejected as novel",
    "novel_groups": "novel groups",
    "suspects": "suspect labels",
    "overridden": "overridden labels",
}
_SHARES = {"agreement": "held-out agreement", "changed": "changed", "recall": "graph recall"}


class Summary(dict[str, Any]):
    """A job's summary: a dictionary, which a notebook shows as a short table."""

    def _repr_html_(self) -> str:
        rows = [(self["status"], self["output"])]
        rows += [(name, f"{self[key]:,}") for key, name in _COUNTS.items() if self.get(key)]
        if sizes := self["sizes"]:
            noun = "clusters" if self["job"] == "cluster" else "labels"
            rows.append((noun, f"{len(sizes):,}, of {min(sizes):,} to {max(sizes):,} rows"))
        rows += [(name, f"{self[k]:.1%}") for k, name in _SHARES.items() if self[k] is not None]
        rows += zip(("figures", "thresholds"), trust(self), strict=False)
        rows.append(("seconds", f"{self['seconds']['total']:.1f}"))
        rows += [("warning", message) for message in self["warnings"]]
        cells = "".join(
            f'<tr><th>{name}</th><td style="text-align: left">{html.escape(value)}</td></tr>'
            for name, value in rows
        )
        # The classes keep MathJax from reading users' dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{cells}</table>'


@contextlib.contextmanager
def progress() -> Iterator[Listener]:
    """A listener that keeps one line up to date in a notebook, and is silent anywhere else."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield ignore
        return
    from IPython.display import display

    line = display({"text/plain": "l1dist: opening"}, raw=True, display_id=True)
    stage, left, began, shown = "", "", time.monotonic(), 0.0

    def listener(event: Event) -> None:
        nonlocal stage, left, shown
        if isinstance(event, TimeLeft):
            left = f", {event}"
        if isinstance(event, StageStarted):
            stage, shown, detail = event.stage, 0.0, ""
        elif isinstance(event, TasksDone):
            detail = f", {event.name} {event.done:,} of {event.total:,}"
        elif isinstance(event, IrlsStep):
            detail = f", step {event.step} changed {event.changing:.2%} of the labels"
        else:
            return
        if (now := time.monotonic()) - shown >= SECONDS_BETWEEN_UPDATES:
            shown = now
            text = f"l1dist: {stage}{detail} ({now - began:.0f} s{left})"
            line.update({"text/plain": text}, raw=True)

    try:
        yield listener
    finally:
        line.update({"text/plain": ""}, raw=True)
