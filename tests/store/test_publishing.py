"""A publication cut off before each of its steps, on a disk and on a store without renames."""

import contextlib
import itertools
import os
import uuid

import pytest

from l1dist.store import files, publishing

NAMES = ["zarr.json", "labels/zarr.json", "labels/c/0", "labels/c/1", "model/graph/graph.pack"]
OLD = dict.fromkeys([*NAMES, "scores/zarr.json", "scores/c/0/0"], b"old")
NEW = dict.fromkeys(NAMES, b"new")


class Cut(BaseException):
    pass


def fill(folder, content):
    for name, data in content.items():
        files.write(files.join(folder, name), [data])


def content(folder):
    return {name: files.read(files.join(folder, name)) for name in files.walk(folder)}


@contextlib.contextmanager
def cut_after(steps):
    count = itertools.count()

    def counted(function):
        def step(*arguments):
            if next(count) >= steps:
                raise Cut
            return function(*arguments)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [(os, "rename"), (files, "write"), (files, "remove")]:
            patch.setattr(owner, name, counted(getattr(owner, name)))
        patch.setattr(publishing, "_exchange", counted(publishing._exchange))
        yield


@pytest.mark.parametrize("old", [OLD, {}], ids=["overwrite", "first"])
@pytest.mark.parametrize("place", ["disk", "disk without exchange", "scratch elsewhere", "objects"])
def test_a_cut_at_any_step_leaves_one_whole_result(place, old, tmp_path, monkeypatch):
    if place == "disk without exchange":
        monkeypatch.setattr(publishing, "_exchange", lambda first, second: False)
    for steps in itertools.count():
        disk, objects = str(tmp_path / str(steps)), f"memory://{uuid.uuid4().hex}"
        root = objects if place == "objects" else disk
        output, work = f"{root}/out", f"{root}/work"
        draft = f"{objects}/draft" if place == "scratch elsewhere" else f"{work}/scratch/draft"
        fill(work, {"state.json": b""})
        fill(output, old)
        fill(draft, NEW)
        finished = False
        with contextlib.suppress(Cut), cut_after(steps):
            publishing.publish(draft, work, output)
            finished = True
        seen = content(output)
        if "zarr.json" in seen:
            assert seen in (old, NEW)
        elif "labels/zarr.json" in seen:
            assert {seen.get(name) for name in NAMES[1:4]} in ({b"old"}, {b"new"})
        assert seen in (old, NEW) or publishing.is_unfinished(work)
        publishing.recover(work, output)
        assert content(output) in (old, NEW)
        assert not publishing.is_unfinished(work)
        if finished:
            assert content(output) == NEW
            assert steps > 1
            return


def test_a_marker_without_its_staged_result_deletes_nothing():
    root = f"memory://{uuid.uuid4().hex}"
    fill(f"{root}/out", OLD)
    fill(f"{root}/work", {publishing.MARKER: b""})
    publishing.recover(f"{root}/work", f"{root}/out")
    assert content(f"{root}/out") == OLD
    assert not publishing.is_unfinished(f"{root}/work")
