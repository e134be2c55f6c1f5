"""Writing tables whose texts are converted a run at a time."""

import numpy as np
import pandas as pd
import pytest

from l1dist.io import table_writer


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_texts_keep_their_order_over_runs_and_batches(tmp_path, monkeypatch, suffix, read):
    monkeypatch.setattr(table_writer, "RUN_ROWS", 3)
    ids = np.arange(11)
    texts = np.strings.add("text é ", ids.astype("T"))
    parts = slice(0, 7), slice(7, 7), slice(7, 11)
    batches = [{"id": ids[part], "text": texts[part]} for part in parts]
    path = tmp_path / f"table.{suffix}"
    assert table_writer.write_table(str(path), batches) == 11
    assert read(path).to_dict("list") == {"id": ids.tolist(), "text": texts.tolist()}
