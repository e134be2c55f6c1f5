"""Night after night of export, review and rerun, with one job file."""

import numpy as np
import pandas as pd

from l1dist.store.results import Result
from tests.samples import blobs

NAMES = np.array(["ant", "007", "café"])
JOB = """job = "label"
input = "rows.parquet"
output = "results/{date}.zarr"
ids = "key"
labels = ["labels.csv", "reviews/*"]
audit = "audits/*.xlsx"
previous = "results/*.zarr"
[dask]
workers = 0
"""


def test_three_nights_lose_no_label(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = blobs(400, spread=2)
    truth = pd.Series(NAMES[y], [f"{row:04}" for row in range(400)])
    pd.DataFrame({"key": truth.index, "e": list(X)}).to_parquet("rows.parquet")
    truth[:30].rename_axis("id").to_csv("labels.csv", header=["label"])
    (tmp_path / "job.toml").write_text(JOB)
    taught, audited = set(truth.index[:30]), set()

    def review(path, count, *table):
        words = ["export", "results/*.zarr", path, "--for-review", "--table", *table]
        command(*words)
        command(*words)  # nobody has touched it yet
        sheet = path.endswith("xlsx")
        form = (pd.read_excel if sheet else pd.read_csv)(path, dtype=str)[:count]
        form["label"] = truth[form["id"]].to_numpy()
        (form.to_excel if sheet else form.to_csv)(path, index=False)
        assert "--overwrite" in command(*words, exits=3).err
        return set(form["id"])

    for night, suffix in enumerate(["csv", "xlsx", "csv"], 9):
        command("run", "job.toml", "--set", f"output=results/{night}.zarr")
        result = Result.open(str(tmp_path / f"results/{night}.zarr"))
        given = result.stored_table("given")
        assert set(truth.index[given["rows"]]) == taught
        assert (NAMES[y[given["rows"]]] == np.array(result.classes)[given["given"]]).all()
        assert (result.summary["audit"] or {"rows": 0})["rows"] == len(audited)
        taught |= review(f"reviews/{night}.{suffix}", 5, "next")
        audited |= review(f"audits/{night}.xlsx", 20, "audit", "--rows", "20")
    assert len(taught) > 40
