"""The guide's code blocks, run in order in an empty folder, and the reference's lists."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_digits

from l1dist.cli import cli
from l1dist.models import paper
from l1dist.models.clustering import multilevel
from l1dist.models.labelling import spread
from tests.samples import blobs, few_labels

DOCS = Path(__file__).parents[1] / "docs"


def test_the_guide_leads_from_an_array_to_a_nightly_job(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (DOCS / "guide.md").read_text()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", guide, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, {})
        elif language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "sh":
            for program, *words in map(shlex.split, code.splitlines()):
                assert program == "l1dist"
                command(*words)
    digits = load_digits().target
    assert (pd.read_csv("all.csv")["label"] == digits).mean() > 0.85
    assert "scan-0" in pd.read_csv("suspects.csv")["id"].tolist()
    assert len(pd.read_csv("next.csv"))
    assert (pd.read_csv("new.csv")["label"] == digits[-20:]).mean() > 0.8
    assert json.loads(command("status", "results/trial.zarr", "--json").out)["changed"] == 0


def test_the_reference_has_every_command_flag_default_and_summary_key(jobs):
    reference = (DOCS / "reference.md").read_text()
    for name, command in cli.commands.items():
        assert f"`l1dist {name}" in reference
        assert all(p.opts[0] in reference for p in command.params if p.opts[0].startswith("--"))
    for name, method in {"multilevel": multilevel, "spread": spread, "paper": paper}.items():
        assert f"{method.STOPPING.max_iter} (`{name}`)" in reference
    X, y = blobs(100)
    jobs.label(X, few_labels(y))
    keys = set(jobs.summary)
    jobs.cluster(X)
    jobs.cluster(X, previous=jobs.output)
    section = reference.partition("### The summary")[2].partition("\n## ")[0]
    assert keys | set(jobs.summary) <= set(re.findall(r"`(\w+)`", section))
