import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from l1dist.errors import InputError
from l1dist.store import files


@pytest.mark.parametrize(
    ("folder", "path", "inside"),
    [
        ("/data/out", "/data/out/rows", True),
        ("/data/out", "/data/output", False),
        ("/data", "data", False),
        ("C:\\data\\out", "C:\\data\\out\\rows.zarr", True),
        ("C:\\data\\out", "C:\\data\\output", False),
        ("s3://b/out", "s3://b/out\\rows", True),
        ("s3://b/out", "s3a://b/out/rows", True),
        ("gcs://b/out", "gs://b/out", True),
        ("az://b/out", "abfs://b/out/rows", True),
        ("s3://b/out", "gs://b/out/rows", False),
        ("/b/out", "s3://b/out/rows", False),
    ],
)
def test_a_folder_holds_a_path_however_either_is_spelt(folder, path, inside):
    assert files.holds(folder, path) == inside


@pytest.mark.parametrize("scheme", ["s3a", "gcs", "az", "memory"])
def test_matches_are_spelt_as_their_pattern(scheme, monkeypatch):
    class Store(MemoryFileSystem):
        protocol = ("another-name", scheme)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.rpartition("://")[2])

    def opened(url, **options):
        return Store(), Store._strip_protocol(url)

    monkeypatch.setattr(fsspec.core, "url_to_fs", opened)
    root = f"{scheme}://{uuid.uuid4().hex}"
    nights = [f"{root}/nights/{day}.zarr" for day in (1, 2)]
    for night in nights:
        files.write(f"{night}/zarr.json", [b"{}"])
    assert files.glob(f"{root}/nights/*.zarr") == nights
    assert files.glob(f"{root[:-3]}*/n[i]ghts/?.zarr") == nights


def test_a_url_that_would_be_cut_at_two_colons_is_refused():
    with pytest.raises(InputError, match="rename it"):
        files.write("memory://folder/notes::v2.csv", [b"new"])
    assert not files.exists("memory://folder/notes")
