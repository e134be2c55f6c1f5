"""A new format is one new file."""

import sys

import pytest

from l1dist.errors import InputError
from l1dist.io import formats

TOY = """
import numpy as np

from l1dist.io.features import ArrayFeatures
from l1dist.io.format import Format
from l1dist.io.in_memory import HeldColumn

FORMAT = Format(
    "a toy",
    matches=lambda location: location.is_file_called(".toy"),
    features=lambda location, roles: ArrayFeatures.of(np.fromfile(location.path, "u1")[:, None]),
    column=lambda location, role: HeldColumn.of(np.fromfile(location.path, "u1"), role),
)
"""


def test_a_file_in_the_folder_adds_a_format(tmp_path, monkeypatch, request):
    path = tmp_path / "rows.toy"
    path.write_bytes(bytes([3, 1, 2]))
    with pytest.raises(InputError, match="none of the formats"):
        formats.open_features(str(path))
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    request.addfinalizer(lambda: sys.modules.pop("l1dist.io.formats.toy", None))
    assert formats.open_features(str(path)).read(0, 3).tolist() == [[3], [1], [2]]
    assert formats.open_column(str(path), "ids").plain().to_pylist() == [3, 1, 2]
    assert not formats.is_table(str(path))
