import numpy as np
import pytest
import zarr

from l1dist.errors import DamagedError
from l1dist.store import groups
from l1dist.store.packs import Section

ARRAYS = {
    "codes": np.arange(-6, 6, dtype=np.int8).reshape(4, 3).T,
    "swapped": np.arange(3, dtype=">f4"),
    "flag": np.array(True),
    "none": np.zeros((0, 0)),
}


@pytest.fixture
def group(tmp_path):
    groups.write(str(tmp_path / "g"), Section(ARRAYS, {"rows": 7}))
    return tmp_path / "g"


def test_zarr_reads_what_was_written_and_so_does_a_copy(group, tmp_path):
    groups.copy(str(group), str(tmp_path / "copy"))
    for path in (group, tmp_path / "copy"):
        ours, theirs = groups.read(str(path)), zarr.open_group(path, mode="r")
        assert ours.meta == theirs.attrs["meta"] == {"rows": 7}
        for name, array in ARRAYS.items():
            assert np.array_equal(ours[name], array)
            assert np.array_equal(theirs[name][...], array)


@pytest.mark.parametrize("name", ["codes/c.0.0", "flag/c", "codes/zarr.json"])
def test_any_damaged_byte_and_any_missing_file_is_noticed(group, name):
    whole = (group / name).read_bytes()
    for place in range(len(whole)):
        for data in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            (group / name).unlink()
            (group / name).write_bytes(data)
            with pytest.raises(DamagedError, match=name):
                groups.verify(str(group))
    (group / name).unlink()
    with pytest.raises(DamagedError, match="is missing"):
        groups.verify(str(group))


def test_changed_metadata_is_noticed(group):
    (group / "zarr.json").write_text(
        (group / "zarr.json").read_text().replace('"rows": 7', '"rows": 6')
    )
    with pytest.raises(DamagedError, match="checksum"):
        groups.read(str(group))
