"""--keep, and predictions of AnnData by its genes' names."""

import datetime
import json

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import l1dist
from l1dist.errors import InputError
from l1dist.store import kept_columns

ROWS = 60
CLASSES = np.arange(ROWS) % 2
X = np.random.default_rng(0).normal(size=(ROWS, 8)) + 8 * np.eye(8)[CLASSES]
LABELS = pd.DataFrame({"id": range(10), "label": np.array(["cat", "dog"])[CLASSES[:10]]})
KEPT = {
    "account": pa.array([None, *range(2**60, 2**60 + ROWS - 1)]),
    "day": pa.array([None, *[datetime.date(2026, 5, 3)] * (ROWS - 1)]),
    "seen": pa.array([0] * ROWS, pa.timestamp("us", "UTC")),
    "note": pa.array(["=1+1", "", *[None] * (ROWS - 2)]),
}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_rows(columns):
    pq.write_table(pa.table({"embedding": list(X), **columns}), "rows.parquet")


def test_kept_columns_end_every_table_with_their_types_and_gaps(command, tmp_path):
    write_rows(KEPT)
    l1dist.build_graph("rows.parquet", "graph", keep=list(KEPT), workers=0)
    l1dist.label("graph", "out", LABELS, workers=0)
    command("export", "out", "all.parquet")
    assert pq.read_table("all.parquet").select(list(KEPT)).equals(pa.table(KEPT))

    result = l1dist.load("out")
    for name in ("labels", "next", "suspects", "audit", "sample"):
        form = result.table(name, for_review=True)
        assert list(form)[-4:] == list(KEPT)
        assert form["account"].dropna().tolist() == [2**60 + id - 1 for id in form["id"] if id]
    command("export", "out", "all.csv")
    assert '"=1+1"' not in (tmp_path / "all.csv").read_text()
    command("export", "out", "all.xlsx")
    sheet = pd.read_excel("all.xlsx", dtype=object)
    assert (sheet["account"][1], sheet["day"][1].day) == (str(2**60), 3)
    assert json.loads(command("explain", "out", "1", "--json").out)["day"] == "2026-05-03"


def test_a_changed_kept_value_makes_another_result_and_a_lost_one_is_noticed(tmp_path):
    def run():
        return l1dist.cluster("rows.parquet", "out", 2, keep="note", workers=0)["status"]

    write_rows(KEPT)
    assert [run(), run()] == ["done", "up-to-date"]
    write_rows({"note": KEPT["note"].fill_null("")})
    with pytest.raises(InputError, match=r"other inputs or settings \(keep\)"):
        run()
    write_rows(KEPT)
    (tmp_path / "out/model/kept/0/arrow/c.0").unlink()
    with pytest.raises(InputError, match="damaged"):
        run()


def test_no_kept_name_changes_how_a_form_is_read(command):
    names = ["Source", "label", "verified", "score", "category", "customer_id"]
    frame = pd.DataFrame({"embedding": list(X)} | dict.fromkeys(names, np.arange(ROWS)[::-1]))
    options = {"ids": np.arange(ROWS), "workers": 0}
    l1dist.label(frame, "out", LABELS, keep=names, **options)
    command("export", "out", "audit.csv", "--table", "audit", "--rows", "30", "--for-review")
    form = pd.read_csv("audit.csv")
    assert list(form)[-6:] == [*(f"kept_{name}" for name in names[:4]), *names[4:]]
    form.assign(label=form["suggested"]).to_csv("filled.csv", index=False)
    audited = l1dist.label(frame, "audited", LABELS, audit="filled.csv", **options)
    assert audited["audit"]["accuracy"] == 1
    l1dist.label(frame, "more", [LABELS, "filled.csv"], **options)
    assert l1dist.load("more").table()["label"].tolist() == ["cat", "dog"] * 30


def test_a_kept_column_is_no_feature_and_must_exist():
    frame = pd.DataFrame(X).add_prefix("x").assign(x8=np.linspace(0, 1e6, ROWS))
    frame.to_csv("rows.csv", index=False)
    for output, rows in {"a": frame, "b": "rows.csv"}.items():
        l1dist.cluster(rows, output, 2, keep="x8", workers=0)
        assert l1dist.load(output).predict(X)["distance"].max() < 0.1
    with pytest.raises(InputError, match="--keep town is not a column"):
        l1dist.cluster("rows.csv", "c", 2, keep="town", workers=0)
    with pytest.raises(InputError, match="has none"):
        l1dist.cluster(X, "c", 2, keep="town", workers=0)


def test_rows_are_picked_in_their_order_across_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_columns, "RUN_ROWS", 7)
    kept_columns.write(str(tmp_path), pa.table({"n": range(ROWS)}))
    rows = np.random.default_rng(0).integers(ROWS, size=40)
    picked = kept_columns.StoredColumns(str(tmp_path), ROWS).pick(rows)
    assert picked["n"].to_pylist() == rows.tolist()


def test_anndata_keeps_a_column_of_obs_and_is_predicted_by_its_genes_names():
    obs = pd.DataFrame({"donor": pd.Categorical(["a", "b", None] * 20)})
    cells = anndata.AnnData(X, obs.rename(index="cell{}".format))
    cells.var_names = list("ABCDEFGH")
    cells.write_h5ad("cells.h5ad")
    l1dist.cluster("cells.h5ad/X", "out", 2, keep="donor", workers=0)
    result = l1dist.load("out")
    assert result.table()["donor"].fillna("-").tolist() == ["a", "b", "-"] * 20

    reversed_genes = cells[:, ::-1].copy()
    reversed_genes.X = sparse.csr_matrix(reversed_genes.X)
    predicted = result.predict(reversed_genes)
    assert predicted["label"].tolist() == result.table()["label"].tolist()
    assert predicted.index.equals(cells.obs_names)
    with pytest.raises(InputError, match="lacks 2 of the 8"):
        result.predict(cells[:, 2:])
