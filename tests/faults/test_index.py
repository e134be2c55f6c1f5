"""Kills while an approximate index of several cells is built, and while it is updated."""

import os
import signal

import numpy as np
import pytest

import l1dist
from tests.doors import contents
from tests.processes import command, work_folder
from tests.samples import embeddings, read, save

ROWS = 27_000  # just too many for exact search
soak = pytest.mark.soak


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """For each night: its rows, its options, and its undisturbed result."""
    folder, X, found, previous = (
        tmp_path_factory.mktemp("nights"),
        embeddings(ROWS + 400)[0],
        [],
        {},
    )
    for night, rows in enumerate([np.arange(ROWS), np.arange(100, ROWS + 400)]):
        source, output = save(folder / f"rows-{night}.zarr", X[rows]), folder / f"{night}.zarr"
        options = {"clusters": 6, "ids": save(folder / f"ids-{night}.zarr", rows), **previous}
        graph = l1dist.cluster(source, output, workers=0, **options)["graph"]
        assert (graph["search"], bool(graph["update"])) == ("pynndescent", bool(night))
        assert graph["cells"] > 1
        found.append((source, options, output))
        previous = {"previous": output}
    return found


@pytest.mark.parametrize(
    ("night", "stage", "victim"),
    [
        pytest.param(0, "search", "worker", marks=soak),
        (1, "search", "driver"),
        *(
            pytest.param(night, stage, victim, marks=soak)
            for night in (0, 1)
            for stage, victim in [("cells", "driver"), ("weights", "worker"), ("write", "driver")]
        ),
    ],
)
def test_a_kill_changes_neither_the_graph_nor_the_previous_result(
    nights, night, stage, victim, gates, output
):
    (source, options, undisturbed), before = nights[night], contents(nights[0][2])
    flags = [f"--{name}={value}" for name, value in options.items()]
    gates.hold(stage, output)
    with command(
        "cluster", source, output, "--workers=2", "--dashboard=127.0.0.1:0", *flags, env=gates.env
    ) as run:
        held = gates.reached(run)
        os.kill(held if victim == "worker" else run.pid, signal.SIGKILL)
        gates.release()
        assert run.wait() == (0 if victim == "worker" else -signal.SIGKILL)
    if victim == "driver":
        summary = l1dist.cluster(source, output, workers=0, **options)
        assert (summary["resumed"], bool(summary["graph"]["update"])) == (True, bool(night))
    assert (l1dist.read_graph(output) != l1dist.read_graph(undisturbed)).nnz == 0
    assert (read(output) == read(undisturbed)).mean() >= 0.995
    assert not work_folder(output).exists()
    assert contents(nights[0][2]) == before
