"""Every query of the shipped dashboards finds data on the demo, with variables resolved as Grafana does."""

import json
import math
import re
import time
from pathlib import Path

import pytest
from alerting import GPU_HEALTH, have_run, put_rules
from servers import wait_until

DASHBOARDS = sorted((Path(__file__).parents[2] / "deploy/grafana/dashboards").glob("*.json"))
CHOSEN = {"team": "language", "training_job": "llm-70b-1", "job": "luciola"}


@pytest.fixture(scope="module", autouse=True)
def recorded_series(demo):
    put_rules(demo, GPU_HEALTH.read_text())
    wait_until(lambda: have_run(demo), "the shipped rules")
    # GPU hours are counted at whole minutes, and the rules may have first run since the last one.
    wait_until(lambda: demo.query("training_job:gpu:measure[5m:1m]"), "a whole minute of recorded series")


def filled(text, variables):
    return re.sub(r"\$\{([a-z_]+)}|\$([a-z_]+)", lambda found: variables[found[1] or found[2]], text)


def options(demo, variable, variables):
    selector, label = re.fullmatch(
        r"label_values\((.*), (\w+)\)", filled(variable["query"], variables)
    ).groups()
    values = demo.api(f"label/{label}/values", **{"match[]": selector})
    return [re.search(variable.get("regex", "(.*)").strip("/"), value)[1] for value in values]


def has_data(demo, target, variables):
    query, now = filled(target["expr"], variables), time.time()
    if target.get("instant"):
        points = [series["value"] for series in demo.query(query)]
    else:
        matrix = demo.api("query_range", query=query, start=now - 3600, end=now, step=60)["result"]
        points = [point for series in matrix for point in series["values"]]
    return any(math.isfinite(float(value)) for _, value in points)


@pytest.mark.parametrize("name", ["fleet", "job", "server"])
def test_every_query_returns_data(demo, name):
    assert [path.stem for path in DASHBOARDS] == ["fleet", "job", "server"]
    dashboard = json.loads(DASHBOARDS[0].with_stem(name).read_text())
    # Rates of the server's own counters need two scrapes with a request between them.
    wait_until(lambda: demo.query("rate(luciola_http_requests_total[2m]) > 0"), "the demo to scrape itself")
    variables = {"__rate_interval": "2m", "__range": "2h"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            assert CHOSEN[variable["name"]] in options(demo, variable, variables)
        variables[variable["name"]] = CHOSEN.get(variable["name"]) or variable["current"]["value"]
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(targets) > 10
    assert [target["expr"] for target in targets if not has_data(demo, target, variables)] == []
