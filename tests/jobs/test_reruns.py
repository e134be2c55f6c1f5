"""Running a job again: what is reused, what is noticed, and what `status` says in between."""

import contextlib
import os
import signal

import numpy as np
import pytest
import zarr

import l1dist
from l1dist.cli.inspection import status
from l1dist.errors import InputError, RejectedError, TemporaryError
from l1dist.jobs import drafts
from l1dist.solve import driver
from l1dist.store import publication
from tests.processes import Gates, command, until, work_folder
from tests.samples import blobs, few_labels, read, save

X, Y = blobs(1200)
GIVEN = few_labels(Y, 20)


class Folder:
    def __init__(self, path):
        self.path, self.output = path, path / "out.zarr"
        self.rows = save(path / "rows.zarr", X, chunks=(300, 5))
        self.given = save(path / "given.zarr", GIVEN)

    def run(self, **options):
        return l1dist.label(self.rows, self.output, self.given, workers=0, **options)

    def interrupt(self, **options):
        """Run until everything is solved."""
        with stopped_at(drafts, "write_answer"):
            self.run(**options)

    def change(self, what):
        if what == "rows":
            zarr.open_array(self.rows)[777, 2] += 1e-9
        else:
            row = int(np.flatnonzero(GIVEN < 0)[0])
            zarr.open_array(self.given)[row] = Y[row]

    def state(self):
        return status(str(self.output))[0]

    def stored(self):
        return {path: path.read_bytes() for path in self.output.rglob("*") if path.is_file()}


@contextlib.contextmanager
def stopped_at(module, name):
    def stop(*arguments, **options):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, stop)
        with pytest.raises(KeyboardInterrupt):
            yield


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_an_unchanged_job_is_up_to_date_without_a_cluster(folder):
    first, stored = folder.run(), folder.stored()
    again = l1dist.label(folder.rows, folder.output, folder.given, workers=2, overwrite=True)
    assert (first["status"], again["status"]) == ("done", "up-to-date")
    assert again["sizes"] == first["sizes"]
    assert set(again["seconds"]) == {"scan", "checks", "total"}
    assert folder.stored() == stored
    assert not work_folder(folder.output).exists()


def test_the_same_values_stored_another_way_are_up_to_date(folder):
    folder.run()
    save(folder.rows, X, chunks=(77, 2))
    assert folder.run()["status"] == "up-to-date"


@pytest.mark.parametrize("what", ["rows", "labels"])
def test_one_value_changed_in_place_is_noticed(folder, what):
    folder.run()
    stored = folder.stored()
    folder.change(what)
    with pytest.raises(InputError, match="--overwrite"):
        folder.run()
    assert folder.stored() == stored
    assert folder.state()["state"] == "finished"
    summary = folder.run(overwrite=True)
    assert summary["status"] == "done"
    assert ("search" in summary["seconds"]) == (what == "rows")  # else the graph is reused
    assert folder.run()["status"] == "up-to-date"


@pytest.mark.parametrize(
    "option",
    [{"neighbors": 7}, {"seed": 1}, {"scores": True}, {"max_iter": 1}, {"class_shares": "equal"}],
    ids=str,
)
def test_other_settings_need_overwrite(folder, option):
    folder.run()
    with pytest.raises(InputError, match=rf"other inputs or settings \({next(iter(option))}\)"):
        folder.run(**option)


def test_leaving_out_an_option_that_was_named_is_another_job(folder):
    folder.run(method="spread", max_iter=1)
    with pytest.raises(InputError, match="max_iter, method"):
        folder.run()


def test_a_pattern_means_the_newest_finished_result(folder):
    pattern = folder.path / "night-*.zarr"
    with pytest.raises(InputError, match="no finished result matches"):
        l1dist.load(pattern)
    for name, shift in (("night-b.zarr", 0), ("night-a.zarr", 1)):
        folder.output = folder.path / name
        save(folder.given, np.where(GIVEN < 0, -1, (GIVEN + shift) % 3))
        folder.run()
    (folder.path / "night-c.zarr").mkdir()
    assert l1dist.load(pattern).summary["output"].endswith("night-a.zarr")
    l1dist.predict(pattern, X[:30], folder.path / "new.zarr")
    assert (read(folder.path / "new.zarr") == (Y[:30] + 1) % 3).all()


def test_the_previous_results_graph_is_reused_when_only_labels_changed(folder):
    folder.run()
    folder.change("labels")
    before, folder.output = folder.output, folder.path / "next.zarr"
    assert "search" not in folder.run(previous=before)["seconds"]
    assert (l1dist.read_graph(before) != l1dist.read_graph(folder.output)).nnz == 0


def test_saved_work_of_other_rows_is_never_reused(folder):
    folder.interrupt()
    folder.change("rows")
    summary = folder.run()
    assert not summary["resumed"]
    assert {"search", "solve"} <= set(summary["seconds"])


def test_a_saved_solve_of_other_labels_is_never_reused(folder):
    folder.interrupt()
    save(folder.given, np.where(GIVEN < 0, -1, (GIVEN + 1) % 3))
    assert "search" not in folder.run()["seconds"]
    assert (read(folder.output) == (Y + 1) % 3).all()


