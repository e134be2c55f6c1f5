import numpy as np
import pytest

from l1dist.errors import DamagedError
from l1dist.store import packs

SECTIONS = {
    "some": packs.section(a=np.arange(5, dtype=np.int32), b=np.ones((2, 3), np.float32)),
    "empty": packs.Section(),
    "last": packs.Section({"none": np.zeros((0, 4))}, {"rows": 7}),
}


def plain(section):
    return section.meta, {n: (a.dtype, a.shape, a.tolist()) for n, a in section.arrays.items()}


@pytest.fixture
def pack(tmp_path):
    packs.write(str(tmp_path / "a.pack"), SECTIONS)
    return tmp_path / "a.pack"


def assert_noticed(pack, data):
    """Some section is refused, and the others are right."""
    pack.unlink()  # rewriting in place makes some file systems flush
    pack.write_bytes(data)
    refused = 0
    for name, written in SECTIONS.items():
        try:
            assert plain(packs.read(str(pack), name)) == plain(written)
        except DamagedError:
            refused += 1
    assert refused


def test_sections_come_back_as_written(pack):
    for name, (start, stop) in packs.directory(str(pack)).items():
        assert plain(packs.read(str(pack), name)) == plain(SECTIONS[name])
        assert plain(packs.read_at(str(pack), name, start, stop)) == plain(SECTIONS[name])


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
