from contextlib import closing

import pytest
from clusters import Site
from servers import Launcher


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    with closing(Launcher(tmp_path_factory.mktemp)) as launcher:
        yield launcher


@pytest.fixture(scope="session")
def bucket_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp) as site:
        yield site


@pytest.fixture
def site(bucket_site):
    """A real S3 server. The nodes that a test starts end with it."""
    yield bucket_site
    bucket_site.kill_nodes()
