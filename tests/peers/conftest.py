from contextlib import closing

import pytest
from analyst import luciola
from browser import Console, chromium
from clusters import Site
from planted import Case
from playwright.sync_api import sync_playwright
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


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    flags = ("--nodes=16", "--hours=3", "--data=data", "--slow-query=1ms")
    with luciola(tmp_path_factory.mktemp("demo"), "demo", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def fleet_server(launch):
    return launch.luciola()


@pytest.fixture
def case(fleet_server):
    return Case(fleet_server)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, chromium(playwright) as browser:
        yield browser


@pytest.fixture
def open_console(browser):
    """Opens tabs, and fails the test if one of them logs an error or asks another host for anything."""
    consoles = []

    def open_one(server, **settings):
        consoles.append(Console(browser, server.url, **settings))
        return consoles[-1]

    yield open_one
    for console in consoles:
        console.context.close()
    assert [fault for console in consoles for fault in console.faults] == []
