"""The console on a server with tokens and workspaces, from empty to full of awkward labels."""

import csv
import json
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect
from servers import wait_until

ROOT, READER, ODD_ADMIN = (f"{name}-0123456789abcdef" for name in ("root", "reader", "admin"))
HOSTILE = """=1+'"\\ <img src=x onerror=alert(1)><a href="/x">link</a> &amp; %{z} #?&"""


@pytest.fixture(scope="module")
def server(launch, tmp_path_factory):
    tokens = [
        {"token": ROOT, "workspace": "*", "role": "admin"},
        {"token": READER, "workspace": "lab", "role": "read"},
        {"token": ODD_ADMIN, "workspace": "odd", "role": "admin"},
    ]
    config = tmp_path_factory.mktemp("config") / "config.yml"
    config.write_text(json.dumps({"tokens": tokens, "workspaces": {"odd": {"max_active_series": 10}}}))
    server = launch.luciola("--config", str(config), "--flight-listen", "127.0.0.1:0")
    server.session.headers["Authorization"] = f"Bearer {ROOT}"
    return server


def write_gpus(server, workspace, name, ago=0):
    """Ten minutes of two GPUs. The name is that of their node, team and job."""
    labels = "".join(f"{label}={json.dumps(name)}," for label in ("Hostname", "team", "training_job"))
    times = [1000 * (int(time.time()) - ago - 30 * scrape) for scrape in range(20)]
    metrics = (
        "DCGM_FI_DEV_GPU_UTIL",
        "DCGM_FI_DEV_SM_CLOCK",
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
        "DCGM_FI_DEV_FB_USED",
    )
    lines = [
        f'{metric}{{{labels}gpu="{gpu}"}} 1 {at}\n' for metric in metrics for gpu in "01" for at in times
    ]
    reply = server.post(
        f"/workspaces/{workspace}/api/v1/import/prometheus", "".join(lines), {"Content-Type": "text/plain"}
    )
    assert reply.ok, reply.text


def sign_in(console, token):
    with console.redrawing():
        console.page.get_by_label("Token").fill(token)
        console.page.keyboard.press("Enter")


def test_a_reader_signs_in_and_is_led_from_an_empty_workspace_to_its_data(open_console, server):
    console = open_console(server)
    page = console.page
    console.open("fleet")
    sign_in(console, READER + "x")
    expect(page.get_by_role("alert")).to_have_text("The server does not know this token.")
    console.expect_refusals(401)
    sign_in(console, f" {READER} ")
    expect(page.locator("pre")).to_contain_text(
        f"remote_write:\n  - url: {server.url}/workspaces/lab/api/v1/write"
    )
    assert READER not in page.url + page.content()

    write_gpus(server, "lab", "old", ago=3 * 86400)
    expect(page.locator("h1")).to_have_text("No GPUs in this time range")
    with console.redrawing():
        page.get_by_role("link", name="Show the time up to then").click()
    assert console.rows("Where the hours went")[0][0] == "old"
    console.expect_refusals(422)

    with console.redrawing():
        page.get_by_role("link", name="Status").click()
    assert [row[0] for row in console.rows("Workspaces")] == ["lab"]
    expect(console.panel("Running queries")).to_contain_text("does not have the admin role")
    console.open("fleet", workspace="odd")
    expect(page.locator("h1")).to_have_text("No such workspace")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    console.expect_refusals(401, 403)


def test_the_page_gets_no_challenge_that_opens_the_browsers_dialog(server):
    def challenge(**headers):
        return (
            server.new_session()
            .get(f"{server.url}/api/v1/labels", headers=headers)
            .headers["WWW-Authenticate"]
        )

    assert challenge().startswith("Basic")
    assert challenge(**{"X-Requested-With": "console"}).startswith("Bearer")


