"""The console never shows what is old, cut short or of another time as if it were the answer."""

import signal
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from alerting import put_rules
from planted import Case, during, gpu, pod
from playwright.sync_api import expect

XID = "DCGM_FI_DEV_XID_ERRORS"


@pytest.fixture(scope="module")
def fleet(fleet_server):
    """Two hours up to now. Node `lost` falls off the bus after 30 minutes, which ends `train-1`."""
    case = Case(fleet_server, (int(time.time()) - 7200) // 60 * 60)
    case.gpu(gpu("lost", 0, **pod("lab", "train-1-worker-0"), training_job="train-1"), 90, (0, 31))
    case.add(XID, gpu("lost", 0), during(30, 31, 79, 0), (0, 31))
    case.gpu(gpu("fine", 0, **pod("lab", "train-10-worker-0"), training_job="train-10"), 90, (10, 122))
    for number in range(10):
        case.gpu(gpu(f"n{number}", 0, **pod(f"team-{number}", "run")), 90, (0, 122))
    case.gpu(gpu("spare", 0, **pod("waster", "notebook")), 0, (60, 122))
    case.sql("gpu_hours")
    return case


@pytest.fixture
def console(open_console, fleet):
    console = open_console(fleet.server)
    console.workspace = fleet.server.session.headers["X-Scope-OrgID"]
    return console


def visit(console, page, **params):
    console.open(page, workspace=console.workspace, **params)
    return console.page


def utc(seconds, form="%FT%TZ"):
    return f"{datetime.fromtimestamp(seconds, UTC):{form}}"


def test_an_answer_to_an_earlier_text_is_marked(console):
    page = visit(console, "explore", query="vector(1)")
    page.get_by_role("textbox").fill("vector(2)")
    expect(page.get_by_role("note")).to_contain_text("has not run")
    with console.redrawing():
        page.get_by_role("button", name="Refresh").click()
    expect(page.get_by_role("note")).to_be_visible()
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download CSV").click()
    assert Path(saving.value.path()).read_text().endswith(",2\n")
    with console.redrawing():
        page.get_by_role("button", name="Table").click()
    assert (console.rows("Result")[0][1], page.get_by_role("note").count()) == ("2", 0)


def test_a_graph_has_every_row_or_else_gaps(console):
    def drawn(seconds):
        query = f"SELECT to_timestamp({seconds}) AS time, 1 AS one FROM range(300000) WHERE value < {count}"
        visit(console, "explore", language="sql", view="graph", query=f"{query} ORDER BY value")
        return (
            console.panel("Result")
            .locator(".plot")
            .evaluate("p => [p.traces[0].y.length, p.traces[0].y.indexOf(null)]")
        )

    count = 20_000
    assert drawn("value") == [20_000, -1]
    # The rows past the limit would fill the day between the two halves.
    count = 300_000
    shift = "CASE value / 100000 WHEN 0 THEN 0 WHEN 1 THEN 100000 ELSE -100000 END"
    assert drawn(f"value + {shift}")[1] == 100_000
    expect(console.panel("Result")).to_contain_text("There is more than is shown")


def test_a_paused_server_is_waited_for(launch, open_console):
    server = launch.luciola()
    console = open_console(server)
    console.open("explore", query="vector(1)", view="table")
    server.process.send_signal(signal.SIGSTOP)
    try:
        console.page.get_by_role("textbox").fill("vector(2)")
        console.page.keyboard.press("Enter")
        expect(console.page.get_by_text("The server does not answer")).to_be_visible()
        assert console.panel("Result").count() == 0
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(console.panel("Result").get_by_role("cell", name="2", exact=True)).to_be_visible()


def test_status_keeps_itself_up_to_date(console, fleet):
    visit(console, "status")
    notes = "annotations: {description: Too warm, action: Cool it}"
    rule = "{alert: Hot, expr: vector(91), labels: {rack: r7}, " + notes + "}"
    put_rules(fleet.server, f"groups: [{{name: a, interval: 1s, rules: [{rule}]}}]")
    expect(console.panel("Alerts")).to_contain_text("Too warm")
    [[alert, _, value, _]] = console.rows("Alerts")
    assert (alert.splitlines(), value) == (["Hot", "Too warm", '{rack="r7"}', "Cool it"], "91")


def test_the_search_finds_the_exact_name_however_long_gone(console, fleet):
    def find(name):
        page = visit(console, "fleet", range="15m")
        page.get_by_label("Find a node or job").fill(name)
        page.keyboard.press("Enter")
        return page.locator("h1")

    expect(find("train-1")).to_have_text("train-1")
    expect(console.panel("Report")).to_contain_text(f"{utc(fleet.start, '%H:%M')} to")
    expect(find("lost")).to_have_text("lost")
    expect(find("TRAIN")).to_contain_text("Search")
    console.settle()
    assert [row[0] for row in console.rows("Nodes and jobs")] == ["train-10", "train-1"]
    console.expect_refusals(422)


def test_a_job_has_its_true_start(console, fleet):
    visit(console, "job", team="lab", job="train-10", range="15m")
    expect(console.panel("Report")).to_contain_text(f"{utc(fleet.start + 600, '%H:%M')} to")
    console.expect_refusals(422)


def test_a_range_that_ends_later_shows_now_with_its_silent_gpus_and_their_faults(console, fleet):
    page = visit(console, "fleet", **{"from": utc(fleet.start + 6300), "to": utc(time.time() + 7200)})
    expect(console.panel("Every GPU")).to_contain_text("1 with no reading")
    with console.redrawing():
        console.panel("Open faults").get_by_role("link", name="lost").click()
    [[_, problem, _, action, jobs]] = console.rows("Open faults")
    assert ("XID 79" in problem, action, jobs) == (True, "isolate the node", "train-1 lab")
    assert "GMT+5:30" in page.locator(".heading").inner_text()
    console.faults[:] = [fault for fault in console.faults if "status of 422" not in fault]


def test_waste_comes_first_and_a_heading_sorts(console):
    visit(console, "fleet", range="3h")
    assert console.rows("Where the hours went")[0][0] == "waster"
    console.panel("Where the hours went").get_by_role("button", name="Active").click()
    assert console.rows("Where the hours went")[0][0] == "lab"
    console.expect_refusals(422)


def test_small_things_in_explore(console):
    page = visit(console, "explore", language="sql", query="SELECT 9007199254740993 AS n")
    assert console.rows("Result") == [["9007199254740993"]]
    visit(console, "explore", language="sql", query="SELECT nothing FROM series", view="plan")
    expect(page.get_by_role("alert")).to_contain_text("line 1, column 8")
    visit(console, "explore", query="DCGM_FI_DEV_GPU_UTIL[5m]", view="plan")
    expect(console.panel("Result").locator("pre")).to_contain_text("DCGM_FI_DEV_GPU_UTIL")
    console.expect_refusals(400)

    visit(console, "explore", query="1")
    page.locator("h1").focus()
    for _ in range(2):
        with console.redrawing():
            page.keyboard.press("[")
    editor = page.get_by_role("textbox")
    expect(editor).to_have_text("1")
    visit(console, "explore", query="2")
    editor.fill("DCGM_FI_DEV_POold")
    for key in ["ArrowLeft"] * 3 + ["Control+Space"]:
        page.keyboard.press(key)
    page.get_by_role("listbox").get_by_role("option").click()
    expect(editor).to_have_text("DCGM_FI_DEV_POWER_USAGE")
