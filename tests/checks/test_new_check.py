"""A new check is one file and one line in the catalogue."""

import numpy as np

import l1dist.checks
from l1dist.checks import catalogue
from tests.samples import blobs, few_labels

SHOUTING = """
from l1dist.checks.check import Check
from l1dist.checks.stages import OpenedLabels


def shouting(job):
    loud = [name for name in job.labels.classes if name.isupper()]
    return f"the class {loud[0]} is in capitals; lower it" if loud else None


CHECKS = (Check("shouting", OpenedLabels, shouting),)
"""


def test_one_file_and_one_line_add_a_check(jobs, tmp_path, monkeypatch):
    (tmp_path / "shouting.py").write_text(SHOUTING)
    monkeypatch.setattr(l1dist.checks, "__path__", [*l1dist.checks.__path__, str(tmp_path)])
    monkeypatch.setattr(catalogue, "FILES", (*catalogue.FILES, "shouting"))

    X, y = blobs(150, centres=3)
    labels = np.array(["ant", "BEE", "cat", ""])[few_labels(y, 3)]
    with jobs.refused("BEE is in capitals", "--allow shouting"):
        jobs.label(X, labels)
    jobs.label(X, labels, allow=["shouting"])
    assert "BEE is in capitals" in jobs.warnings
