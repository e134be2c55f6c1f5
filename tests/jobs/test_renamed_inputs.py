"""A result is up to date only while it has the input's names, and its files are few."""

import json
import shutil
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.errors import InputError
from l1dist.io.row_names import RowNames
from l1dist.jobs import drafts
from l1dist.store.results import Result

X = np.random.default_rng(0).normal(size=(60, 4)).astype("f4")


def build(folder, cells="cell", genes="gene", **options):
    obs = pd.DataFrame(index=[f"{cells}{row}" for row in range(60)])
    var = pd.DataFrame(index=[f"{genes}{column}" for column in range(4)])
    anndata.AnnData(X, obs, var).write_h5ad(folder / "x.h5ad")
    return l1dist.build_graph(folder / "x.h5ad/X", folder / "out", workers=0, **options)["status"]


def test_renamed_cells_or_genes_make_a_new_result(tmp_path):
    build(tmp_path)
    assert build(tmp_path) == "up-to-date"
    with pytest.raises(InputError, match=r"\(row names\)"):
        build(tmp_path, cells="c")
    assert build(tmp_path, genes="g", overwrite=True) != "up-to-date"
    assert Result.open(str(tmp_path / "out")).feature_names() == ["g0", "g1", "g2", "g3"]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_lost_names_of_features_are_damage(tmp_path, is_recorded):
    build(tmp_path)
    if not is_recorded:  # as in a result of 1.2
        root = json.loads((tmp_path / "out/zarr.json").read_text())
        del root["attributes"]["l1dist"]["has_feature_names"]
        (tmp_path / "out/zarr.json").write_text(json.dumps(root))
        assert build(tmp_path) == "up-to-date"
    shutil.rmtree(tmp_path / "out/model/features")
    with pytest.raises(InputError, match=r"damaged.*model/features"):
        build(tmp_path)


def test_text_ids_take_few_files_whatever_the_chunks_of_the_scores(tmp_path):
    ids = np.arange(60).astype(np.dtypes.StringDType())
    run = SimpleNamespace(folder=lambda *_: str(tmp_path))
    rows = SimpleNamespace(count=60, names=RowNames(60, ids, ids), text=None, kept=None)
    drafts.start(run, rows, None, chunk_rows=7)
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 4
