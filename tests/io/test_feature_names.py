"""Features know their names and their model, and can be read by name."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from l1dist.errors import InputError
from l1dist.io.formats import open_features
from l1dist.io.in_memory import held_features
from l1dist.jobs.runner import open_job
from l1dist.settings import Settings

X = np.arange(12, dtype="f4").reshape(4, 3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.filterwarnings("ignore")
def test_genes_columns_and_coordinates_are_read_by_name(tmp_path):
    import anndata
    import xarray

    cells = anndata.AnnData(FRAME.set_axis(list("wxyz")), obsm={"pca": X})
    cells.write_h5ad(tmp_path / "a.h5ad"), cells.write_zarr(tmp_path / "a.zarr")
    array = xarray.DataArray(X, {"band": ["a", "b", "c"]}, ("row", "band"), "v")
    array.to_zarr(tmp_path / "x.zarr")
    stored = [open_features(f"{tmp_path}/{p}") for p in ("a.h5ad/X", "a.zarr/X", "x.zarr/v")]
    for features in [*stored, held_features(FRAME), held_features(array)]:
        assert features.names == ("a", "b", "c")
        assert features.select(["c", "a"]).read(1, 3).tolist() == [[5, 3], [8, 6]]
        assert features.select(["d", "b"], np.array([0.5, 9])).read(0, 1).tolist() == [[0.5, 1]]
    assert open_features(f"{tmp_path}/a.h5ad/obsm/pca").names is None


def test_features_that_are_lacking_are_named_and_numbered_ones_go_by_position():
    with pytest.raises(InputError, match=r"lacks 1 of the 2 known features \(d\)"):
        held_features(FRAME).select(["a", "d"])
    assert held_features(pd.DataFrame(X)).select(["a", "b", "c"]).read(0, 4).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("given", "used"), [({}, "cosine"), ({"metric": "euclidean"}, "euclidean")]
)
def test_rows_of_a_recorded_model_default_to_cosine(tmp_path, given, used):
    pq.write_table(pa.table({"e": list(X)}, metadata={"l1dist.model": "m"}), tmp_path / "x.pq")
    paths = {"input": str(tmp_path / "x.pq"), "output": str(tmp_path / "out")}
    job = open_job(Settings(job="graph", **paths, **given))
    assert (job.rows.source.features.model.name, job.settings.metric) == ("m", used)
