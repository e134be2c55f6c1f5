"""Whether a label job's figures hold: its checks, thresholds, audits and votes.

    python -m benchmarks.trust DATA_FOLDER [CASE]...

The cases are checks, thresholds, audits, new-classes, sizes, confusions and sources.

Keyword labels need the texts, as text/NAME.tsv.gz in DATA_FOLDER.
"""

import gzip
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import beta
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import l1dist
from benchmarks import datasets
from benchmarks.bench import Bench, command, read
from l1dist.evaluation import audits as auditing
from l1dist.evaluation import class_sizes, populations
from l1dist.evaluation.arrivals import Arrivals, stamp_of_first
from l1dist.evaluation.audits import AuditLines, Findings
from l1dist.evaluation.class_sizes import Bounds, ClassQuality, RowCounts
from l1dist.evaluation.precision import calibrated
from l1dist.labels.given import Audit

Array = np.ndarray

SETS = ("banking77", "stackoverflow", "atis")
RELIABILITIES = {"good": 0.9, "fair": 0.7, "poor": 0.4}
AUDITS, AUDITED = 100, 400


def run(bench: Bench, name: str, labels: Any) -> tuple[dict, Array, Array]:
    """The summary, and whether each row is right, and its confidence. The graph is built once."""
    data, graph, output = bench.load(name), bench.work / f"{name}-graph.zarr", bench.fresh("trust")
    if not graph.exists():
        options = {} if data.X is None else {"metric": data.metric}
        l1dist.build_graph(data.W if data.X is None else data.X, graph, workers=0, **options)
    summary = l1dist.label(graph, output, labels, workers=0)
    answers = np.append(read(output / "classes").astype(int), -1)[read(output / "labels")]
    return summary, answers == data.y, read(output / "confidence")


def labels_at(y: Array, rows: Array) -> Array:
    return np.where(np.isin(np.arange(len(y)), rows), y, -1)


def uniform(y: Array, per_class: int, random: np.random.Generator) -> Array:
    return labels_at(y, random.choice(len(y), per_class * (y.max() + 1), replace=False))


def spoilt(given: Array, right: float, random: np.random.Generator) -> Array:
    other = (given + random.integers(1, given.max() + 1, len(given))) % (given.max() + 1)
    return np.where((given < 0) | (random.random(len(given)) < right), given, other)


def by_keyword(bench: Bench, name: str, random: np.random.Generator) -> Array:
    """For each class, up to 20 rows that have its most telling word, whatever their class."""
    data = bench.load(name)
    with gzip.open(bench.data / "text" / f"{name}.tsv.gz", "rt", newline="\n") as file:
        texts = [line.split("\t", 1)[1] for line in file]
    with np.load(bench.data / f"{name}.npz") as file:  # a hard set's rows were shuffled
        text_of = {
            row.tobytes(): text for row, text in zip(file["X"].astype("f4"), texts, strict=True)
        }
    words = CountVectorizer(binary=True).fit_transform(text_of[row.tobytes()] for row in data.X)
    hits = (words.T @ np.eye(data.classes)[data.y]).T
    given = np.full(len(data.y), -1)
    for code, word in enumerate((hits**2 / hits.sum(axis=0)).argmax(axis=1)):
        rows = words[:, word].nonzero()[0]
        given[random.permutation(rows[given[rows] < 0])[:20]] = code
    return given


