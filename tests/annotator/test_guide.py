"""The code blocks of docs/guide-annotator.md, with a server on loopback for the model."""

import itertools
import json

import pandas as pd

import l1dist
from tests.test_guide import blocks, follow  # noqa: F401

TOPICS = {
    "card": ["card was stolen", "card is blocked", "card is lost", "card has expired"],
    "refund": ["refund is late", "refund is wrong", "refund never came", "refund is missing"],
    "login": ["login fails", "login is forgotten", "login was reset", "login is locked"],
}


def test_the_guide_leads_from_texts_to_audited_labels_every_night(follow, serve, command):  # noqa: F811
    endings = ["", "!", " again", " now", "?", " today"]
    parts = itertools.product(endings, ["my", "our", "the", "her", "his", "a"], TOPICS.items())
    truth = {f"{who} {text}{end}": name for end, who, (name, some) in parts for text in some}
    tickets = pd.DataFrame({"text": list(truth)}).rename(index="t{}".format)
    tickets[:360].to_csv("tickets.csv", index_label="id")
    server = serve(lambda text, request: json.dumps({"label": truth[text]}))
    steps = [
        (language, code.replace("http://127.0.0.1:8000/v1", server.url))
        for language, code in blocks("guide-annotator.md")
    ]

    made = follow(steps)
    labels = pd.read_csv("labels.csv")
    assert (labels["label"] == labels["text"].map(truth)).mean() > 0.95
    assert len(server.texts) == len(pd.read_csv("answers.csv")) == 150
    counts = pd.read_csv("counts.csv")
    assert ((counts["low"] <= 120) & (counts["high"] >= 120)).all()
    assert l1dist.load("offline.zarr").summary["asked"] == 0
    assert made["summary"]["audit"]["accuracy"] > 0.9

    tickets.to_csv("tickets.csv", index_label="id")
    shown = command("run", "nightly.toml", "--set", "output=results/next.zarr", "--json")
    night = json.loads(shown.out)
    assert (night["asked"], night["compared"]) == (150, 360)
    assert (night["audit"]["by"], night["audit"]["rows"]) == ("annotator", 60)
    assert len(set(server.texts)) == 300