def test_the_old_result_stays_until_the_new_one_is_whole(folder):
    folder.run()
    stored = folder.stored()
    with stopped_at(publication, "publish"):
        folder.run(overwrite=True, scores=True)
    assert folder.stored() == stored
    assert folder.state()["state"] == "interrupted"
    assert folder.run(overwrite=True, scores=True)["resumed"]
    assert read(folder.output, "scores").shape == (1200, 3)


def test_a_job_that_follows_its_own_output_resumes_from_a_cut_publication(folder):
    folder.run()
    work_folder(folder.output).mkdir()
    folder.output.rename(work_folder(folder.output) / publication.REPLACED)
    folder.change("labels")
    assert folder.run(overwrite=True, previous=folder.output)["changed"] == 0


def test_overwrite_keeps_a_file_that_somebody_added(folder):
    folder.run()
    (folder.output / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        folder.run(overwrite=True, seed=1)
    assert (folder.output / "notes.txt").exists()


@pytest.mark.parametrize("harm", ["flip", "remove"])
@pytest.mark.parametrize(
    "name",
    [
        "labels/c/0",
        "classes/c/0",
        "model/graph/edges/00001/weights/c.0",
        "model/graph/points/00000/points/c.0.0",
        "model/answers/00001/labels/c.0",
        "model/tables/next/rows/c.0",
    ],
)
def test_a_damaged_result_is_noticed_and_overwrite_mends_it(folder, name, harm):
    folder.run()
    path = folder.output / name
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data) if harm == "flip" else path.unlink()
    with pytest.raises(InputError, match="damaged result"):
        folder.run()
    assert folder.run(overwrite=True)["status"] == "done"
    assert folder.run()["status"] == "up-to-date"


def test_status_follows_a_run_and_a_second_run_is_refused(folder):
    gates = Gates(folder.path)
    gates.hold("write", folder.output)
    words = ["label", folder.rows, folder.output, "--labels", folder.given, "--workers", 0]
    with command(*words, env=gates.env) as run:
        gates.reached(run)
        assert (folder.state()["state"], folder.state()["pid"]) == ("running", run.pid)
        until(lambda: folder.state()["stage"] == "write")
        with pytest.raises(InputError, match="another run is writing"):
            folder.run()
        run.send(signal.SIGKILL)
        run.wait()
    assert (folder.state()["state"], folder.state()["stage"]) == ("interrupted", "write")
    assert folder.run()["resumed"]
    assert folder.state()["state"] == "finished"


def test_a_rejected_run_leaves_the_last_good_result_and_says_why(folder):
    folder.run()
    stored = folder.stored()
    save(folder.given, np.where(GIVEN < 0, -1, np.arange(len(Y)) % 3))
    with pytest.raises(RejectedError):
        folder.run(overwrite=True, min_agreement=0.9)
    assert folder.stored() == stored
    assert folder.state()["state"] == "rejected"
    assert folder.state()["rejected"]["agreement"] < 0.9
    save(folder.given, GIVEN)
    assert folder.run(min_agreement=0.9)["status"] == "up-to-date"
    assert folder.state()["state"] == "finished"


def test_a_run_that_lost_its_claim_stops_and_deletes_nothing(folder, monkeypatch):
    solve = driver.solve

    def taken_over(*arguments, **options):
        next(work_folder(folder.output).glob("claim-*")).unlink()
        return solve(*arguments, **options)

    monkeypatch.setattr(driver, "solve", taken_over)
    with pytest.raises(TemporaryError, match="took over"):
        folder.run()
    assert list(work_folder(folder.output).glob("scratch/graph-*"))
    assert not list(work_folder(folder.output).glob("scratch/draft-*"))


def test_scratch_elsewhere_resumes_and_deletes_nothing_of_the_users(folder):
    scratch = folder.path / "scratch"
    for name in ("graph-mine", "sample-1", "draft-2"):
        (scratch / name).mkdir(parents=True)
        (scratch / name / "notes.txt").write_text("mine")
    theirs = set(scratch.rglob("*"))
    folder.interrupt(scratch=scratch)
    assert set(scratch.rglob("*")) > theirs
    assert folder.run(scratch=scratch)["resumed"]
    assert set(scratch.rglob("*")) == theirs
    assert not work_folder(folder.output).exists()


def test_scratch_may_be_the_folder_that_holds_input_and_output(folder):
    folder.run(scratch=folder.path)
    assert sorted(os.listdir(folder.path)) == ["given.zarr", "out.zarr", "rows.zarr"]


def test_cells_that_were_sorted_overnight_are_followed_by_their_index(jobs):
    import anndata

    cells = anndata.AnnData(
        obsm={"X_pca": X}, obs={"obs_names": [f"c{row}" for row in range(1200)]}
    )
    cells.write_h5ad(path := jobs.path(".h5ad"))
    before, order = jobs.cluster(f"{path}/obsm/X_pca"), np.argsort(X[:, 1])
    cells[order].copy().write_h5ad(path)
    assert (jobs.cluster(f"{path}/obsm/X_pca", previous=jobs.output) == before[order]).all()
    assert (jobs.summary["changed"], jobs.summary["compared"]) == (0, 1200)
