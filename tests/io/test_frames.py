"""A frame with ids, text or a column of vectors is read as the same table in Parquet is."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from l1dist.errors import InputError
from l1dist.io.frames import held_rows

X = np.random.default_rng(0).normal(size=(30, 9)).astype("f4")
IDS = [f"r{row}" for row in range(30)]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_vectors_are_found_beside_ids(kind):
    rows = held_rows(kind({"name": IDS, "embedding": list(X)}))
    assert rows.dtype == X.dtype
    assert (rows.read(0, 30) == X).all()
    assert rows.table.column("name").plain().to_pylist() == IDS


def test_a_column_with_another_role_is_no_feature():
    frame = pd.DataFrame(X, columns=list("abcdefghi")).assign(doc=np.arange(30) * 7)
    assert held_rows(frame).shape == (30, 10)
    assert held_rows(frame, taken=["doc"]).names == tuple("abcdefghi")
    assert held_rows(frame.rename(columns={"doc": "id"})).names == tuple("abcdefghi")
    assert held_rows(frame, wanted="[ab]").names == ("a", "b")


def test_a_missing_vector_is_named():
    frame = pd.DataFrame({"id": IDS, "embedding": [*X[:29], None], "mixed": [1, "a"] * 15})
    with pytest.raises(InputError, match="length null, first in rows 29"):
        held_rows(frame)
