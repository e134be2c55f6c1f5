"""`--obs` puts each label on its own cell, or stops."""

import anndata
import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.errors import InputError
from l1dist.tables.write_back import export_obs
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, y = blobs(90, spread=0.5)
ORDER = np.random.default_rng(0).permutation(90)
NAMED, MADE_UP = [f"c{row}" for row in range(90)], [str(row) for row in range(90)]


def cells(index, **obs):
    return anndata.AnnData(obs=pd.DataFrame({"kind": y, **obs}, index), obsm={"X_pca": X})


def found_rightly(folder, data):
    data.copy().write_h5ad(path := folder / "a.h5ad")
    assert export_obs(str(folder / "out"), str(path), "k") == (len(data), 90)
    obs = anndata.read_h5ad(path).obs
    return obs["k"].nunique() == len(obs.groupby(["kind", "k"], observed=True)) == 3


def cluster(folder, rows, **options):
    l1dist.cluster(rows, folder / "out", 3, workers=0, **options)


@pytest.mark.parametrize("index", [NAMED, MADE_UP])
def test_cells_that_were_sorted_or_filtered_since_are_found_by_their_index(tmp_path, index):
    (data := cells(index)).write_h5ad(tmp_path / "a.h5ad")
    cluster(tmp_path, tmp_path / "a.h5ad/obsm/X_pca")
    assert l1dist.load(tmp_path / "out").table()["id"].tolist() == list(range(90))
    for rows in (np.arange(90), ORDER, ORDER[:50]):
        assert found_rightly(tmp_path, data[rows])


@pytest.mark.parametrize("index", [MADE_UP, ["a", "b"] * 45])
def test_an_index_that_says_nothing_serves_only_while_the_rows_stay(tmp_path, index):
    (data := cells(index)).write_h5ad(tmp_path / "a.h5ad")
    cluster(tmp_path, tmp_path / "a.h5ad/obsm/X_pca")
    assert found_rightly(tmp_path, data)
    (moved := data[ORDER].copy()).obs_names = index
    with pytest.raises(InputError, match="another order"):
        found_rightly(tmp_path, moved)


def test_rows_that_a_caller_held_are_seen_to_have_moved(tmp_path):
    cluster(tmp_path, X)
    (data := cells(NAMED)).obsm["scaled"] = 2 * X
    assert found_rightly(tmp_path, data)
    with pytest.raises(InputError, match="X_pca has changed, or is in another order"):
        found_rightly(tmp_path, data[ORDER])
    del data.obsm["X_pca"]
    assert found_rightly(tmp_path, data)


def test_the_column_of_ids_wins_over_a_made_up_index(tmp_path):
    pd.DataFrame({"key": ORDER, "e": list(X)}).to_parquet(tmp_path / "x.parquet")
    cluster(tmp_path, tmp_path / "x.parquet", ids="key")
    assert found_rightly(tmp_path, cells(MADE_UP, key=ORDER))
    assert found_rightly(tmp_path, cells(ORDER.astype(str), key="other")[::-1])
    with pytest.raises(InputError, match=r'only counts its rows.*obs\["key"\]'):
        found_rightly(tmp_path, cells(MADE_UP))
    with pytest.raises(InputError, match="none of the result's ids"):
        found_rightly(tmp_path, cells(NAMED))
    with pytest.raises(InputError, match="repeats the id"):
        found_rightly(tmp_path, cells(NAMED, key=ORDER // 2))
