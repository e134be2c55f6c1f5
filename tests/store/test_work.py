"""What a job leaves around OUTPUT, and who may read it."""

import os
import stat

import pytest
import zarr

from l1dist.errors import TemporaryError
from l1dist.store import files
from l1dist.store.work import Work
from tests.samples import blobs

X, _ = blobs(200, centres=3)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("scratch", [None, "scratch"])
def test_a_late_task_does_not_make_the_work_folder_again(tmp_path, scratch):
    work = Work(str(tmp_path / "out"), scratch and str(tmp_path / scratch))
    with work.claimed():
        files.write(path := files.join(work.scratch, "solve", "0.pack"), [b"in time"])
    with pytest.raises(TemporaryError, match="was removed"):
        files.write(path, [b"late"])
    assert not os.listdir(tmp_path)


def test_scratch_and_the_result_are_as_private_as_the_input(jobs, tmp_path):
    os.chmod(rows := jobs.stored(X), 0o700)
    work = Work(str(tmp_path / "out"), str(tmp_path / "scratch"))
    work.check_output({"input": str(rows)})
    with work.claimed():
        assert mode(work.folder) == mode(work.scratch) == 0o700
    jobs.cluster(rows)
    assert mode(jobs.output) == 0o700


def test_a_replaced_result_keeps_its_rights_and_the_one_it_shares_files_with_its_own(jobs):
    rows = jobs.stored(X)
    jobs.cluster(rows)
    earlier = jobs.output
    before = {path: path.stat() for path in earlier.rglob("*")}
    jobs.cluster(rows, 2)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in (jobs.output, jobs.output / "zarr.json"):
        os.chown(path, *owner)
        path.chmod(0o770 if path.is_dir() else 0o660)
    jobs.cluster(rows, previous=earlier, output=jobs.output, overwrite=True)
    for path in (jobs.output, *jobs.output.rglob("*")):
        assert mode(path) == (0o770 if path.is_dir() else 0o660)
        assert (path.stat().st_uid, path.stat().st_gid) == owner
    assert all(path.stat().st_mode == old.st_mode for path, old in before.items())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_consolidated_metadata_of_the_stores_around_a_result_stays_true(jobs, tmp_path):
    zarr.create_group(top := tmp_path / "top.zarr").create_group("runs")
    zarr.consolidate_metadata(top / "runs")
    zarr.consolidate_metadata(top)
    for rows in (200, 150):
        jobs.cluster(X[:rows], output=top / "runs/out", overwrite=True)
        assert zarr.open_consolidated(top, mode="r")["runs/out/labels"][:].shape == (rows,)
        assert zarr.open_consolidated(top / "runs", mode="r")["out/labels"].shape == (rows,)
