"""A new job is one file and one line in the settings."""

import json

import l1dist.jobs
from l1dist import api
from l1dist.cli import flags, planning
from l1dist.settings import JOBS, make_settings

COUNT_LINES = """
import json
from pathlib import Path

from l1dist.jobs.job import Job, Plan
from l1dist.store.work import Work


class CountJob(Job):
    @classmethod
    def open(cls, settings, data):
        return cls(settings, Work(settings.output))

    def run(self, context):
        with context.run.stage("count"):
            rows = len(Path(self.settings.input).read_text().splitlines())
        Path(self.settings.output).write_text(json.dumps(rows))
        return context.finished({"status": "done", "rows": rows})

    def plan(self):
        return Plan({"input": self.settings.input})


JOB = CountJob
"""


def test_one_file_and_one_line_add_a_job(tmp_path, monkeypatch):
    (tmp_path / "count.py").write_text(COUNT_LINES)
    monkeypatch.setattr(l1dist.jobs, "__path__", [*l1dist.jobs.__path__, str(tmp_path)])
    monkeypatch.setitem(JOBS, "count", "Count the lines of INPUT.")

    (tmp_path / "in.txt").write_text("a\nb\nc\n")
    paths = {"input": tmp_path / "in.txt", "output": tmp_path / "out.json"}
    settings = make_settings({"job": "count", "workers": 0, **paths})
    summary = api.run_settings(settings)
    assert summary["rows"] == json.loads((tmp_path / "out.json").read_text()) == 3
    assert "count" in summary["seconds"]
    assert planning.plan(settings).data == {"input": str(tmp_path / "in.txt")}
    assert {"input", "output", "workers"} <= {flag.name for flag in flags.job_parameters("count")}
