"""One self-contained HTML page about a finished result."""

import json
import math
import re
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

# Longer lists fold away, in parts that open quickly. Past the last part, exports have the rest.
_ROWS_SHOWN, _ROWS_A_FOLD, _FOLDS = 10, 500, 20
# A class is pointed out if fewer of its held-out labels than this came out right.
_WEAK = 0.5


@dataclass(frozen=True)
class Group:
    """A class or a cluster. What was not measured is NaN or −1."""

    code: int
    size: int
    confidence: float
    agreement: float
    confused: int
    examples: list[str]


@dataclass(frozen=True)
class Point:
    """A row on the map, whose sides are 0 to 1."""

    x: float
    y: float
    code: int
    text: str


@dataclass(frozen=True)
class ReportData:
    """What a report shows. A code is a place in `names`, or −1 for unknown."""

    name: str
    job: str
    summary: dict[str, Any]
    settings: dict[str, Any]
    names: list[str]
    groups: list[Group]
    confidence_histogram: np.ndarray  # counts in equal bins over 0 to 1
    points: list[Point]
    rows: dict[str, list[dict[str, Any]]]  # the first lines of the tables that the result has
    moves: list[tuple[int, int, int]]  # the commonest changes: from, to, how many rows
    previous_sizes: list[int] | None


def render(data: ReportData) -> str:
    """The page. It needs no network and no script, and every value in it is escaped."""
    from l1dist.cli.report import figures  # matplotlib is slow to import

    summary = data.summary
    images = {"confidence": figures.confidence(data.confidence_histogram)}
    if summary.get("objective"):
        images["objective"] = figures.objective(summary["objective"], summary.get("rounds") or [])
    if summary.get("changing"):
        images["changing"] = figures.changing(summary["changing"])
    counts = zip_longest(data.previous_sizes or [], summary["sizes"], fillvalue=0)
    resized = [(code, before, now) for code, (before, now) in enumerate(counts) if before != now]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("l1dist.cli.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format,
        percent=_percent,
        duration=_duration,
        setting=_setting,
        colour=figures.colour,
        jointed=_jointed,
        short=_short,
        folds=_folds,
    )
    return environment.get_template("report.html").render(
        data=data,
        summary=summary,
        images=images,
        measured=any(not math.isnan(group.agreement) for group in data.groups),
        weak=[group for group in data.groups if group.agreement < _WEAK],
        thresholds={float(p): at for p, at in (summary.get("thresholds") or {}).items()},
        resized=sorted(resized, key=lambda line: -abs(line[2] - line[1]))[:_ROWS_A_FOLD],
        stages={stage: time for stage, time in summary["seconds"].items() if stage != "total"},
    )


def _folds(items: list) -> list[list]:
    starts = range(_ROWS_SHOWN, len(items), _ROWS_A_FOLD)[:_FOLDS]
    return [items[:_ROWS_SHOWN], *(items[start : start + _ROWS_A_FOLD] for start in starts)]


def _jointed(name: object) -> Markup:
    """Escaped, and free to break between the words of `a_long_name` or of a path."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])(?=.)", str(name)))


def _short(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return re.sub(r"\s\S{0,30}$", "", text[:length]) + "…"


def _percent(share: float) -> str:
    """To one decimal, but never rounding a few rows away to none or all."""
    if math.isnan(share):
        return "–"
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
