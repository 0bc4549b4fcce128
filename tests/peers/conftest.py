from contextlib import closing

import pytest
from servers import Launcher


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    with closing(Launcher(tmp_path_factory.mktemp)) as launcher:
        yield launcher
