"""The console on the demo, in a real browser. Every test also fails on an error in the browser's log."""

import csv
import math
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from analyst import ask, rows
from playwright.sync_api import expect
from servers import wait_until

STRAGGLER = "gpu-005 · 5"
ENDLESS = "sum_over_time(deriv(vector(time())[1d:1s])[5d:1s])"


@pytest.fixture
def console(open_console, demo):
    return open_console(demo)


@pytest.fixture(scope="module")
def hours(demo):
    """A fixed range whose samples have all arrived."""
    end = datetime.fromisoformat(rows(demo, "SELECT max(time) FROM up")[0][0]).replace(microsecond=0)
    return {"from": f"{end - timedelta(hours=2):%FT%TZ}", "to": f"{end:%FT%TZ}"}


def during(hours):
    return f"'{hours['from']}', '{hours['to']}'"


def shows(text, value):
    """Whether a text is the value, rounded to the digits that it has."""
    digits = re.match(r"[\d,.]+", text)[0].replace(",", "")
    return abs(float(digits) - value) <= 0.5001 * 10 ** -len(digits.partition(".")[2])


def test_the_fleet_page_shows_the_numbers_of_the_api(console, demo, hours):
    console.open("fleet", **hours)
    teams = rows(demo, f"SELECT team, active, idle, unallocated, no_data FROM gpu_hours({during(hours)})")
    figures = console.figures("Where the hours went")
    for column, name in enumerate(["Active", "Idle", "Unallocated", "No data"], 1):
        total = sum(team[column] for team in teams)
        assert total > 0
        assert shows(figures[name], total), name
    shown = console.rows("Where the hours went")
    assert len(shown) > 3
    by_name = {team[0]: team for team in teams}
    for name, _, active, idle in shown:
        assert (shows(active, by_name[name][1]), shows(idle, by_name[name][2])) == (True, True)

    held = dict(rows(demo, f"SELECT team, sum(hours) FROM gpu_usage({during(hours)}) GROUP BY team"))
    layers = {trace["name"]: trace["y"] for trace in console.traces("GPU-hours by team")}
    drawn = {name: 2 * sum(levels) / len(levels) for name, levels in layers.items()}
    assert drawn == pytest.approx({team or "unallocated": total for team, total in held.items()}, abs=0.01)

    # Its place depends on which jobs the demo ran in these hours.
    for button in console.panel("Jobs with the most to win").get_by_role("button", name="more").all():
        button.click()
    [(cause, to_win, share, _)] = [
        rest for job, *rest in console.rows("Jobs with the most to win") if job == "notebook-1 research"
    ]
    assert (cause.lower(), shows(to_win, held["research"]), share) == ("idle 100%", True, "100%")
    assert console.rows("Hung jobs")[0][0].startswith("tts-pretrain-1 speech")
    gpu, problem, action = console.rows("Open faults")[0]
    assert (gpu, "XID 79" in problem, action) == ("gpu-001 · 3", True, "isolate the node")

    console.panel("Every GPU").get_by_role("button", name="Temperature").click()
    console.settle()
    [heat] = (trace["z"] for trace in console.traces("Every GPU"))
    mean = 'avg_over_time(DCGM_FI_DEV_GPU_TEMP{Hostname="gpu-005", gpu="5"}[5m] offset 1ms)'
    assert heat[5][5] == pytest.approx(float(demo.query(mean, time=hours["to"])[0]["value"][1]), abs=0.051)
    assert (math.isnan(heat[3][1]), console.params()["map"]) == (True, "temperature")
    assert sum(cell is not None for line in heat for cell in line) == 16 * 8
    with console.redrawing():
        console.page.mouse.click(*console.point("Every GPU", 5.5 / len(heat[0]), 2.5 / 8))
    expect(console.page.locator("h1")).to_have_text("gpu-005 · GPU 2")


def test_a_drag_zooms_the_heat_map_and_a_button_undoes_it(console, hours):
    console.open("fleet", **hours)
    page, tip = console.page, console.panel("Every GPU").locator(".tip")
    columns = len(console.traces("Every GPU")[0]["z"][0])
    page.mouse.move(*console.point("Every GPU", 4 / columns, 4 / 8))
    page.mouse.down()
    page.mouse.move(*console.point("Every GPU", 6 / columns, 6 / 8), steps=4)
    page.mouse.up()
    page.mouse.move(*console.point("Every GPU", 0.75, 0.75))
    expect(tip).to_contain_text(STRAGGLER)
    page.get_by_role("button", name="Show all GPUs").click()
    page.mouse.move(*console.point("Every GPU", 1.5 / columns, 3.5 / 8))
    expect(tip).to_contain_text("gpu-001 · 3")
    expect(page.get_by_role("button", name="Show all GPUs")).to_be_hidden()


