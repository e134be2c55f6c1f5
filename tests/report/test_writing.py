"""Writing a report from Python, and the tables of names that it starts from."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.report.earlier_names import read_earlier_names
from l1dist.store.results import Result
from tests.samples import blobs

NAMES = {0: "café", 2: "=1+1"}
FRAME = pd.DataFrame({"cluster": [0, 1, 2], "name": ["café", None, "=1+1"]})


def test_python_writes_the_page_of_the_command_and_spares_other_files(made, command, tmp_path):
    table = tmp_path / "names.csv"
    FRAME.to_csv(table, index=False)
    command("report", made.cluster, tmp_path / "command.html", "--names", table)
    result = l1dist.load(made.cluster)
    target = tmp_path / "python.html"
    target.write_text("my own page")
    with pytest.raises(l1dist.L1DistError, match="overwrite"):
        result.report(target)
    result.report(target, names=NAMES, overwrite=True)
    assert "café" in target.read_text("utf-8")
    assert page_data(target) == page_data(tmp_path / "command.html")


def page_data(file):
    """Returns the page's JSON, without the plot, whose ids Bokeh counts up."""
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', file.read_text("utf-8"))[1])
    return {name: value for name, value in data.items() if name != "plot"}


@pytest.mark.parametrize(
    "names",
    [
        NAMES,
        {"0": "café", np.int64(1): None, 2.0: "=1+1"},
        ["café", None, "=1+1"],
        pd.Series(NAMES),
        FRAME,
        FRAME.set_index("cluster"),
        FRAME.to_dict("list"),
    ],
)
def test_names_may_be_held_in_memory(made, names):
    assert read_earlier_names(Result.open(str(made.cluster)), names).names == NAMES


def test_names_are_read_however_they_were_saved(made, tmp_path):
    FRAME.to_parquet(tmp_path / "names.parquet")
    saved = "My names\n\nCluster;Name\n0,0; café \n1;\n2;'=1+1\n"
    (tmp_path / "names.txt").write_text(saved, "utf-16")
    result = Result.open(str(made.cluster))
    for file in ("names.parquet", "names.txt"):
        assert read_earlier_names(result, tmp_path / file).names == NAMES


def test_names_that_fit_no_cluster_are_refused(made, jobs, tmp_path):
    target = tmp_path / "report.html"
    with pytest.raises(l1dist.L1DistError, match="has no cluster 7"):
        l1dist.load(made.cluster).report(target, names={0: "ant", 7: "bee"})
    with pytest.raises(l1dist.L1DistError, match="names are for the clusters of a cluster job"):
        l1dist.load(made.label).report(target, names=NAMES)
    jobs.graph(blobs(100)[0])
    with pytest.raises(l1dist.L1DistError, match="graph job, which has no report"):
        l1dist.load(jobs.output).report(target)
    assert not target.exists()
