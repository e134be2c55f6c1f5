"""Several labels a row: l1dist beside one-against-the-rest logistic regression.

    python -m benchmarks.multi_label FOLDER

FOLDER has nlupp.npz and goemotions.npz: embeddings `X`, and `names[y]` as `a|b`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import l1dist

SETS, BUDGETS = ("nlupp", "goemotions"), (500, 1_500)


def load(path):
    with np.load(path) as file:
        cells = file["names"][file["y"]].tolist()
        return normalize(file["X"].astype(np.float32)), [
            [tag for tag in cell.split("|") if tag not in ("", "[]")] for cell in cells
        ]


def f1(truth, found):
    return np.array(
        [f1_score(truth, found, average=a, zero_division=0) for a in ("micro", "macro")]
    )


def ours(X, tags, given):
    labels = [None] * len(X)
    for row in given:
        labels[row] = tags[row]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "tags.zarr"
        l1dist.label(X, output, labels=labels, multi_label=True, metric="cosine", workers=0)
        return l1dist.load(output).table()


def logistic(X, Y, given, others):
    """The best F1 of plain and balanced fits at each C, chosen with hindsight."""
    Y = Y[:, np.argsort(~Y[given].any(axis=0), kind="stable")]
    seen, scores = Y[given].any(axis=0).sum(), []
    for C in (1, 10, 100):
        for weight in (None, "balanced"):
            model = OneVsRestClassifier(LogisticRegression(C=C, class_weight=weight, max_iter=500))
            found = np.zeros_like(Y[others])
            found[:, :seen] = model.fit(X[given], Y[given, :seen]).predict(X[others])
            scores.append(f1(Y[others], found))
    return np.max(scores, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    print("set, labelled rows: micro and macro F1; the peer's; sets right, mean confidence")
    for name in SETS:
        X, tags = load(options.folder / f"{name}.npz")
        Y = (columns := MultiLabelBinarizer()).fit_transform(tags)
        for budget in BUDGETS:
            figures = []
            for seed in range(options.draws):
                given, others = np.split(np.random.default_rng(seed).permutation(len(X)), [budget])
                table = ours(X, tags, given).iloc[others]
                found = columns.transform(table["label"])
                right = (found == Y[others]).all(axis=1).mean()
                peer = logistic(X, Y, given, others)
                figures.append([*f1(Y[others], found), *peer, right, table["confidence"].mean()])
            print(name, budget, np.mean(figures, axis=0).round(3), flush=True)


if __name__ == "__main__":
    main()
