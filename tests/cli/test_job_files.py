import datetime
import json
import shutil
from pathlib import Path

import pytest

from l1dist.errors import SettingsError
from l1dist.jobs.jobfile import load
from l1dist.store.work import Work
from tests.doors import contents
from tests.samples import read

JOB = 'job = "cluster"\ninput = "x.zarr"\noutput = "out.zarr"\nclusters = 3\n'
HERE = "--set=dask.workers=0"


def summary(command, *words, exits=0):
    return json.loads(command(*words, "--json", exits=exits).out)


@pytest.mark.parametrize(
    ("text", "overrides", "phrases"),
    [
        (JOB + "neighbours = 5", [], ["'neighbours'", "did you mean 'neighbors'"]),
        (JOB + "max-iter = 5", [], ["'max-iter'", "'max_iter'"]),
        (JOB + "[dask]\nworker = 2", [], ["'dask.worker'", "'dask.workers'"]),
        (JOB + "[dask]\nworkers = -2", [], ["dask.workers = -2"]),
        (JOB + "[dask]\nseed = 2", [], ["seed", "above that table"]),
        (JOB + "workers = 2", [], ["workers", "[dask]"]),
        (JOB + 'labels = "a.csv"', [], ["labels does not apply to a cluster job"]),
        (JOB + "pca = true", [], ["pca = True"]),
        (JOB + "ids = 5", [], ["ids must be a path"]),
        (JOB + 'ids = "\\u0000"', [], ["ids", "NUL"]),
        (JOB + "metric = cosine", [], ["line 5"]),
        (JOB.replace("clusters = 3", ""), [], ["needs clusters"]),
        (JOB.replace('"cluster"', '"clustering"'), [], ["job = 'clustering'", "one of cluster,"]),
        ("", [], ["job is missing", "input is missing", "output is missing"]),
        (JOB, ["sead=1"], ["'sead'", "'seed'"]),
        (JOB, ["sead="], ["'sead'", "'seed'"]),
        (JOB, ["seed"], ["KEY=VALUE"]),
        (JOB, ["clusters=two"], ["clusters = 'two'"]),
    ],
)
def test_an_error_names_the_key(command, tmp_path, text, overrides, phrases):
    (job := tmp_path / "job.toml").write_text(text)
    for verb in ("run", "plan"):
        shown = command(verb, job, *(f"--set={o}" for o in overrides), exits=2).err
        assert all(phrase in shown for phrase in phrases), shown


def test_set_takes_toml_or_plain_text_and_an_empty_value_removes_a_key(job_folder):
    overrides = ["dask.memory_limit=4GB", "scale=true", "output=2030", "min_agreement="]
    overrides += ["class_shares=a,b=0.7,c=0.3", 'metric="cosine"', "input=s3://b/x", "json=true"]
    settings, as_json = load(str(job_folder / "nightly.toml"), overrides)
    assert (settings.memory_limit, settings.scale, settings.metric) == (4e9, True, "cosine")
    assert (settings.input, settings.output) == ("s3://b/x", str(job_folder / "2030"))
    assert settings.class_shares == {"a,b": 0.7, "c": 0.3}
    assert settings.min_agreement is None
    assert as_json


def test_date_is_the_day_in_utc(job_folder):
    days = [datetime.datetime.now(datetime.UTC).date()]
    output = load(str(job_folder / "nightly.toml"))[0].output
    days.append(datetime.datetime.now(datetime.UTC).date())
    assert output in [str(job_folder / f"results/{day}.zarr") for day in days]


def test_every_example_plans_and_runs(command, job_folder):
    order = ["cluster", "predict", "nightly", "graph", "graph-cluster", "graph-label"]
    order.append("large-cluster")
    assert {job.stem for job in job_folder.glob("*.toml")} == set(order)
    for name in order:
        job = job_folder / f"{name}.toml"
        smaller = ["--set=clusters=12"] * (name == "large-cluster")
        planned = summary(command, "plan", job, HERE, *smaller)
        done = summary(command, "run", job, HERE, *smaller)
        assert (done["status"], done["unknown"]) == ("done", 0)
        assert done["rows"] == planned["rows"] == len(read(done["output"], "ids"))
        assert done.get("graph", {}).get("reused", False) == name.startswith("graph-")