def test_clicks_lead_from_the_fleet_to_the_straggler(console, demo, hours):
    console.open("fleet", **hours)
    assert [row[1] for row in console.rows("Stragglers")] == [STRAGGLER]
    with console.redrawing():
        console.panel("Stragglers").get_by_role("link", name="llm-70b-1").click()
    report = f"SELECT gpus, gpu_hours, utilisation FROM job_report({during(hours)})"
    report += " WHERE training_job = 'llm-70b-1'"
    figures = console.figures("Report")
    assert all(
        map(shows, [figures["GPUs"], figures["GPU-hours"], figures["Utilisation"]], rows(demo, report)[0])
    )
    assert [row[:2] for row in console.rows("Faults")] == [["straggler", STRAGGLER]]
    lines = {trace["name"]: trace["y"] for trace in console.traces("Compute, memory and network")}
    assert list(lines) == ["Utilisation", "Tensor activity", "Memory used", "Sent", "Received"]
    # Four nodes with two ports each, which move 25 GB/s times the tensor activity.
    assert lines["Sent"][-10] == pytest.approx(8 * 25 * 0.43, rel=0.1)

    clocks = [row[-10] for row in console.traces("GPUs over time")[0]["z"]]
    slowest = clocks.index(min(clocks))
    assert sorted(clocks)[1] > 1.3 * clocks[slowest]
    with console.redrawing():
        console.page.mouse.click(*console.point("GPUs over time", 0.9, (slowest + 0.5) / len(clocks)))
    expect(console.page.locator("h1")).to_have_text("gpu-005 · GPU 5")
    assert [row[0] for row in console.rows("GPUs") if row[1] == "hot"] == [STRAGGLER]

    [clock] = (trace["y"] for trace in console.traces("Clock") if trace["name"] == "GPU 5")
    with console.redrawing():
        console.page.get_by_role("link", name="Explore: Clock").click()
    assert [float(row[3]) for row in console.rows("Result") if row[1] == "5"][:5] == clock[:5]


def test_a_zoomed_page_is_shared_by_its_link(console, open_console, demo):
    console.open("node", node="gpu-000", range="1h")
    with console.redrawing():
        console.page.mouse.move(*console.point("Power", 0.25, 0.5))
        console.page.mouse.down()
        console.page.mouse.move(*console.point("Power", 0.75, 0.5), steps=4)
        console.page.mouse.up()
    start, end = (datetime.fromisoformat(console.params()[name]) for name in ("from", "to"))
    assert (end - start).total_seconds() == pytest.approx(1800, abs=60)
    assert 800 < (datetime.now(UTC) - end).total_seconds() < 1200
    other = open_console(demo, color_scheme="dark", timezone_id="America/Lima")
    with other.redrawing():
        other.page.goto(console.page.url)
    assert other.rows("Jobs") == console.rows("Jobs") != []
    assert other.traces("Power") == console.traces("Power")

    background = "getComputedStyle(document.body).backgroundColor"
    assert other.page.evaluate(background) != console.page.evaluate(background)
    console.open("explore", range="1h")
    console.page.get_by_role("button", name="Light or dark").click()
    console.page.reload()
    console.page.get_by_role("button", name="Share these exact times").click()
    assert other.page.evaluate(background) == console.page.evaluate(background)
    assert set(console.params()) == {"from", "to"}


def test_times_are_chosen_by_keyboard(console):
    page = console.page
    console.open("explore", **{"from": "2024-05-01T10:00:00Z", "to": "2024-05-01 12:00"})
    page.get_by_role("button", name="Run").focus()
    for key, start, end in [("[", "09:00", "11:00"), ("-", "08:00", "12:00"), ("+", "09:00", "11:00")]:
        with console.redrawing():
            page.get_by_role("button", name="Refresh").press(key)
        assert console.params() == {"from": f"2024-05-01T{start}:00Z", "to": f"2024-05-01T{end}:00Z"}
    page.get_by_label("Time range").select_option("custom")
    page.get_by_label("From (UTC)").fill("2023-01-01T00:00")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The time range can be a year at most.")
    page.keyboard.press("Escape")
    with console.redrawing():
        page.get_by_label("Time range").select_option("1y")
    assert console.params() == {"range": "1y"}
    console.open("fleet", range="soon")
    expect(page.locator("h1")).to_have_text("The time range cannot be read.")


def download(console):
    with console.page.expect_download() as saving:
        console.page.get_by_role("button", name="Download CSV").click()
    return Path(saving.value.path()).read_text()


def complete(console, typed, offered):
    console.page.keyboard.type(typed)
    expect(console.page.get_by_role("listbox").get_by_role("option").first).to_contain_text(offered)
    console.page.keyboard.press("Tab")


