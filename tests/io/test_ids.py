"""Finding ids among others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l1dist.io import ids

NUMBERS = st.lists(st.integers(-5, 20), max_size=30)


@given(NUMBERS, NUMBERS, st.sampled_from(["i8", "T"]), st.sampled_from(["i4", "T"]), st.booleans())
def test_an_id_is_found_at_its_first_place_even_if_hashes_collide(wanted, among, one, other, clash):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ids, "RUN", 7)
        patch.setattr(ids, "hash", len if clash else hash, raising=False)
        found = ids.find(np.array(wanted, int).astype(one), np.array(among, int).astype(other))
    assert found.tolist() == [among.index(each) if each in among else -1 for each in wanted]
