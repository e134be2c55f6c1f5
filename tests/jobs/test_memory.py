import json

import numpy as np

from tests.samples import blobs, save


def test_plan_counts_the_drivers_ids_and_refuses_what_it_cannot_hold(jobs, command, monkeypatch):
    save(jobs.folder / "x.zarr", blobs(2000)[0])
    save(jobs.folder / "ids.zarr", np.array([f"{row:0100}" for row in range(2000)], "T"))
    (job := jobs.folder / "job.toml").write_text('job="graph"\ninput="x.zarr"\noutput="out.zarr"')
    plain, with_ids = (
        json.loads(command("plan", job, "--json", *more).out)["driver"]["projected"]
        for more in ((), ["--set", f"ids={jobs.folder}/ids.zarr"])
    )
    assert 100 < (with_ids - plain) / 2000 < 300
    monkeypatch.setattr("l1dist.solve.footprint.memory_limit", lambda: plain - 1)
    assert "the driver" in command("plan", job, exits=3).err


def test_plan_counts_the_rows_of_a_csv_on_the_driver(jobs, command):
    X = blobs(2000, features=20)[0]
    np.savetxt(jobs.folder / "x.csv", X, delimiter=",")
    save(jobs.folder / "x.zarr", X)
    (job := jobs.folder / "job.toml").write_text('job="graph"\ninput="x.zarr"\noutput="out.zarr"')
    stored, held = (
        json.loads(command("plan", job, "--json", *more).out)["driver"]["projected"]
        for more in ((), ["--set", "input=x.csv"])
    )
    assert held - stored >= 4 * X.size