def test_a_hostile_label_stays_text(open_console, server):
    write_gpus(server, "odd", HOSTILE)
    console = open_console(server)
    page = console.page
    console.open("fleet", range="15m")
    sign_in(console, ROOT)
    console.expect_refusals(401)

    def hover(title, text):
        page.mouse.move(
            *console.point(title, *((0.01, 0.2) if title == "Every GPU" else (0.8, 0.2))), steps=3
        )
        expect(console.panel(title).locator(".tip")).to_contain_text(text)
        assert page.locator("main img, .plot a").count() == 0

    with console.redrawing():
        page.get_by_label("Workspace").select_option("odd")
    hover("GPU-hours by team", HOSTILE[:12])
    hover("Every GPU", HOSTILE)
    assert console.rows("Where the hours went")[0][0] == HOSTILE
    with console.redrawing():
        page.get_by_label("Find a node or job").fill(f"{HOSTILE} ({HOSTILE})")
        page.keyboard.press("Enter")
    assert (page.locator("h1").inner_text(), console.figures("Report")["GPUs"]) == (HOSTILE, "2")
    hover("GPUs over time", HOSTILE)
    with console.redrawing():
        console.panel("Nodes").get_by_role("link", name=HOSTILE).click()
    assert [row[0] for row in console.rows("GPUs")] == [f"{HOSTILE} · 0", f"{HOSTILE} · 1"]
    expect(console.panel("Power")).to_contain_text("A metric for this is missing")
    console.expect_refusals(422)

    console.open("explore", workspace="odd", range="15m")
    page.keyboard.type('DCGM_FI_DEV_GPU_UTIL{team="')
    page.get_by_role("listbox").get_by_role("option").click()
    with console.redrawing():
        page.keyboard.type('"}\n')
    assert len(console.traces("Result")) == 2
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download CSV").click()
    assert next(csv.DictReader(Path(saving.value.path()).read_text().splitlines()))["team"] == f"'{HOSTILE}"
    console.open("status", workspace="odd")
    expect(console.panel("Cardinality")).to_contain_text(f"team={HOSTILE}")
    assert ["odd", "8", "10", "", "80%"] in [row[:5] for row in console.rows("Workspaces")]
    assert page.locator("main img").count() == 0


def test_status_shows_a_standby_that_differs(launch, open_console):
    server = launch.luciola()

    def is_reported():
        for replica in ("<b>east", "<b>west"):
            line = f'm{{prometheus="p",prometheus_replica="{replica}",region="{replica}"}} 1\n'
            assert server.post("/api/v1/import/prometheus", line).ok
        return server.api("workspaces/default")["unmatched"]

    wait_until(is_reported, "the finding")
    assert "a standby keeps sending series" in server.log.read_text()
    console = open_console(server)
    console.open("status")
    ((group, elected, standby),) = console.rows("HA pairs")
    assert (group, elected) == ('{prometheus="p"}', "<b>east")
    assert "Only <b>west sends 1 of 1 series checked" in standby


def test_signing_out_leaves_nothing_in_any_tab(open_console, server):
    console = open_console(server)
    console.open("explore", workspace="odd", query="vector(4711)", view="table")
    console.page.get_by_label("Stay signed in").check()
    sign_in(console, ROOT)
    other = console.context.new_page()
    other.goto(console.page.url)
    expect(other.get_by_role("cell", name="4711")).to_be_visible()
    console.page.get_by_role("button", name="Sign out").click()
    for page in (other, console.page):
        expect(page.locator("h1")).to_have_text("Sign in")
        assert not any(word in page.url + page.content() for word in ("4711", "odd"))
    sign_in(console, READER)
    console.page.get_by_role("link", name="Explore", exact=True).first.click()
    expect(console.page.get_by_role("textbox").locator(".cm-placeholder")).to_be_visible()
    console.faults.clear()


def test_only_an_admin_of_all_sees_every_workspaces_queries(open_console, server):
    asker, watcher = open_console(server), open_console(server)
    for console, workspace, token in ((asker, "lab", READER), (watcher, "odd", ROOT)):
        console.open("status", workspace=workspace)
        sign_in(console, token)
        console.faults.clear()
    endless = "sum_over_time(deriv(vector(time())[1d:1s])[5d:1s])"
    asker.open("explore", workspace="lab", view="table")
    asker.page.get_by_role("textbox").fill(endless)
    asker.page.get_by_role("button", name="Run").click()
    expect(watcher.panel("Running queries")).to_contain_text(endless)
    headers = {"Authorization": f"Bearer {ODD_ADMIN}"}
    listed = server.session.get(f"{server.url}/workspaces/odd/api/v1/admin/queries?all=true", headers=headers)
    assert listed.json()["data"] == []
    watcher.page.get_by_role("button", name="Cancel").click()
    expect(asker.page.get_by_role("alert")).to_contain_text("an admin cancelled the query")
    asker.faults.clear()
