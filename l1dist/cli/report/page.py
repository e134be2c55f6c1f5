"""One self-contained HTML page about a finished result."""

import base64
import hashlib
import json
from typing import Any

import jinja2
import numpy as np

from l1dist.store.results import Result

SCRIPTS = ("parts.js", "form.js", "rows.js", "map.js", "report.js")


def render(result: Result, data: dict[str, Any]) -> str:
    """The page. Its policy lets it run these scripts only, and fetch nothing."""
    from bokeh.resources import Resources

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("l1dist.cli.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number="{:,}".format, percent=_percent, json=as_json)
    scripts = ["\n".join(environment.get_template(name).render() for name in SCRIPTS)]
    if "x" in data["rows"]:
        scripts.insert(0, "\n".join(Resources("inline", components=["bokeh"]).js_raw))
        data = data | {"plot": _plot()}
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in scripts)
    return environment.get_template("report.html").render(
        data=data,
        summary=result.summary,
        settings={n: value for n, value in result.record["settings"].items() if value is not None},
        finished=result.record["finished"],
        scripts=scripts,
        allowed=" ".join(f"'sha256-{digest.decode()}'" for digest in digests),
    )


def _plot() -> Any:
    """Empty layers, which the page fills. Bokeh reads markup and TeX, so it is given no text."""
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
        min_border=0,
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
    """Safe inside a script element. An array's NaN is null."""

    def plain(values: np.ndarray) -> Any:
        if values.dtype.kind == "f":
            values = np.ma.masked_invalid(values.astype(float).round(4))
        return values.tolist()

    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=plain)
    return text.replace("<", "\\u003c")


def _percent(share: float) -> str:
    """To one decimal, but never rounding a few rows away to none or all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
