import numpy as np
import pytest

from l1dist.errors import DamagedError
from l1dist.store import packs

SECTIONS = [
    packs.section(a=np.arange(5, dtype=np.int32), b=np.ones((2, 3), np.float32)),
    packs.Section(),
    packs.Section({"none": np.zeros((0, 4))}, {"rows": 7}),
]


def plain(section):
    return section.meta, {n: (a.dtype, a.shape, a.tolist()) for n, a in section.arrays.items()}


@pytest.fixture
def pack(tmp_path):
    packs.write(str(tmp_path / "a.pack"), SECTIONS)
    return tmp_path / "a.pack"


def assert_noticed(pack, data):
    """The whole file is refused, and a ranged read gives the right section or none."""
    pack.unlink()  # rewriting in place makes some file systems flush
    pack.write_bytes(data)
    with pytest.raises(DamagedError, match=r"a\.pack"):
        packs.verified(str(pack))
    for index in range(-3, 3):
        try:
            found = packs.read(str(pack), index)
        except DamagedError:
            continue
        assert plain(found) == plain(SECTIONS[index])


def test_sections_come_back_as_written(pack):
    assert packs.verified(str(pack)) == pack.read_bytes()
    for index in range(-3, 3):
        assert plain(packs.read(str(pack), index)) == plain(SECTIONS[index])


def test_every_flipped_bit_is_noticed(pack):
    whole = pack.read_bytes()
    for bit in range(8 * len(whole)):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        assert_noticed(pack, data)


def test_every_truncation_is_noticed(pack):
    whole = pack.read_bytes()
    for size in range(len(whole)):
        assert_noticed(pack, whole[:size])


def test_a_missing_pack_is_named(tmp_path):
    with pytest.raises(DamagedError, match="is missing") as caught:
        packs.read(str(tmp_path / "gone.pack"))
    assert caught.value.path == str(tmp_path / "gone.pack")
