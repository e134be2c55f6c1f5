import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest
import zarr

import l1dist
from tests.doors import contents, table
from tests.samples import blobs, few_labels, read, save

X, y = blobs(300)
ROWS = np.flatnonzero(few_labels(y, 20) >= 0)
L1DIST = [sys.executable, "-m", "l1dist"]
CLUSTER = ["cluster", "x.zarr", "out.zarr", "--clusters", "3", "--workers", "0"]
LABEL = ["label", "x.zarr", "out.zarr", "--labels", "labels.csv", "--workers", "0"]

DASK = {"workers", "threads", "memory-limit", "scheduler", "dashboard", "json"}
EVERY_JOB = DASK | {"ids", "scratch", "seed", "overwrite", "text", "vector-column", "allow"}
EVERY_JOB |= {"keep", "embed"}
MODEL = {"model", "prompt", "int8"}
SEARCH = EVERY_JOB | MODEL | {"neighbors", "metric", "scale", "pca", "recall", "lean", "words"}
SOLVE = SEARCH | {"method", "max-iter", "tol", "scores", "previous", "max-changed"}
LABELS = {"labels", "fidelity", "id-column", "label-column", "class-shares", "min-agreement"}
LABELS |= {"reject", "unlabelled", "missing-labels"}
LABELS |= {"classes", "audit", "from-clusters", "names", "multi-label"}
LABELS |= {"annotator", "annotator-model", "budget", "answers"}
TABLES = {"precision", "rows", "similarity", "distance"}
FLAGS = {
    "demo": DASK,
    "cluster": SOLVE | {"clusters", "min-cluster-size"},
    "label": SOLVE | LABELS,
    "graph": SEARCH,
    "predict": EVERY_JOB | {"reject"},
    "run": {"set", "json"},
    "plan": {"set", "json"},
    "status": {"json"},
    "embed": DASK | MODEL | {"text", "scratch", "overwrite", "allow"},
    "explain": {"json"},
    "report": {"names", "overwrite"},
    "export": {"table", "level", "for-review", "obs", "overwrite"} | TABLES,
    "warmup": set(),
}
SUMMARY = {"status", "rows", "unknown", "sizes", "converged", "objective", "agreement", "recall"}
SUMMARY |= {"seconds", "resumed", "changed", "warnings"}


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("x.zarr", X)
    (tmp_path / "labels.csv").write_bytes(table(ROWS, y[ROWS]))


def test_every_command_has_exactly_its_flags(command):
    assert set(re.findall(r"^  (\w+)  ", command("--help").out, re.MULTILINE)) == set(FLAGS)
    for name, flags in FLAGS.items():
        assert set(re.findall(r"^  --([\w-]+)", command(name, "--help").out, re.MULTILINE)) == flags
    assert re.search(r"\d+\.\d+", command("--version").out)


def test_help_imports_no_heavy_library():
    words = [sys.executable, "-X", "importtime", "-m", "l1dist", "label", "--help"]
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", imports))
    assert "click" in loaded
    assert not loaded & {"numpy", "scipy", "numba", "dask", "zarr", "sklearn", "pyarrow", "rich"}


def test_the_package_exports_only_its_public_names():
    functions = {"cluster", "label", "build_graph", "predict", "embed", "read_graph", "load", "run"}
    classes = {"L1SpectralClustering", "L1LabelPropagation", "L1DistError"}
    assert set(dir(l1dist)) == functions | classes
    assert all(callable(getattr(l1dist, name)) for name in l1dist.__all__)


def test_json_is_one_line_on_stdout_and_logs_go_to_stderr(command):
    for words in (CLUSTER, LABEL, ["graph", "x.zarr", "out.zarr", "--workers=0"]):
        shown = command(*words, "--json", "--overwrite")
        (line,) = shown.out.splitlines()
        assert set(json.loads(line)) >= SUMMARY
        assert json.loads(line) == zarr.open_group("out.zarr", mode="r").attrs["l1dist"]["summary"]
        assert "search: done" in shown.err or "reusing the graph" in shown.err
        assert "\x1b" not in shown.err


