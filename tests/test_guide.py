"""The walk-throughs' code blocks, run in order in an empty folder, and the reference's lists."""

import itertools
import json
import re
import shlex
from pathlib import Path

import anndata
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import l1dist
from l1dist.checks import catalogue
from l1dist.cli.commands import cli
from tests.samples import blobs, few_labels

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def follow(command, tmp_path, monkeypatch):
    """Runs blocks, and returns their variables. `person` gets each form that was exported."""
    monkeypatch.chdir(tmp_path)

    def run(steps, person=lambda path: None):
        names = {}
        for language, code in steps:
            if language == "python":
                exec(code, names)
            elif language in ("toml", "csv"):
                Path("classes.csv" if language == "csv" else code.split()[1]).write_text(code)
            elif language == "sh":
                for line in code.splitlines():
                    program, *words = shlex.split(line, comments=True)
                    assert program == "l1dist"
                    command(*words)
                    if "--for-review" in words:
                        person(words[2])
        return names

    return run


def test_the_guide_leads_from_parquet_to_a_reviewed_nightly_job(follow, command):
    made = follow(blocks("guide.md"))
    messages = made["messages"].assign(topic=made["topic"]).set_index("id")

    def accuracy(table):
        return (table["label"].to_numpy() == messages["topic"][table["id"]].to_numpy()).mean()

    first, corrected = pd.read_csv("all.csv"), pd.read_csv("reviews/01-suspects.csv").iloc[0]
    assert first["text"].tolist() == messages["text"][:700].tolist()
    assert 0.65 < accuracy(first) < 0.8  # all but the topic that has no label
    assert (corrected["given"], corrected["label"]) == ("refund", "card")
    assert (pd.read_csv("changed.csv")["label"] == "delivery").mean() > 0.9

    accepted = pd.read_csv("accepted.csv")
    assert accuracy(accepted) > 0.95
    assert accepted["accepted"].mean() > 0.8
    assert corrected["id"] not in made["result"].table("suspects")["id"].tolist()

    night = json.loads(command("status", "results/trial.zarr", "--json").out)
    assert (night["rows"], night["compared"]) == (740, 690)
    assert night["changed"] < 0.05
    assert night["audit"]["accuracy"] > 0.95
    assert any("labels were skipped" in warning for warning in night["warnings"])
    assert accuracy(pd.read_csv("new.csv")) > 0.9


def test_the_walk_through_finds_the_topics(follow):
    made = follow(blocks("guide.md")[:1] + blocks("guide-clusters.md"))
    assert adjusted_rand_score(made["topic"][:700], l1dist.load("four.zarr").table()["label"]) > 0.9
    assert pd.read_csv("groups.csv")["keywords"].str.contains("parcel|courier").any()


def test_the_walk_through_transfers_cell_types(follow):
    kind = follow(blocks("guide-cells.md"))["kind"]
    for column in ("predicted", "from_atlas"):
        assert (anndata.read_h5ad("new.h5ad").obs[column].cat.codes == kind[300:]).all()


def test_the_walk_through_leads_from_texts_to_named_classes_and_an_audit(follow):
    things = {
        "card": ["card was stolen", "card is blocked", "card is lost", "card has expired"],
        "refund": ["refund is late", "refund is wrong", "refund never came", "refund is missing"],
        "login": ["password fails", "password is forgotten", "password was reset", "login fails"],
    }
    wrap = itertools.product(["my", "our", "the", "her", "his"], ["", "!", " again", " now", "?"])
    rows = [(f"{a} {text}{b}", k) for a, b in wrap for k, some in things.items() for text in some]
    tickets = pd.DataFrame(rows, columns=["text", "truth"]).rename(index="t{}".format)
    tickets[["text"]].to_csv("tickets.csv", index_label="id")

    def person(path):
        book = openpyxl.load_workbook(path)
        header, *lines = book.active.rows
        for line in lines:
            cell = {name.value: cell for name, cell in zip(header, line, strict=True)}
            if "name" in cell:
                examples = cell["examples"].value
                cell["name"].value = next(
                    k for k in things if any(t in examples for t in things[k])
                )
            else:
                cell["label"].value = tickets["truth"][cell["id"].value]
        book.save(path)

    follow(blocks("guide-texts.md"), person)
    assert l1dist.load("labelled.zarr").summary["thresholds"]["0.9"] is None
    assert l1dist.load("audited.zarr").summary["audit"]["accuracy"] > 0.95
    assert l1dist.load("audited.zarr").summary["thresholds"]["0.9"] is not None
    assert l1dist.load("results/*.zarr").summary["audit"]["accuracy"] > 0.95
    for table in (pd.read_csv("answers.csv"), l1dist.load("described.zarr").table()):
        assert (table["label"] == tickets["truth"].to_numpy()).mean() > 0.95


def test_every_check_is_listed_and_documented():
    names = set(catalogue.names())
    source = "".join(path.read_text() for path in Path(l1dist.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'(?:Finding|\.doubt)\(\s*"([\w-]+)"', source)) <= names
    assert set(re.findall(r"^\| `([\w-]+)`", (DOCS / "checks.md").read_text(), re.M)) == names


def test_the_reference_has_every_command_flag_and_summary_key(jobs):
    reference = (DOCS / "reference.md").read_text()
    pages = reference + (DOCS / "tables.md").read_text()
    for name, command in cli.commands.items():
        assert f"`l1dist {name}" in reference
        flags = [p.opts[0] for p in command.params if p.opts[0].startswith("--")]
        assert [flag for flag in flags if flag not in pages] == []
    X, y = blobs(100)
    jobs.label(X, few_labels(y))
    keys = set(jobs.summary)
    jobs.cluster(X)
    jobs.cluster(X, previous=jobs.output)
    section = reference.partition("### The summary")[2].partition("\n## ")[0]
    assert keys | set(jobs.summary) <= set(re.findall(r"`(\w+)`", section))
