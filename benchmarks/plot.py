"""Draw the scores that `benchmarks.quality` has stored: python -m benchmarks.plot FILE.png"""

import sys

import numpy as np
from matplotlib.figure import Figure

from benchmarks.datasets import WORK_FOLDER
from benchmarks.quality import CELLS, METHODS, SETS, Scores

STYLES = {"l1dist": ("o", "#1d4ed8"), "l1dist-no-l1": ("o", "#93c5fd")}
PEER_STYLES = [("s", "#ea580c"), ("^", "#16a34a"), ("D", "#9333ea"), ("v", "#6b7280")]


def main(path: str) -> None:
    scores, figure = Scores(WORK_FOLDER / "quality.json"), Figure((11, 5.5), layout="constrained")
    panels = {"cluster": ("nmi", "Clustering: NMI"), "label": ("accuracy", "Labelling: accuracy")}
    for axes, (task, (measure, title)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        rows = [(name, cell) for name in SETS[task] for cell in CELLS[task]]
        peers = [m for m in METHODS[task] if not m.startswith("l1dist") and m != "poisson-mbo"]
        styles = dict(zip(peers, PEER_STYLES, strict=True)) | dict(reversed(STYLES.items()))
        for method, (marker, colour) in styles.items():
            values = [scores.mean(task, *row, method, measure) for row in rows]
            axes.plot(values, np.arange(len(rows)), marker, color=colour, label=method)
        names = [name if task == "cluster" else f"{name}, {cell}" for name, cell in rows]
        axes.set(yticks=range(len(rows)), yticklabels=names, title=title, xlim=(0, 1))
        axes.invert_yaxis()
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