def test_promql_is_completed_run_explained_and_saved(console, demo, hours):
    console.open("explore", **hours)
    page, query = console.page, 'max by (gpu) (DCGM_FI_DEV_GPU_TEMP{Hostname="gpu-014"} or vector(1))'
    page.keyboard.type("max by (gpu) (")
    complete(console, "gpu_te", "DCGM_FI_DEV_GPU_TEMP")
    complete(console, "{host", "Hostname")
    complete(console, '="014', "gpu-014")
    page.keyboard.type('"} or vectr(1))')
    with console.redrawing():
        page.keyboard.press("Enter")
    expect(page.locator(".editor mark")).to_have_text("vectr")
    console.expect_refusals(400)
    assert console.params()["query"] == query.replace("vector", "vectr")

    # The caret is where it was before the run.
    for key in ["ArrowLeft"] * len("r(1))") + ["o"]:
        page.keyboard.press(key)
    with console.redrawing():
        page.get_by_role("button", name="Run").click()
    matrix = demo.api("query_range", query=query, start=hours["from"], end=hours["to"], step=30, stats="all")
    drawn = [[y for y in trace["y"] if y is not None] for trace in console.traces("Result")]
    assert drawn == [[float(value) for _, value in series["values"]] for series in matrix["result"]]
    scanned = matrix["stats"]["samples"]["samplesRead"]
    expect(console.panel("Result").get_by_role("status")).to_have_text(
        re.compile(rf"9 series · {scanned:,} samples scanned · \d")
    )
    assert len(list(csv.DictReader(download(console).splitlines()))) == sum(map(len, drawn))

    page.get_by_role("button", name="Table").click()
    console.settle()
    instant = demo.query(query, time=hours["to"])
    assert [row[1:] for row in console.rows("Result")] == [
        [one["value"][1], one["metric"].get("gpu", "\N{EN DASH}")] for one in instant
    ]
    page.get_by_role("button", name="Plan").click()
    expect(page.locator("pre")).to_contain_text("DCGM_FI_DEV_GPU_TEMP")


def test_sql_is_completed_run_explained_and_saved(console, demo, hours):
    console.open("explore", language="sql", **hours)
    page = console.page
    complete(console, "SELECT time, gpu, value\nFROM gpu_te", "DCGM_FI_DEV_GPU_TEMP")
    complete(console, " WHERE hostn", "Hostname")
    page.keyboard.type(f" = 'gpu-000' AND time < '{hours['to']}' ORDER BY time, gpuu")
    with console.redrawing():
        page.keyboard.press("Control+Enter")
    expect(page.locator(".editor mark")).to_have_text("gpuu")
    expect(page.get_by_role("alert")).to_contain_text('did you mean "gpu"?')
    console.expect_refusals(400)

    query = console.params()["query"].removesuffix("u")
    console.open("explore", language="sql", query=query)
    expected = rows(demo, query)
    assert [[time, gpu, float(value)] for time, gpu, value in console.rows("Result")] == expected[:100]
    expect(console.panel("Result").get_by_role("status")).to_contain_text(
        f"{len(expected):,} rows · {len(expected):,} samples"
    )
    assert download(console) == ask(demo, query, format="csv").text
    page.get_by_role("button", name="Graph").click()
    console.settle()
    assert console.traces("Result")[3]["y"] == [value for _, gpu, value in expected if gpu == "3"]
    page.get_by_role("button", name="Plan").click()
    expect(page.locator("pre")).to_contain_text("ScanExec")


def test_completion_offers_only_functions_that_exist(console, demo):
    console.open("explore")
    words = console.page.evaluate("async () => ({...await import('./console/words.js')})")
    windows = {"lag", "lead", "row_number", "rank"}
    unknown = [
        (
            words["SQL_FUNCTIONS"],
            lambda name: ask(demo, f"SELECT {name}(1) {'OVER ()' * (name in windows)}"),
            "there is no function",
        ),
        (words["SQL_TABLE_FUNCTIONS"], lambda name: ask(demo, f"FROM {name}()"), "no table function"),
    ]
    for names, call, refusal in unknown:
        assert [name for name in [*names, "made_up"] if re.search(refusal, call(name).text)] == ["made_up"]


def test_leaving_a_page_cancels_its_query_and_so_does_the_button(console, open_console, demo):
    watcher = open_console(demo)
    watcher.open("status")
    running = watcher.panel("Running queries")
    console.open("explore", view="table")
    console.page.get_by_role("textbox").fill(ENDLESS)
    console.page.get_by_role("button", name="Run").click()
    expect(running).to_contain_text(ENDLESS)
    running.get_by_role("button", name="Cancel").click()
    expect(console.page.get_by_role("alert")).to_contain_text("an admin cancelled the query")
    console.expect_refusals(499)

    console.page.get_by_role("button", name="Try again").click()
    expect(running).to_contain_text(ENDLESS)
    console.page.get_by_role("link", name="Status").click()
    # Well inside the server's own timeout, which would end the query too.
    expect(running).to_contain_text("No query is running", timeout=30_000)
    wait_until(lambda: re.search(r'outcome="abandoned".*deriv', demo.log.read_text()), "the query's log line")

    usage = demo.api("workspaces")[0]["usage"]
    assert watcher.figures("Storage")["Samples"] == f"{usage['stored_samples']:,}"
    assert watcher.rows("Workspaces")[0][2] == "50,000,000"


@pytest.mark.parametrize(("language", "route"), [("promql", "query"), ("sql", "sql")])
def test_every_example_has_an_answer(console, demo, language, route):
    console.open("explore", language=language)
    examples = console.page.locator(".examples code")
    expect(examples).to_have_count(3)
    for query in examples.all_inner_texts():
        answer = demo.api(route, query=query)
        assert answer["rows" if language == "sql" else "result"], query
