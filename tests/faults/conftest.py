import pytest

from tests.processes import Gates, Job


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    return {kind: Job(kind, tmp_path_factory.mktemp(kind)) for kind in ("cluster", "label")}


@pytest.fixture
def gates(tmp_path):
    return Gates(tmp_path)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "result.zarr"
