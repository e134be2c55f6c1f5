"""The guide's code blocks, run in order in an empty folder, and the reference's lists."""

import json
import re
import shlex
from pathlib import Path

import anndata
import pandas as pd

import l1dist
from l1dist.cli import cli
from l1dist.models.clustering.methods import METHODS as CLUSTERING
from l1dist.models.labelling.methods import METHODS as LABELLING
from tests.samples import blobs, few_labels

DOCS = Path(__file__).parents[1] / "docs"


def test_the_guide_leads_from_parquet_to_a_reviewed_nightly_job(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = {}
    guide = (DOCS / "guide.md").read_text()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", guide, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, names := {})
            made = names | made
        elif language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "sh":
            for program, *words in map(shlex.split, code.splitlines()):
                assert program == "l1dist"
                command(*words)
    messages = made["messages"].assign(topic=made["topic"]).set_index("id")

    def accuracy(table):
        return (table["label"].to_numpy() == messages["topic"][table["id"]].to_numpy()).mean()

    first, corrected = pd.read_csv("all.csv"), pd.read_csv("suspects.csv").iloc[0]
    assert first["text"].tolist() == messages["text"][:700].tolist()
    assert 0.65 < accuracy(first) < 0.8  # all but the topic that has no label
    assert (corrected["given"], corrected["label"]) == ("refund", "card")

    second = l1dist.load("second.zarr")
    assert accuracy(second.table("labels")) > 0.95
    assert corrected["id"] not in second.table("suspects")["id"].tolist()
    assert (pd.read_csv("changed.csv")["label"] == "delivery").mean() > 0.9

    night = json.loads(command("status", "results/trial.zarr", "--json").out)
    assert (night["rows"], night["compared"]) == (740, 690)
    assert night["changed"] < 0.05
    assert any("labels were skipped" in warning for warning in night["warnings"])
    assert accuracy(pd.read_csv("new.csv")) > 0.9

    assert (anndata.read_h5ad("cells.h5ad").obs["predicted"].cat.codes == made["kind"]).all()


def test_the_reference_has_every_command_flag_default_and_summary_key(jobs):
    reference = (DOCS / "reference.md").read_text()
    for name, command in cli.commands.items():
        assert f"`l1dist {name}" in reference
        assert all(p.opts[0] in reference for p in command.params if p.opts[0].startswith("--"))
    for method in (*CLUSTERING, *LABELLING):
        stopping = method.stopping
        assert (
            f"| {method.job} | `{method.name}` | {stopping.max_iter} | {stopping.tol} |"
            in reference
        )
    X, y = blobs(100)
    jobs.label(X, few_labels(y))
    keys = set(jobs.summary)
    jobs.cluster(X)
    jobs.cluster(X, previous=jobs.output)
    section = reference.partition("### The summary")[2].partition("\n## ")[0]
    assert keys | set(jobs.summary) <= set(re.findall(r"`(\w+)`", section))
