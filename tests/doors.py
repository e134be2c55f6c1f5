"""Running jobs in this process through the public functions, as the front-door tests do."""

import contextlib
import uuid

import numpy as np
import pytest

import l1dist
from tests.samples import read, save


class Jobs:
    """Jobs in one folder. An array given for a path is saved first, and bytes become a table."""

    def __init__(self, folder):
        self.folder = folder
        self.summary = self.output = None

    def path(self, suffix=".zarr"):
        return self.folder / f"{uuid.uuid4().hex[:8]}{suffix}"

    def stored(self, value):
        if isinstance(value, bytes):
            (path := self.path(".csv")).write_bytes(value)
            return path
        return save(self.path(), value) if isinstance(value, np.ndarray) else value

    def _run(self, function, *sources, output=None, **options):
        self.output = output or self.path()
        options = {"workers": 0} | {name: self.stored(value) for name, value in options.items()}
        self.summary = function(*map(self.stored, sources), self.output, **options)

    def cluster(self, X, clusters=3, **options):
        self._run(l1dist.cluster, X, clusters=clusters, **options)
        return read(self.output)

    def label(self, X, labels, **options):
        self._run(l1dist.label, X, labels=labels, **options)
        return read(self.output)

    def graph(self, X, **options):
        self._run(l1dist.build_graph, X, **options)
        return l1dist.read_graph(self.output)

    def predict(self, result, X, **options):
        self._run(l1dist.predict, result, X, **options)
        return read(self.output)

    @property
    def classes(self):
        return read(self.output, "classes").tolist()

    @property
    def warnings(self):
        return "\n".join(self.summary["warnings"])

    @contextlib.contextmanager
    def refused(self, *phrases, exit_code=3):
        """The job inside raises an error with these phrases, and leaves nothing at its output."""
        with pytest.raises(l1dist.L1DistError) as caught:
            yield
        assert caught.value.exit_code == exit_code
        assert isinstance(caught.value, ValueError)
        for phrase in phrases:
            assert phrase in str(caught.value).replace(str(self.folder), "")
        assert not list(self.folder.glob(f"{self.output.name}*"))


def table(ids, labels):
    """A clean label table."""
    return "".join(["id,label\n", *map("{},{}\n".format, ids, labels)]).encode()


def contents(folder):
    """Every file and folder below `folder`, with the bytes of the files."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def same_groups(first, second):
    """Whether two labellings differ only in their names."""
    pairs = set(zip(first.tolist(), second.tolist(), strict=True))
    return len(pairs) == len(set(first.tolist())) == len(set(second.tolist()))