def draws(bench: Bench, name: str, seed: int) -> Iterator[tuple[str, Array]]:
    data, random = bench.load(name), np.random.default_rng(seed)
    y, members = data.y, [np.flatnonzero(data.y == code) for code in range(data.classes)]
    central = [rows[np.argsort(-data.X[rows] @ data.X[rows].mean(axis=0))] for rows in members]
    halves = [random.permutation(rows[: max(10, len(rows) // 2)])[:20] for rows in central]
    missing = random.permutation(data.classes)[: data.classes // 8]
    yield "random, 30 a class", uniform(y, 30, random)
    yield "30 of each class", datasets.draw_labels(y, 30, seed)
    yield "10 of each class", datasets.draw_labels(y, 10, seed)
    yield "keyword", by_keyword(bench, name, random)
    yield "10 most typical", labels_at(y, np.concatenate([rows[:10] for rows in central]))
    yield "20 of the typical half", labels_at(y, np.concatenate(halves))
    yield (
        "an eighth of the classes missing",
        np.where(np.isin(y, missing), -1, uniform(y, 30, random)),
    )


def thresholds(bench: Bench, names: tuple[str, ...] = SETS, seed: int = 0) -> dict:
    """The true precision above the 0.9 threshold, where one is given."""
    figures = {}
    for name in names:
        for kind, given in draws(bench, name, seed):
            summary, right, confidence = run(bench, name, given)
            at, free = summary["thresholds"]["0.9"], given < 0
            figures[f"{name}: {kind}"] = {
                "representative": summary["representative"],
                "agreement": round(summary["agreement"], 3),
                "accuracy": round(right[free].mean(), 3),
                "share": at and at["share"],
                "precision": at and round(right[free & (confidence >= at["confidence"])].mean(), 3),
            }
    return figures


def calibration_error(confidence: Array, right: Array) -> float:
    bins = (confidence * 10).astype(int).clip(0, 9)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(bins))


def judged(right: Array, confidence: Array, forms: dict[str, Array]) -> tuple[Findings, Array]:
    """Returns the findings from some forms, given by their stamps, and the rows that they cover."""
    form_of = {row: stamp for stamp, rows in reversed(forms.items()) for row in rows.tolist()}
    rows = np.array(sorted(form_of))
    audit = Audit(rows, [()] * len(rows), [form_of[row] for row in rows])
    history = Arrivals.without_history(None, len(right))
    coverage = populations.cover(audit, rows >= 0, np.ones(len(right), bool), history, None)
    blank = np.zeros(len(rows), bool)
    lines = AuditLines(rows, rows, rows, confidence[rows], right[rows], blank, coverage.weights)
    return auditing.judge(np.arange(len(right)), confidence, lines, coverage), coverage.dense.rows


def audited(right: Array, confidence: Array) -> dict:
    random, found, failed = np.random.default_rng(0), [], Counter[float]()
    for _ in range(AUDITS):
        rows = random.choice(len(right), AUDITED, replace=False)
        audit, _ = judged(right, confidence, {stamp_of_first(None, len(right)): rows})
        sure, (low, high) = calibrated(audit.curve, confidence), audit.figures["interval"]
        given = {float(level): at for level, at in audit.thresholds.items() if at}
        fails = [p for p, at in given.items() if right[sure >= at["confidence"]].mean() < p]
        failed.update(fails)
        found.append([low <= right.mean() <= high, 0.9 in given, calibration_error(sure, right)])
    covered, offered, error = np.transpose(found)
    return {
        "accuracy": round(right.mean(), 3),
        "surest_third": round(right[np.argsort(-confidence)[: len(right) // 3]].mean(), 3),
        "interval_holds": int(covered.sum()),
        "thresholds_fail": dict(failed),
        "threshold_given": int(offered.sum()),
        "calibration_error_before": round(calibration_error(confidence, right), 3),
        "calibration_error": {"mean": round(error.mean(), 3), "worst": round(error.max(), 3)},
    }


def audits(bench: Bench) -> dict:
    """Of 100 audits of a run from keyword labels. They share the run, since none teaches it."""
    figures = {}
    for name in SETS:
        given = by_keyword(bench, name, np.random.default_rng(0))
        _, right, confidence = run(bench, name, given)
        figures[name] = audited(right[given < 0], confidence[given < 0])
    return figures


def nights(right: Array, confidence: Array, old: int, fresh: int) -> dict:
    """Returns how often the figures hold, if a form of the `old` first rows has `fresh` more."""
    random = np.random.default_rng(0)
    intervals = 0
    given = Counter[str]()
    failed = Counter[str]()
    for _ in range(AUDITS):
        forms = {
            stamp_of_first(None, old): random.choice(old, AUDITED, replace=False),
            stamp_of_first(None, len(right)): random.choice(len(right), fresh, replace=False),
        }
        audit, covered = judged(right, confidence, forms)
        low, high = audit.figures["interval"]
        intervals += int(low <= right.mean() <= high)
        sure = calibrated(audit.curve, confidence)
        for level, at in audit.thresholds.items():
            if at:
                given[level] += 1
                accepted = covered & (sure >= at["confidence"])
                failed[level] += int(right[accepted].mean() < float(level))
    return {"interval_holds": intervals, "thresholds_given": given, "thresholds_fail": failed}


def new_classes(bench: Bench) -> dict:
    """Of 100 nights on which an eighth of the classes arrive after the audit.

    The nights of a set share one run, since no audit teaches it.
    """
    figures = {}
    for name in SETS:
        y = bench.load(name).y
        random = np.random.default_rng(0)
        is_new = np.isin(y, random.permutation(y.max() + 1)[: (y.max() + 1) // 8])
        given = np.where(is_new, -1, uniform(y, 20, random))
        _, right, confidence = run(bench, name, given)
        old = np.flatnonzero((given < 0) & ~is_new)
        rows = np.append(old, np.flatnonzero(is_new))
        figures[f"{name}: new rows"] = round(1 - len(old) / len(rows), 3)
        for fresh in (0, 50, 200, AUDITED):
            found = nights(right[rows], confidence[rows], len(old), fresh)
            figures[f"{name}: {fresh} fresh lines"] = found
    return figures


@dataclass(frozen=True)
class Labelling:
    """The true and the published class of each row that an audit can draw, and its confidence."""

    y: Array
    answer: Array
    confidence: Array
    classes: int

    @classmethod
    def of(cls, bench: Bench, name: str, given: Array, rows: Array) -> "Labelling":
        """Run the job, and return its answers for `rows`."""
        _, _, confidence = run(bench, name, given)
        output = bench.work / "out-trust.zarr"
        answer = np.append(read(output / "classes").astype(int), -1)[read(output / "labels")]
        y = bench.load(name).y
        return cls(y[rows], answer[rows], confidence[rows], y.max() + 1)

    def counts(self, codes: Array) -> Array:
        return np.bincount(codes[codes >= 0], minlength=self.classes)

    def audited(self, forms: dict[str, Array], is_skipped: Array) -> ClassQuality:
        """Return the figures that some forms give. The auditor leaves some rows blank."""
        form_of = {row: stamp for stamp, rows in reversed(forms.items()) for row in rows.tolist()}
        rows = np.array(sorted(form_of))
        audit = Audit(rows, [()] * len(rows), [form_of[row] for row in rows])
        everyone = np.ones(len(self.y), bool)
        history = Arrivals.without_history(None, len(self.y))
        coverage = populations.cover(audit, rows >= 0, everyone, history, None)
        blank = is_skipped[rows]
        truth = np.where(blank, -1, self.y[rows])
        answer = self.answer[rows]
        right = ~blank & (truth == answer)
        lines = AuditLines(
            rows,
            truth[:, None],
            answer[:, None],
            self.confidence[rows],
            right,
            blank,
            coverage.weights,
        )
        lost = auditing.judge(np.arange(len(self.y)), self.confidence, lines, coverage).lost

        is_open = everyone.copy()
        is_open[rows[~blank]] = False
        covered = self.answer[is_open & coverage.whole.rows]
        later = self.answer[is_open & ~coverage.whole.rows]
        known = self.counts(truth)
        counts = RowCounts(
            Bounds(known, known, known),
            len(covered),
            self.counts(covered),
            len(later),
            self.counts(later),
        )
        return class_sizes.measure(lines, lost, coverage, counts)


def of_sizes(labelling: Labelling, forms: dict[int, int], skipped: float = 0) -> dict:
    """Return how the intervals of 100 audits fare.

    `forms` says how many rows are drawn from so many first rows. The auditor leaves the share
    `skipped` of the rows blank: those with the least confidence. Widths are measured against
    Jeffreys' interval from the last form alone, which must be of all rows.
    """
    random = np.random.default_rng(0)
    rows = len(labelling.y)
    true = labelling.counts(labelling.y)
    is_skipped = labelling.confidence < np.quantile(labelling.confidence, skipped)
    holds = []
    widths = []
    errors = []
    lowest = rows
    for _ in range(AUDITS):
        drawn = {
            stamp_of_first(None, among): random.choice(among, count, replace=False)
            for among, count in forms.items()
        }
        found = labelling.audited(drawn, is_skipped)
        *_, last = drawn.values()
        hits = labelling.counts(labelling.y[last])
        low, high = beta.interval(0.95, hits + 0.5, len(last) - hits + 0.5)
        holds.append((found.low <= true) & (true <= found.high))
        widths.append((found.high - found.low) / (rows * (high - low)))
        errors.append(np.abs(found.estimate - true))
        lowest = min(lowest, found.low.min())
    return {
        "holds": round(np.mean(holds), 3),
        "holds_for_worst_class": round(np.mean(holds, axis=0).min(), 2),
        "width": round(np.median(widths), 2),
        "lowest": int(lowest),
        "error_of_estimate": round(np.mean(errors)),
        "error_of_size": round(np.abs(labelling.counts(labelling.answer) - true).mean()),
    }


def sizes(bench: Bench, names: tuple[str, ...] = SETS) -> dict:
    """Whether the intervals of the table `classes` hold the true sizes, and how wide they are.

    They are of the rows without a label. The audits of a run share it, since none teaches it.
    """
    figures = {}
    for name in names:
        y = bench.load(name).y
        random = np.random.default_rng(0)
        kinds = {
            "5 of each": datasets.draw_labels(y, 5, 0),
            "keyword": by_keyword(bench, name, random),
        }
        for kind, given in kinds.items():
            free = np.flatnonzero(given < 0)
            labelling = Labelling.of(bench, name, given, free)
            one_form = {len(free): AUDITED}
            figures[f"{name}: {kind}"] = of_sizes(labelling, one_form)
            if kind == "5 of each":
                figures[f"{name}: 3% blank"] = of_sizes(labelling, one_form, skipped=0.03)

        # The rows of an eighth of the classes arrive after the first form, and have no labels.
        is_new = np.isin(y, random.permutation(y.max() + 1)[: (y.max() + 1) // 8])
        given = np.where(is_new, -1, kinds["5 of each"])
        old = np.flatnonzero((given < 0) & ~is_new)
        rows = np.append(old, np.flatnonzero(is_new))
        labelling = Labelling.of(bench, name, given, rows)
        figures[f"{name}: new classes"] = of_sizes(labelling, {len(old): AUDITED, len(rows): 100})
    return figures


def confusions(bench: Bench, names: tuple[str, ...] = SETS) -> dict:
    """How many pairs `confused_with` names, and how many of them occur on no unlabelled row.

    Only the classes with as many unlabelled rows as labels count: in others a pair could not show.
    """
    figures = {}
    for name in names:
        y = bench.load(name).y
        for per_class, wrong in ((10, 0.0), (30, 0.0), (30, 0.2)):
            given = datasets.draw_labels(y, per_class, 0, wrong)
            labelling = Labelling.of(bench, name, given, np.flatnonzero(given < 0))
            occurring = set(zip(labelling.y.tolist(), labelling.answer.tolist(), strict=True))
            table = l1dist.load(bench.work / "out-trust.zarr").table("classes")
            named = table[["label", "confused_with"]].dropna().astype(int)
            pairs = set(named.itertuples(index=False, name=None))
            free = labelling.counts(labelling.y)
            pairs = {pair for pair in pairs if free[pair[0]] >= per_class}
            found = {"named": len(pairs), "never": len(pairs - occurring)}
            figures[f"{name}: {per_class} of each, {wrong:.0%} wrong"] = found
    return figures


def crowdlab(X: Array, votes: Array) -> tuple[Array, Array]:
    """The majority's labels and CROWDLAB's, with logistic regression as its classifier."""
    from cleanlab import multiannotator

    majority = multiannotator.get_majority_vote_label(votes, verbose=False)
    P = np.zeros((len(X), votes.max() + 1))
    model = LogisticRegression(C=10, max_iter=300)
    P[:, np.unique(majority)] = cross_val_predict(model, X, majority, cv=3, method="predict_proba")
    found = multiannotator.get_label_quality_multiannotator(votes, P, verbose=False)
    return majority, found["label_quality"]["consensus_label"].to_numpy()


def sources(bench: Bench, names: tuple[str, ...] = SETS, seed: int = 0) -> dict:
    """Three sources label the same 20 rows a class. The accuracy on the others, by their labels."""
    figures = {}
    for name in names:
        data, random = bench.load(name), np.random.default_rng(seed)
        clean = uniform(data.y, 20, random)
        rows = np.flatnonzero(clean >= 0)
        votes = {source: spoilt(clean, r, random)[rows] for source, r in RELIABILITIES.items()}
        kinds = {"clean": clean, "majority": clean.copy(), "crowdlab": clean.copy()}
        present, codes = np.unique(np.column_stack(list(votes.values())), return_inverse=True)
        kinds["majority"][rows], kinds["crowdlab"][rows] = present[
            list(crowdlab(data.X[rows], codes))
        ]
        kinds["votes"] = pd.DataFrame({"id": rows, **votes}).melt("id", None, "source", "label")
        found = {k: round(run(bench, name, v)[1][clean < 0].mean(), 4) for k, v in kinds.items()}
        table = l1dist.load(bench.work / "out-trust.zarr").table("sources")
        figures[name] = found | dict(
            zip(table["source"], table["reliability"].round(3), strict=True)
        )
    return figures


def checks(bench: Bench) -> dict:
    """Which ordinary jobs a check stops (none should), and which shuffled ones none does."""
    figures: dict[str, list] = {"stopped": [], "missed": []}
    others = (
        *datasets.HARD_SETS,
        *datasets.BATCHED_SETS,
        *datasets.POINT_FILES,
        *datasets.GRAPH_FILES,
    )
    for name in (*datasets.EMBEDDING_SETS, *others):
        random = np.random.default_rng(0)
        clean = uniform(bench.load(name).y, 20, random)
        kinds = {"clean": clean, "shuffled": random.permutation(clean)}
        if name in datasets.EMBEDDING_SETS:
            kinds["30% wrong"] = spoilt(clean, 0.7, random)
        for kind, given in kinds.items():
            try:
                run(bench, name, given)
            except l1dist.L1DistError as error:
                figures["stopped"] += [f"{name}, {kind}: {error}"] * (kind != "shuffled")
            else:
                figures["missed"] += [f"{name}, {(given >= 0).sum()} labels"] * (kind == "shuffled")
    return figures


if __name__ == "__main__":
    command([checks, thresholds, audits, new_classes, sizes, confusions, sources], __doc__)()
