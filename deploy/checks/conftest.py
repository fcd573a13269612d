import pytest

from deploy.checks.cluster import DEPLOY, Namespace, api_server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as cluster:
        definition = DEPLOY / "checks/service-monitors.yaml"
        cluster.run("kubectl", "apply", "--filename", definition)
        cluster.run("kubectl", "wait", "--for=condition=Established", "--filename", definition)
        yield cluster


@pytest.fixture
def namespace(cluster):
    return Namespace(cluster)
