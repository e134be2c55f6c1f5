import contextlib
import os
import stat
from pathlib import Path

import pytest

from l1dist.errors import InputError
from l1dist.store import files

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def made(path, file_mode, folder_mode=0o755):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("old")
    path.chmod(file_mode)
    path.parent.chmod(folder_mode)
    return path


def replace(path, *sources):
    with files.replacing(str(path), map(str, sources)) as new:
        Path(new).write_text("new")


@pytest.mark.parametrize("old", [0o600, 0o640, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_also_through_a_link(tmp_path, old):
    target = made(tmp_path / "a/e.csv", old)
    (link := tmp_path / "link.csv").symlink_to(target)
    replace(link)
    assert (mode(target), target.read_text(), link.is_symlink()) == (old, "new", True)
    assert os.listdir(target.parent) == ["e.csv"]


@as_root
def test_a_replaced_file_keeps_its_owner_and_a_new_one_takes_its_sources_group(tmp_path):
    os.chown(old := made(tmp_path / "a/old", 0o640), 1234, 4321)
    replace(old)
    replace(new := tmp_path / "new", old)
    assert (old.stat().st_uid, old.stat().st_gid, mode(old)) == (1234, 4321, 0o640)
    assert (new.stat().st_gid, mode(new)) == (4321, 0o640)
    replace(of_another_group := made(tmp_path / "b/other", 0o644), old)
    assert mode(of_another_group) == 0o600


@pytest.mark.parametrize(
    ("file", "folder", "expected"),
    [(0o644, 0o755, 0o644), (0o600, 0o755, 0o600), (0o644, 0o700, 0o600), (0o644, 0o750, 0o640)],
)
@pytest.mark.parametrize("named", ["in/x.h5ad", "in/x.h5ad/obsm/X", "in", "in/*.h5ad"])
def test_a_file_is_no_more_open_than_its_source(tmp_path, file, folder, expected, named):
    made(tmp_path / "in/x.h5ad", file, folder)
    replace(tmp_path / "out", tmp_path / named)
    assert mode(tmp_path / "out") == expected


def test_a_private_folder_that_holds_both_narrows_nothing(tmp_path):
    replace(tmp_path / "home/out", made(tmp_path / "home/x", 0o644, 0o700))
    assert mode(tmp_path / "home/out") == 0o644


def test_a_file_is_private_while_written_and_a_failure_leaves_the_old_one(tmp_path):
    target = made(tmp_path / "a/e.csv", 0o644)
    with contextlib.suppress(KeyError), files.replacing(str(target)) as new:
        Path(new).write_text("half")
        assert mode(Path(new).parent) == 0o700
        raise KeyError
    assert (target.read_text(), os.listdir(target.parent)) == ("old", ["e.csv"])


def test_a_folder_is_not_replaced_and_a_url_is(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        replace(tmp_path)
    replace(url := f"memory://{tmp_path.name}/e.csv")
    assert files.read(url) == b"new"
    files.remove(url)