def test_flags_reach_the_job(command, tmp_path):
    save("ids.zarr", np.arange(300) + 1000)
    renamed = table(ROWS + 1000, y[ROWS]).replace(b"id,label", b"key,kind")
    (tmp_path / "labels.csv").write_bytes(renamed)
    values = {"neighbors": 7, "metric": "cosine", "pca": 4, "method": "spread", "max_iter": 2}
    values |= {"tol": 0, "fidelity": 5.5, "id_column": "key", "label_column": "kind", "seed": 9}
    values |= {"class_shares": "equal", "min_agreement": 0.5, "threads": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    paths = ["--ids", "ids.zarr", "--scratch", "work", "--memory-limit", "1.5GiB"]
    assert command(*LABEL, *flags, *paths, "--scale", "--scores").out.startswith("done: ")
    record = zarr.open_group("out.zarr", mode="r").attrs["l1dist"]
    values |= {"scale": True, "memory_limit": 3 << 29, "scratch": str(tmp_path / "work")}
    assert {name: record["settings"][name] for name in values} == values
    assert set(record["summary"]["rounds"]) == {2}
    assert read("out.zarr", "scores").shape == (300, 3)
    assert sorted(os.listdir()) == ["ids.zarr", "labels.csv", "out.zarr", "x.zarr"]
    command("predict", "out.zarr", "x.zarr", "new.zarr", "--ids=ids.zarr", "--workers=0")
    assert (read("new.zarr") == read("out.zarr")).all()


def test_a_finished_result_is_up_to_date_or_needs_overwrite(command):
    command(*CLUSTER)
    assert command(*CLUSTER).out.startswith("up-to-date: ")
    assert "--overwrite" in command(*CLUSTER, "--clusters=2", exits=3).err
    assert read("out.zarr").max() == 2
    command(*CLUSTER, "--clusters=2", "--overwrite")
    assert read("out.zarr").max() == 1


@pytest.mark.parametrize(
    ("words", "exits", "cause"),
    [
        (["clutser"], 2, "clutser"),
        (CLUSTER[:3], 2, "--clusters"),
        (LABEL[:3], 2, "--labels"),
        ([*CLUSTER, "--neighbours=5"], 2, "--neighbors"),
        ([*CLUSTER, "--clusters=many"], 2, "--clusters = 'many'"),
        ([*CLUSTER, "--clusters=0"], 2, "--clusters"),
        ([*CLUSTER, "--max-iter=-1"], 2, "--max-iter"),
        ([*CLUSTER, "--tol=nan"], 2, "--tol"),
        ([*CLUSTER, "--metric=l2"], 2, "cosine"),
        ([*CLUSTER, "--method=spread"], 2, "multilevel or paper"),
        ([*CLUSTER, "--memory-limit=1e999"], 2, "4GB"),
        ([*CLUSTER, "--dashboard=localhost"], 2, "HOST:PORT"),
        ([*CLUSTER, "--max-changed=0.1"], 2, "previous"),
        ([*CLUSTER, "--ids="], 2, "empty"),
        ([*LABEL, "--min-agreement=80"], 2, "--min-agreement"),
        ([*LABEL, "--class-shares=0=0.5,1=0.9"], 2, "sum to 1.4"),
        ([*LABEL, "--class-shares=0=0.5,cat=0.5"], 3, "cat"),
        ([*LABEL, "--labels=typo.csv"], 3, "typo.csv does not exist"),
        ([*LABEL, "--labels=."], 3, "OUTPUT"),
        ([*LABEL, "--label-column=kind"], 3, "kind"),
        ([*CLUSTER, "--previous=typo.zarr"], 3, "typo.zarr does not exist"),
        ([*CLUSTER, "--scratch=labels.csv"], 3, "labels.csv"),
        (["graph", "typo.zarr", "out.zarr"], 3, "x.zarr (300, 5)"),
        (["graph", "labels.csv", "out.zarr"], 3, "no column that holds a list"),
        (["graph", "nothing://x.zarr", "out.zarr"], 3, "URL"),
        (["graph", "x.zarr", "labels.csv/out.zarr"], 3, "labels.csv"),
        (["predict", "x.zarr", "x.zarr", "out.zarr"], 3, "not a finished"),
        (["run", "typo.toml"], 2, "typo.toml"),
        (["plan", "x.zarr"], 2, "x.zarr"),
        (["status", "typo.zarr"], 3, "typo.zarr"),
        (["status", "labels.csv"], 3, "labels.csv"),
        (["export", "x.zarr", "out.csv"], 3, "not a finished"),
        (["export", "x.zarr", "out.csv", "--table=all"], 2, "suspects"),
        (["report", "typo.zarr", "out.html"], 3, "typo.zarr"),
        (["report", "x.zarr", "labels.csv"], 2, ".html"),
        (["demo", "."], 3, "in use"),
        (["demo", "new", "--workers=-1"], 2, "workers"),
    ],
)
def test_a_mistake_gets_its_exit_code_and_changes_nothing(command, tmp_path, words, exits, cause):
    before = contents(tmp_path)
    shown = command(*words, exits=exits)
    assert cause in shown.err
    assert not shown.out
    assert contents(tmp_path) == before


def test_names_cannot_drive_the_terminal(command, tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\n\x1b[2J,cat\n")
    shown = command(*LABEL, exits=3).err
    assert "\x1b" not in shown
    assert r"\x1b[2J" in shown


def test_a_terminal_gets_progress_bars_and_stdout_stays_clean():
    screen, terminal = pty.openpty()
    env = {n: v for n, v in os.environ.items() if n not in ("NO_COLOR", "TTY_COMPATIBLE")}
    with subprocess.Popen(
        [*L1DIST, *CLUSTER, "--json"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=env | {"TERM": "xterm", "COLUMNS": "100"},
    ) as process:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while piece := os.read(screen, 4096):
                drawn += piece
        os.close(screen)
        assert json.loads(process.stdout.read())["status"] == "done"
    assert process.returncode == 0
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", drawn.decode())
    for stage in ("scan", "search", "solve", "publish"):
        assert re.search(f"{stage} +━", text)
    assert "search: started" not in text
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l")  # the cursor is back


def test_the_demo_runs_on_a_cluster_and_again_in_the_same_folder(command):
    words = [*L1DIST, "demo", "--json", "--workers=1", "--dashboard=127.0.0.1:0"]
    first = subprocess.run(words, capture_output=True, text=True)
    assert first.returncode == 0, first.stderr
    assert "http://127.0.0.1:" in first.stderr
    figures = json.loads(first.stdout)
    assert min(figures.values()) > 0.8
    again = command("demo", "--workers=0").out
    assert f"accuracy {figures['labelling_accuracy']:.1%}" in again


def test_warmup_runs_every_solver_and_asks_for_the_search_kernels(command, monkeypatch):
    searched = []  # compiling pynndescent takes minutes
    monkeypatch.setattr(
        "l1dist.neighbors.descent.descend", lambda lists, _: searched.append(lists.point_set)
    )
    assert "cached" in command("warmup").err
    assert [each.points.dtype for each in searched] == [np.int8, np.float32]
    assert len(searched[0]) >= 20_000


def test_a_misspelt_check_is_not_taken_for_allowed(command):
    shown = command("cluster", "x.npy", "out.zarr", "--clusters", 2, "--allow", "chanse", exits=2)
    assert "unknown check 'chanse'; did you mean 'chance'?" in shown.err
