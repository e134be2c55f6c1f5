"""One self-contained HTML page about a finished result."""

import json
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

import jinja2
import numpy as np

# Longer lists fold away, so that 1,000 clusters do not bury the rest of the page.
_ROWS_SHOWN = 12


@dataclass(frozen=True)
class ReportData:
    """What a report shows. Lists by label, like `summary["sizes"]`, are indexed as `names` is."""

    name: str
    job: Literal["cluster", "label", "predict"]
    summary: dict[str, Any]
    settings: dict[str, Any]
    names: list[str]
    confidence_histogram: np.ndarray  # counts in equal bins over 0 to 1
    points: np.ndarray | None  # (m, 2): a sample of the rows
    point_labels: np.ndarray  # (m,), -1 where unknown
    suspects: list[dict[str, Any]]  # the most urgent: id, label (the model's), given, score
    suspect_count: int
    previous_sizes: list[int] | None


@dataclass(frozen=True)
class _Group:
    """A class or a cluster."""

    name: str
    colour: str
    size: int
    before: int

    @property
    def growth(self) -> int:
        return self.size - self.before


def render(data: ReportData) -> str:
    """The page. It needs no network and no script, and every value in it is escaped."""
    from l1dist.commands.report import (
        figures,  # matplotlib is slow to import, and only reports need it
    )

    summary = data.summary
    counts = zip_longest(summary["sizes"], data.previous_sizes or [], fillvalue=0)
    groups = [
        _Group(data.names[i] if i < len(data.names) else str(i), figures.colour(i), size, before)
        for i, (size, before) in enumerate(counts)
    ]
    images = {"confidence": figures.confidence(data.confidence_histogram)}
    if summary.get("objective"):
        images["objective"] = figures.objective(summary["objective"], summary.get("rounds") or [])
    if summary.get("changing"):
        images["changing"] = figures.changing(summary["changing"])
    if data.points is not None and len(data.points):
        images["picture"] = figures.picture(data.points, data.point_labels)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("l1dist.commands.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format, percent=_percent, duration=_duration, setting=_setting
    )
    return environment.get_template("report.html").render(
        data=data,
        summary=summary,
        images=images,
        groups=sorted(groups[: len(summary["sizes"])], key=lambda group: -group.size),
        moved=sorted((g for g in groups if g.growth), key=lambda group: -abs(group.growth)),
        stages={stage: time for stage, time in summary["seconds"].items() if stage != "total"},
        unknown_colour=figures.UNKNOWN_COLOUR,
        shown=_ROWS_SHOWN,
    )


def _percent(share: float) -> str:
    """To one decimal, but never rounding a few rows away to none or all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _setting(value: object) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
