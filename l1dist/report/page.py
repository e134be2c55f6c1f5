"""Filling the report's templates, which gives one HTML page that needs no other file."""

import base64
import dataclasses
import hashlib
import json
from typing import Any

import jinja2
import numpy as np

from l1dist.store.results import Result


def render(result: Result, data: dict[str, Any]) -> str:
    """Return the page. Its security policy lets it run its own scripts only, and fetch nothing."""
    from bokeh.resources import Resources

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("l1dist.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number="{:,}".format, percent=_percent, json=as_json)
    scripts = [environment.get_template("scripts.js").render()]
    has_map = "x" in data["rows"]
    if has_map:
        bokeh = Resources("inline", components=["bokeh"])
        scripts.insert(0, "\n".join(bokeh.js_raw))
        data = data | {"plot": _plot()}
    settings = result.settings
    return environment.get_template("report.html").render(
        data=data,
        summary=result.summary,
        settings={name: value for name, value in settings.items() if value is not None},
        finished=result.finished,
        scripts=scripts,
        allowed=" ".join(_policy_hash(script) for script in scripts),
    )


def _policy_hash(script: str) -> str:
    """Return the entry of a Content Security Policy that allows this script."""
    digest = hashlib.sha256(script.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _plot() -> Any:
    """Return an empty Bokeh plot as JSON, which the page's script fills with the map.

    Bokeh interprets markup and TeX, so it is never given a user's text.
    """
    from bokeh.embed import json_item
    from bokeh.models import ColumnDataSource, Range1d
    from bokeh.plotting import figure

    plot: Any = figure(
        x_range=Range1d(name="x"),
        y_range=Range1d(name="y"),
        x_axis_type=None,
        y_axis_type=None,
        tools="pan,wheel_zoom",
        active_scroll="wheel_zoom",
        toolbar_location=None,
        sizing_mode="stretch_both",
        # Bokeh does not wipe the outermost pixels of its canvas, so no dot may reach them.
        min_border=2,
        background_fill_color=None,
        border_fill_color=None,
        outline_line_color=None,
        lod_factor=4,
        lod_timeout=150,
    )
    source = ColumnDataSource({"x": [], "y": [], "colour": []}, name="source")
    dots = plot.scatter(source=source, x="x", y="y", fill_color="colour", line_color=None)
    dots.glyph.name = "dots"
    return json_item(plot)


def as_json(value: Any) -> str:
    """Return JSON that is safe inside a script element. `value` may hold arrays and records."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_as_plain)
    return text.replace("<", "\\u003c")


def _as_plain(value: Any) -> Any:
    """Return a record as a dictionary, or an array as a list."""
    if dataclasses.is_dataclass(value):
        return vars(value)
    return _array_as_list(value)


def _array_as_list(values: np.ndarray) -> Any:
    """Return an array as a list, with floats rounded and with None for NaN."""
    if values.dtype.kind == "f":
        values = np.ma.masked_invalid(values.astype(float).round(4))
    return values.tolist()


def _percent(share: float) -> str:
    """Return a percentage with one decimal, which never rounds a few rows away to none or all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}"