def test_a_pattern_means_the_newest_finished_result_of_the_same_job(command, job_folder):
    folder = job_folder.rename(job_folder.with_name("jobs [2]"))  # brackets are no pattern here
    job, results = folder / "nightly.toml", folder / "results"

    def night(verb, name):
        return summary(command, verb, job, HERE, f"--set=output=results/{name}.zarr")

    assert night("run", "z-first")["changed"] is None
    assert night("run", "a-second")["changed"] == 0
    assert night("run", "a-second")["status"] == "up-to-date"
    command("run", folder / "cluster.toml", HERE, "--set=output=results/clusters.zarr")
    shutil.copytree(results / "a-second.zarr", results / "partial.zarr")
    (results / "partial.zarr/zarr.json").unlink()
    assert Path(night("plan", "third")["previous"]) == results / "a-second.zarr"
    assert Path(night("plan", "a-second")["previous"]) == results / "z-first.zarr"
    assert "typo.zarr" in command("plan", job, "--set=previous=typo.zarr", exits=3).err


def test_a_pattern_works_as_a_flag_in_a_folder_with_brackets(command, job_folder, monkeypatch):
    monkeypatch.chdir(job_folder.rename(job_folder.with_name("jobs [2]")))
    words = ["cluster", "data/new.zarr/vectors", "--clusters=2", "--workers=0", "--previous=*.zarr"]
    assert summary(command, *words, "one.zarr")["changed"] is None
    assert summary(command, *words, "two.zarr")["changed"] == 0


def test_plan_shows_memory_checks_inputs_and_writes_nothing(command, job_folder, monkeypatch):
    monkeypatch.setattr("l1dist.runtime.embedded.running_cluster", None)
    job, before = job_folder / "nightly.toml", contents(job_folder)
    shown = command("plan", job, "--set=dask.workers=3", "--set=dask.memory_limit=2GB").out
    for phrase in ("rows: 1200", "labels: 80", "classes: 10", "memory per worker", "worker 2:"):
        assert phrase in shown
    assert "needs about" in command("plan", job, "--set=dask.memory_limit=50MB", exits=3).err
    assert "item-0" in command("plan", job, "--set=ids=", exits=3).err
    assert contents(job_folder) == before


def test_status_tells_running_interrupted_and_finished_apart(command, job_folder):
    output = job_folder / "clusters.zarr"
    work = Work(str(output))

    def stopped_run():
        with work.claimed():
            work.claim.stage = "search"
            work.record("interrupted")
            work.keep()
            assert command("status", output).out.startswith("running")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stopped_run()
    assert command("status", output).out.startswith("interrupted in stage search")
    done = summary(command, "run", job_folder / "cluster.toml", HERE)
    assert summary(command, "status", output) == done | {"state": "finished"}
    shown = command("status", output).out
    assert shown.startswith("finished")
    assert "1,200 rows, 10 clusters" in shown


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_job_file_is_read_as_windows_editors_save_it(tmp_path, encoding):
    text = JOB.replace("x.zarr", "é.zarr").replace("\n", "\r\n")
    (tmp_path / "job.toml").write_bytes(text.encode(encoding))
    assert load(str(tmp_path / "job.toml"))[0].input == str(tmp_path / "é.zarr")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("é", "line 2 is not UTF-8"), (r"C:\Users\x", "single quotes"), (r"a\new", "single quotes")],
)
def test_a_job_file_that_cannot_be_read_rightly_names_the_cause(tmp_path, name, cause):
    (tmp_path / "job.toml").write_bytes(JOB.replace("x.zarr", name).encode("cp1252"))
    with pytest.raises(SettingsError, match=cause):
        load(str(tmp_path / "job.toml"))
