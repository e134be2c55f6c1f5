"""Reading rows and columns without running a job."""

import contextlib

import numpy as np
import pytest

from l1dist.errors import InputError
from l1dist.io.formats import open_column, open_features


def whole(path, *options):
    """All the rows at `path`, read in the blocks in which a job would read them."""
    rows = open_features(str(path), *options)
    return np.vstack([rows.read(start, stop) for start, stop in rows.blocks])


def column(path):
    """The values of the 1-D array at `path`, with None for a missing one."""
    return open_column(str(path), "labels").plain().to_pylist()


@contextlib.contextmanager
def refused(*phrases):
    """The block raises an InputError that has all of these phrases."""
    with pytest.raises(InputError) as caught:
        yield
    for phrase in phrases:
        assert phrase in str(caught.value)
