"""What makes a label usable: suspects, next rows, confidence, the second night, and `predict`."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet
from sklearn.metrics import normalized_mutual_info_score as nmi

import l1dist
from benchmarks.bench import Bench, command, read
from benchmarks.datasets import draw_labels
from benchmarks.measure import L1DIST


def labelled(bench: Bench, name: str, given: np.ndarray) -> Path:
    """The result of labelling a set, on a graph that is built once."""
    graph, output = bench.work / f"{name}-graph.zarr", bench.fresh("labelled")
    l1dist.build_graph(bench.stored(name), graph, workers=0, overwrite=True)
    l1dist.label(graph, output, bench.save("drawn", given), workers=0)
    return output


def ranked(bench: Bench, result: Path, table: str) -> np.ndarray:
    path = bench.work / "table.parquet"
    subprocess.run([*L1DIST, "export", result, path, "--table", table], check=True)
    return pyarrow.parquet.read_table(path)["id"].to_numpy()


def suspects(bench: Bench) -> dict:
    """The share of 300 wrong labels, among 1,000, that the first 300 suspects hold."""
    figures = {}
    for name in ("mnist50", "fashion50"):
        y, figures[name] = bench.load(name).y, []
        for seed in range(3):
            given = draw_labels(y, 100, seed, wrong=0.3)
            rows = ranked(bench, labelled(bench, name, given), "suspects")[:300]
            figures[name].append(round((given != y)[rows].sum() / 300, 3))
    return figures


def next_rows(bench: Bench) -> dict:
    """Points gained by 50 more labels, from 5 a class, on rows that neither choice labelled."""
    y, gains = bench.load("fashion50").y, []
    for seed in range(5):
        given = draw_labels(y, 5, seed)
        result = labelled(bench, "fashion50", given)
        before, offered = read(result / "labels"), ranked(bench, result, "next")[:50]
        drawn = np.random.default_rng(seed).choice(np.flatnonzero(given < 0), 50, replace=False)
        scored = given < 0
        scored[offered] = scored[drawn] = False
        for rows in (offered, drawn):
            more = np.where(np.isin(np.arange(len(y)), rows), y, given)
            after = read(labelled(bench, "fashion50", more) / "labels")
            gains.append(100 * ((after == y)[scored].mean() - (before == y)[scored].mean()))
    return {"next": np.mean(gains[::2]).round(2), "random": np.mean(gains[1::2]).round(2)}


def confidence(bench: Bench) -> dict:
    y, draws = bench.load("fashion50").y, []
    for seed in range(3):
        given = draw_labels(y, 100, seed)
        result = labelled(bench, "fashion50", given)
        wrong, sure = (
            (read(result / "labels") != y)[given < 0],
            read(result / "confidence")[given < 0],
        )
        draws.append([wrong.mean(), wrong[np.argsort(-sure)[: len(sure) // 2]].mean(), sure.mean()])
    names = ("error", "error_of_confident_half", "mean_confidence")
    return dict(zip(names, np.mean(draws, axis=0).round(4).tolist(), strict=True))


def second_night(bench: Bench) -> dict:
    """5% more rows arrive, and all are reshuffled."""
    data, random = bench.load("fashion50"), np.random.default_rng(0)
    first, second = random.permutation(70_000)[:66_667], random.permutation(70_000)

    def night(name: str, rows: np.ndarray, **options: object) -> tuple[dict, np.ndarray]:
        source, ids, output = (
            bench.save("rows", data.X[rows]),
            bench.save("ids", rows),
            bench.fresh(name),
        )
        summary = l1dist.cluster(source, output, 10, ids=ids, workers=0, **options)
        return summary, read(output / "labels")[np.argsort(rows)]

    before = night("first", first)[1]
    summary, after = night("second", second, previous=bench.work / "out-first.zarr")
    return {
        "old_rows_changed": (after[np.sort(first)] != before).mean(),
        "reported": summary["changed"],
        "nmi": nmi(data.y, after),
        "fresh_nmi": nmi(data.y, night("fresh", second)[1]),
    }


def misaligned(bench: Bench) -> dict:
    """`--min-agreement 0.6` on the right rows, and with half of them shuffled among themselves."""
    X, figures = bench.load("fashion50").X, {}
    order = np.arange(len(X))
    half = np.random.default_rng(0).choice(order, len(X) // 2, replace=False)
    order[np.sort(half)] = half
    for name, rows in {"aligned": X, "misaligned": X[order]}.items():
        words = [
            "label",
            bench.save("rows", rows),
            bench.fresh(),
            "--labels",
            bench.labels("fashion50"),
        ]
        words += ["--min-agreement", "0.6", "--workers", "0", "--json"]
        run = subprocess.run([*L1DIST, *words], stdout=subprocess.PIPE, check=False)
        figures[name] = {"exit": run.returncode, "agreement": json.loads(run.stdout)["agreement"]}
    return figures


def predict(bench: Bench) -> dict:
    """Accuracy on 10,000 random held-out rows, beside the run's own on the other 60,000."""
    data = bench.load("fashion50")
    new, old = np.split(np.random.default_rng(0).permutation(70_000), [10_000])
    given, result, output = draw_labels(data.y[old], 100, 0), bench.fresh(), bench.fresh("new")
    l1dist.label(bench.save("rows", data.X[old]), result, bench.save("drawn", given), workers=0)
    l1dist.predict(result, bench.save("new", data.X[new]), output, workers=0)
    return {
        "run": (read(result / "labels") == data.y[old])[given < 0].mean(),
        "predict": (read(output / "labels") == data.y[new]).mean(),
    }


if __name__ == "__main__":
    command([suspects, next_rows, confidence, second_night, misaligned, predict], __doc__)()
