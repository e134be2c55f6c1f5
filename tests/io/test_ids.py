"""Finding ids among others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l1dist.errors import InputError
from l1dist.io import ids
from l1dist.io.in_memory import HeldColumn
from l1dist.labels import joins

NUMBERS = st.lists(st.integers(-5, 20), max_size=30)


@given(NUMBERS, NUMBERS, st.sampled_from(["i8", "T"]), st.sampled_from(["i4", "T"]), st.booleans())
def test_an_id_is_found_at_its_first_place_even_if_hashes_collide(wanted, among, one, other, clash):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ids, "RUN", 7)
        patch.setattr(ids, "hash", len if clash else hash, raising=False)
        found = ids.find(np.array(wanted, int).astype(one), np.array(among, int).astype(other))
    assert found.tolist() == [among.index(each) if each in among else -1 for each in wanted]


def test_repeats_and_joins_are_found_across_runs(monkeypatch):
    monkeypatch.setattr(ids, "RUN", 2)
    names = np.array(["a", "b ", "c", "d", "e", "f", "g ", " b", "12"], "T")
    assert joins.locate(["12.0", "g", "b", "z", "a"], names, 9).tolist() == [8, 6, -1, -1, 0]
    with pytest.raises(
        InputError, match=r"repeats 2 ids: 'c' \(rows 2 and 9\).*'a' \(rows 0 and 10"
    ):
        ids.read_ids(HeldColumn.of([*names.tolist(), "c", "a"], "ids"), 11)
