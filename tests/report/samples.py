"""Made-up rows for the report's tests: four classes with awkward names, and 75 topics."""

import numpy as np
import pandas as pd

from tests.samples import blobs, few_labels

MARKUP = r"</script><img src=x onerror=alert(1)> $$\frac{$$ \(x\) @id"
X, y = blobs(640, centres=4)
for blob in range(4):  # paraphrases of one row, in the very middle
    middle = np.flatnonzero(y == blob)[60:75]
    X[middle] = X[y == blob].mean(axis=0) + X[middle] / 100 - X[middle].mean(axis=0) / 100
NAMES = np.array([MARKUP, "=1+1", '猫, "cat"', "dog"])
LABELLED = np.flatnonzero((few_labels(y, 25) >= 0) & (y < 3))  # nobody has seen a dog
WRONG, FREE = LABELLED[y[LABELLED] == 0][0], np.flatnonzero(y == 1)[-5:]
IDS = np.array([f"r{row}" for row in range(len(X))], object)
IDS[FREE] = ["=cmd|x", "007", "a;@b", "9007199254740993", 'it\'s, "so"']
TEXT = np.array(
    [f"{('ant', 'bee', 'cow', 'dog')[k]} w{row}x {MARKUP}" for row, k in enumerate(y)], "T"
)
TEXT[WRONG] = "long " * 600 + "ending"

_THINGS = [
    *["card", "transfer", "refund", "pin", "cash", "exchange", "account", "payment"],
    *["top_up", "statement", "loan", "cheque", "deposit", "wallet", "invoice"],
]
_TROUBLES = ["arrival", "declined", "fee", "limit", "pending"]
TOPICS = np.array([f"{thing}_{trouble}" for thing in _THINGS for trouble in _TROUBLES], object)
TOPICS[-1] = "an_invoice_that_was_paid_twice_and_has_not_been_refunded_after_thirty_working_days"
LINK = "https://example.com/help/" + "a1b2c3d4e5" * 12
TOPIC_OPTIONS = {"ids": "id", "text": "text", "words": 0, "keep": ["channel"]}


def topics_table(rows=2250, topics=75):
    """Return messages with the columns `id`, `text`, `channel`, `vector` and their true `topic`.

    Every seventh text says "can’t", and every fiftieth ends with a long link.
    """
    vectors, codes = blobs(rows, centres=topics, features=len(TOPICS), spread=1.3)
    texts = []
    for row, topic in enumerate(TOPICS[codes]):
        opening = "I can’t sort out my" if row % 7 == 0 else "Please help with my"
        ending = f" See {LINK}" if row % 50 == 0 else ""
        texts.append(f"{opening} {topic.replace('_', ' ')}, case {row}.{ending}")
    return pd.DataFrame(
        {
            "id": [f"m-{row}" for row in range(rows)],
            "text": texts,
            "channel": [("email", "chat", "phone")[row % 3] for row in range(rows)],
            "vector": list(vectors.astype(np.float32)),
            "topic": TOPICS[codes],
        }
    )


def wrong_labels(table, each=10):
    """Return labels for the first rows of each topic. A tenth of them name another topic."""
    labels = table.groupby("topic").head(each)[["id", "topic"]]
    labels = labels.rename(columns={"topic": "label"}).reset_index(drop=True)
    random = np.random.default_rng(0)
    for line in range(0, len(labels), 10):
        others = TOPICS[labels.loc[line, "label"] != TOPICS]
        labels.loc[line, "label"] = random.choice(others)
    return labels
