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
    monkeypatch.setattr("l1dist.pipeline.solve.footprint.memory_limit", lambda: plain - 1)
    assert "the driver" in command("plan", job, exits=3).err
