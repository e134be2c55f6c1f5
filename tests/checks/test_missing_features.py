"""New rows may lack only features that hardly vary, and the user is told of those."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.errors import InputError
from l1dist.jobs.reference_data import matched_in_memory
from l1dist.store.results import Result


def test_a_small_feature_is_filled_with_a_word_and_a_larger_one_stops(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 4)) * [1, 1, 0.3, 0.05] + 2
    rows = pd.DataFrame(values, columns=list("abcd"))
    l1dist.cluster(rows, tmp_path / "model", 2, workers=0)
    summary = l1dist.predict(tmp_path / "model", rows.drop(columns="d"), tmp_path / "out")
    assert any("(d)" in note and "filled with their means" in note for note in summary["warnings"])
    model = Result.open(str(tmp_path / "model"))
    with pytest.warns(UserWarning, match=r"\(d\).*filled with their means"):
        filled = matched_in_memory(rows.drop(columns="d"), model)
    np.testing.assert_allclose(filled.read(0, 200)[:, 3], rows["d"].mean(), rtol=1e-3)
    with pytest.raises(InputError, match=r"\(c\), which hold \d\.\d% .*--allow missing-features"):
        matched_in_memory(rows.drop(columns="c"), model)
