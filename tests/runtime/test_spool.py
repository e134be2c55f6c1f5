from pathlib import Path

import dask
import numpy as np

from l1dist.runtime import spool
from l1dist.runtime.clusters import Site
from l1dist.settings import make_settings

LARGE = np.arange(spool.LEAST_BYTES, dtype=np.float32).reshape(-1, 8)


def test_a_large_array_comes_back_in_row_order_and_leaves_no_file(tmp_path):
    with dask.config.set({spool.FOLDER_KEY: str(tmp_path)}):
        array = spool.take(spool.put(LARGE.T))
    assert np.array_equal(array, LARGE.T)
    assert array.flags.c_contiguous
    assert not list(tmp_path.iterdir())


def test_an_array_is_sent_if_it_is_small_or_if_there_is_no_folder_to_write(tmp_path):
    assert spool.put(LARGE) is None
    with dask.config.set({spool.FOLDER_KEY: str(tmp_path)}):
        assert spool.put(LARGE[:2]) is None
    with dask.config.set({spool.FOLDER_KEY: str(tmp_path / "missing")}):
        assert spool.put(LARGE) is None


def test_embedded_workers_spool_in_a_folder_that_only_their_owner_can_open():
    def put():
        return spool.put(LARGE)

    options = {"job": "graph", "input": "a", "output": "b", "workers": 1}
    with Site(make_settings(options | {"dashboard": "127.0.0.1:0"})).client(1) as client:
        path = Path(client.submit(put).result())
        assert path.parent.stat().st_mode & 0o077 == 0
    assert not path.parent.exists()
