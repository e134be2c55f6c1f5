"""A publication cut off before each of its steps, on a disk and on a store without renames."""

import contextlib
import itertools
import os
import threading
import uuid

import pytest

from l1dist.errors import TemporaryError
from l1dist.store import files, links, publication

NAMES = ["zarr.json", "labels/zarr.json", "labels/c/0", "labels/c/1", "model/graph/graph.pack"]
OLD = dict.fromkeys([*NAMES, "scores/zarr.json", "scores/c/0/0"], b"old")
NEW = dict.fromkeys(NAMES, b"new")
STEPS = ["rename", "write", "copy", "remove", "remove_file", "remove_files"]


class Cut(BaseException):
    pass


def fill(folder, content):
    for name, data in content.items():
        files.write(files.join(folder, name), [data])


def content(folder):
    return {name: files.read(files.join(folder, name)) for name in files.walk(folder)}


def fill_with_links(draft, scratch):
    """Make a draft of NEW that only lists its graph."""
    fill(draft, {name: NEW[name] for name in NAMES[:-1]})
    fill(scratch, {"graph.pack": b"new", "left-out": b"new"})
    links.write(draft, [links.LinkedFolder(scratch, "model/graph", {"graph.pack": None})])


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
        for owner, name in [(os, "rename"), *((files, name) for name in STEPS)]:
            patch.setattr(owner, name, counted(getattr(owner, name)))
        patch.setattr(publication, "exchange_folders", counted(publication.exchange_folders))
        yield


@pytest.mark.parametrize("old", [OLD, {}], ids=["overwrite", "first"])
@pytest.mark.parametrize(
    "place",
    [
        "disk",
        "disk without exchange",
        "scratch elsewhere",
        "objects",
        "objects, with links",
        "objects, disk lost",
    ],
)
def test_a_cut_at_any_step_leaves_one_whole_result(place, old, tmp_path, monkeypatch):
    if place == "disk without exchange":
        monkeypatch.setattr(publication, "exchange_folders", lambda first, second: False)
    for steps in itertools.count():
        disk, objects = str(tmp_path / str(steps)), f"memory://{uuid.uuid4().hex}"
        root = objects if place.startswith("objects") else disk
        output, work = f"{root}/out", f"{root}/work"
        drafts = {"scratch elsewhere": objects, "objects, disk lost": disk}
        draft = f"{drafts.get(place, work)}/scratch/draft"
        fill(work, {"state.json": b""})
        fill(output, old)
        if place == "objects, with links":
            fill_with_links(draft, f"{work}/scratch/graph")
        else:
            fill(draft, NEW)
        finished = False
        with contextlib.suppress(Cut), cut_after(steps):
            publication.publish(draft, work, output)
            finished = True
        seen = content(output)
        if "zarr.json" in seen:
            assert seen in (old, NEW)
        elif "labels/zarr.json" in seen:
            assert {seen.get(name) for name in NAMES[1:4]} in ({b"old"}, {b"new"})
        assert seen in (old, NEW) or publication.is_unfinished(work)
        if place == "objects, disk lost":
            files.remove(disk)
        publication.recover(work, output)
        assert content(output) in (old, NEW)
        assert not publication.is_unfinished(work)
        if finished:
            assert content(output) == NEW
            assert steps > 1
            return


def test_a_draft_that_has_lost_a_linked_file_replaces_nothing():
    root = f"memory://{uuid.uuid4().hex}"
    fill(f"{root}/out", OLD)
    fill_with_links(f"{root}/work/draft", f"{root}/work/graph")
    files.remove(f"{root}/work/graph/graph.pack")
    with pytest.raises(TemporaryError, match="were removed"):
        publication.publish(f"{root}/work/draft", f"{root}/work", f"{root}/out")
    assert content(f"{root}/out") == OLD


def test_a_marker_without_its_staged_result_deletes_nothing():
    root = f"memory://{uuid.uuid4().hex}"
    fill(f"{root}/out", OLD)
    fill(f"{root}/work", {publication.MARKER: b""})
    publication.recover(f"{root}/work", f"{root}/out")
    assert content(f"{root}/out") == OLD
    assert not publication.is_unfinished(f"{root}/work")


@pytest.mark.parametrize(("local", "old"), [(False, OLD), (False, {}), (True, {}), (True, OLD)])
def test_no_file_passes_through_the_driver_twice_or_alone(local, old, tmp_path, monkeypatch):
    root = f"memory://{uuid.uuid4().hex}"
    draft = str(tmp_path) if local else f"{root}/work/draft"
    fill(f"{root}/out", old)
    fill(draft, NEW)
    read, copy, reads, copies = files.read, files.copy, [], []
    chunks = threading.Barrier(2, timeout=60)

    def watched(source, target):
        copies.append(target)
        if "labels/c/" in source:
            chunks.wait()  # for the other chunk, which a serial copy would never start
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(files, "read", lambda path: reads.append(path) or read(path))
        patch.setattr(files, "copy", watched)
        publication.publish(draft, f"{root}/work", f"{root}/out")
    assert content(f"{root}/out") == NEW
    assert len([path for path in reads if not path.endswith(publication.MARKER)]) == local * len(
        NEW
    )
    assert len(copies) == len(NEW) * (2 if local and old else 1)


@pytest.mark.parametrize("cut_off", [False, True])
def test_the_old_result_outlasts_the_flush_of_the_new_name(cut_off, tmp_path, monkeypatch):
    work, output, steps = f"{tmp_path}/work", f"{tmp_path}/out", []
    fill(f"{work}/replaced" if cut_off else output, OLD)
    fill(f"{work}/draft", NEW)

    def watch(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *p: steps.append((name, p[-1])) or real(*p))

    for owner, name in [(os, "replace"), (files, "flush"), (files, "remove")]:
        watch(owner, name)
    monkeypatch.setattr(publication, "exchange_folders", lambda first, second: False)
    if cut_off:
        publication.recover(work, output)
    else:
        publication.publish(f"{work}/draft", work, output)
    between = steps[steps.index(("replace", output)) : steps.index(("remove", f"{work}/replaced"))]
    assert ("flush", str(tmp_path)) in between
