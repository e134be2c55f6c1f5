"""Parquet, AnnData and zipped Zarr on an S3 server on loopback."""

import anndata
import pytest

from l1dist.io import formats
from tests.io import test_anndata as cells
from tests.io import test_parquet as tables
from tests.io.readers import whole
from tests.store.test_s3 import bucket, s3  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_container_is_read_and_written_in_place(s3, bucket, tmp_path):  # noqa: F811
    s3.put(str(tables.folder(tmp_path / "rows")), f"{bucket}/table", recursive=True)
    for marker in ("table/", "table/empty/", "table/empty_$folder$", "table"):
        s3.call_s3(
            "put_object",
            Bucket=bucket.split("/")[2],
            Key="/".join([*bucket.split("/")[3:], marker]),
        )
        assert (whole(f"{bucket}/table") == tables.X).all()
    assert (whole(f"{bucket}/table/part-*") == tables.X).all()
    for name in ("a.h5ad", "a.zarr.zip"):
        s3.put(str(cells.cells(tmp_path / name)), path := f"{bucket}/{name}")
        for matrix in ("obsm/X_pca", "X"):
            assert (whole(f"{path}/{matrix}") == cells.X).all()
        assert formats.open_column(f"{path}/obs/kind", "").plain().to_pylist() == cells.KINDS
    cells.write(f"{bucket}/a.h5ad", "found", cells.NAMES[cells.y])
    s3.get(f"{bucket}/a.h5ad", str(tmp_path / "b.h5ad"))
    assert (anndata.read_h5ad(tmp_path / "b.h5ad").obs["found"] == cells.NAMES[cells.y]).all()
