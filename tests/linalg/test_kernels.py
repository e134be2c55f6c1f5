"""numba's cache, in processes of their own, with kernels in a stand-in package."""

import shutil
from pathlib import Path

import pytest

from l1dist.linalg import kernels
from tests.processes import Process

INNER = "from numba import njit\n@njit(cache=True)\ndef inner():\n    return {}\n"
OUTER = """
from numba import njit
from l1dist.inner import inner
@njit(cache=True)
def outer():
    return inner()
"""
MAIN = """
import l1dist.kernels
from l1dist.outer import outer
print(outer(), sum(outer.stats.cache_hits.values()))
"""
# numba tries a folder by making such a file. Permissions would not stop root.
READ_ONLY = """
import tempfile
def refuse(**options):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
# The index fits on the disk, and the code does not.
FULL = """
import os
def replace(source, target, usual=os.replace):
    if target.endswith(".nbc"):
        raise OSError(28, "No space left on device")
    usual(source, target)
os.replace = replace
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "l1dist").mkdir()
    shutil.copy(Path(kernels.__file__), folder)
    for name, text in {"__init__": "", "inner": INNER.format(1), "outer": OUTER}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def run(package, before="", **env):
    with Process(
        "-B", "-c", before + MAIN, cwd=package.parent, env={"NUMBA_CACHE_DIR": ""} | env
    ) as python:
        assert python.wait() == 0
        return python.stdout.split(), python.stderr


def test_a_kernel_is_read_from_the_cache_until_code_that_it_takes_from_elsewhere_changes(package):
    assert run(package) == (["1", "0"], "")
    assert run(package, READ_ONLY) == (["1", "1"], "")
    (package / "inner.py").write_text(INNER.format(2))
    assert run(package) == (["2", "0"], "")


def test_a_failed_write_does_not_leave_the_old_kernel_under_the_new_key(package):
    run(package)
    (package / "inner.py").write_text(INNER.format(2))
    assert run(package, FULL)[0] == ["2", "0"]
    assert run(package, NUMBA_CACHE_LOCATOR_CLASSES="InTreeCacheLocator") == (["2", "0"], "")


def test_the_callers_of_lanes_depend_on_it():
    import l1dist.linalg.laplacian as caller

    assert "l1dist.linalg.lanes" in kernels._sources(caller.__name__, set())


def test_kernels_run_where_no_cache_can_be_written(package):
    (blocked := package / "__pycache__").write_text("a file, in which not even root can write")
    places = dict.fromkeys(["NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"], f"{blocked}/x")
    printed, complaints = run(package, **places)
    assert printed == ["1", "0"]
    assert complaints.count("set NUMBA_CACHE_DIR") == 1
