import pytest

from tests.processes import Cluster, Job


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return Job("cluster", tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster
