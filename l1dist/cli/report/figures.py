"""The report's figures, as data URIs. They hold no text of the user's: names stay in the page."""

import base64
import colorsys
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

UNKNOWN_COLOUR = "#c3c8d0"
_ACCENT, _INK, _GRID = "#2f6fbd", "#566070", "#e4e7ec"
# Without its grey, which would pass for unknown.
_PALETTE = [to_hex(colour) for name, colour in TABLEAU_COLORS.items() if name != "tab:gray"]
# Stepping round the hue circle by this much keeps any run of labels well apart.
_GOLDEN_RATIO = 0.618034


def colour(label: int) -> str:
    """The colour of a label index."""
    if label < 0:
        return UNKNOWN_COLOUR
    if label < len(_PALETTE):
        return _PALETTE[label]
    lightness = (0.25, 0.68, 0.45)[label % 3]
    return to_hex(colorsys.hls_to_rgb(label * _GOLDEN_RATIO % 1, lightness, 0.65))


def objective(values: Sequence[float], rounds: Sequence[int]) -> str:
    """One line for each round, since the objective is comparable only within a round."""
    axes = _axes("step", "objective")
    steps = np.arange(1, len(values) + 1)
    for part in np.split(np.arange(len(values)), np.cumsum(rounds, dtype=int)):
        if part.size:
            axes.plot(steps[part], np.asarray(values, float)[part], ".-", color=_ACCENT)
            if part[0]:
                axes.axvline(part[0] + 0.5, color=_INK, linewidth=0.6, linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _uri(axes)


def changing(shares: Sequence[float]) -> str:
    axes = _axes("step", "labels changed")
    axes.plot(range(1, len(shares) + 1), shares, ".-", color=_ACCENT, clip_on=False)
    axes.set_ylim(0, None if any(shares) else 0.01)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _uri(axes)


def confidence(counts: np.ndarray) -> str:
    """A histogram from the counts of equal bins over 0 to 1."""
    axes = _axes("confidence", "rows")
    width = 1 / len(counts)
    axes.bar((np.arange(len(counts)) + 0.5) * width, counts, 0.9 * width, color=_ACCENT)
    axes.set(xlim=(0, 1), ylim=(0, None if counts.any() else 1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return _uri(axes)


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(5.2, 2.8), layout="constrained").add_subplot()
    axes.set_xlabel(x, color=_INK)
    axes.set_ylabel(y, color=_INK)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(UNKNOWN_COLOUR)
    axes.tick_params(colors=_INK, length=0, labelsize=9)
    axes.grid(axis="y", color=_GRID)
    axes.set_axisbelow(True)
    return axes


def _uri(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    file = io.BytesIO()
    axes.figure.savefig(file, format="png", dpi=180, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
