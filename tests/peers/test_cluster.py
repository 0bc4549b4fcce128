"""Three nodes answer as one, and share out the head and the work."""

import os
import time
from random import Random

import awkward
import pytest
import wire
from answers import assert_same_answers
from clusters import url
from queries import Generator
from servers import wait_until

FEATURES = "--enable-feature=promql-experimental-functions"
COUNT = int(os.environ.get("CLUSTER_DIFFERENTIAL_COUNT", "100"))
SELECTED = "luciola_workspace_selected_samples_total"
NOW = int(time.time()) // 60 * 60


def fleet(minutes: int) -> list[wire.Series]:
    times = [(NOW - 60 * ago) * 1000 for ago in reversed(range(minutes))]
    labels = ({"__name__": "util", "instance": f"node-{n:03}", "team": f"team-{n % 3}"} for n in range(300))
    return [wire.Series(each, [(at, float(n)) for at in times]) for n, each in enumerate(labels)]


def test_generated_queries_on_three_nodes_equal_prometheus(site, launch):
    nodes = site.cluster("differential", 3, FEATURES, "--distribute-above=0")
    prometheus, rng = launch.prometheus(lambda _: {}, FEATURES), Random(2)
    series = awkward.make(rng)
    wire.write(prometheus, series)
    awkward.load_in_layers(rng, nodes[0], series)
    generator = Generator(Random(2))
    tally = assert_same_answers((generator.question() for _ in range(COUNT)), prometheus, nodes[1])
    print(tally)
    assert tally.non_empty > COUNT / 2
    assert nodes[2].metric(SELECTED) > 0


def test_heads_and_scans_are_shared_out_and_a_dead_worker_costs_a_retry(site):
    nodes = site.cluster("shares", 3, "--distribute-above=20000")
    wire.write(nodes[0], fleet(100))
    assert all(60 < node.metric("luciola_head_series") < 140 for node in nodes)
    assert len(nodes[1].api("label/instance/values")) == 300
    assert nodes[2].api("status/tsdb")["headStats"]["numSeries"] == 300
    nodes[1].admin("compact")
    assert [node.metric("luciola_head_samples") for node in nodes] == [0, 0, 0]

    query, expected = "sum(sum_over_time(util[2h]))", str(100 * sum(range(300)))
    assert "DistributedExec: nodes=3" in nodes[0].api("explain", query=query)["plan"]
    assert "Distributed" not in nodes[0].api("explain", query='sum(util{instance="node-001"})')["plan"]
    before, bytes_before = (
        [node.metric(SELECTED) for node in nodes],
        nodes[0].metric("luciola_peer_bytes_total"),
    )
    assert nodes[0].query(query)[0]["value"][1] == expected
    work = [node.metric(SELECTED) - earlier for node, earlier in zip(nodes, before, strict=True)]
    assert all(0.28 < share / sum(work) < 0.39 for share in work), work
    assert nodes[0].metric("luciola_peer_bytes_total") - bytes_before < 10_000

    nodes[2].kill()
    assert "DistributedExec: nodes=2" in nodes[0].api("explain", query=query)["plan"]
    nodes[1].pause()
    assert nodes[0].query(query)[0]["value"][1] == expected


def test_quantiles_and_joins_by_job_run_on_whole_jobs(site, launch):
    nodes, prometheus = site.cluster("jobs", 3, "--distribute-above=0"), launch.prometheus()
    rng, series = Random(3), fleet(40)
    for n, each in enumerate(series):
        job = {"training_job": f"job-{int(n**0.5)}"} if n % 10 else {}
        samples = [(at, float(rng.randrange(100))) for at, _ in each.samples[rng.randrange(20) :]]
        series[n] = wire.Series(each.labels | job, samples)
    for server in (prometheus, nodes[0]):
        wire.write(server, series)
    median = "quantile by (training_job) (0.5, avg_over_time(util[10m]))"
    on_whole_jobs = [
        median,
        f"count(avg_over_time(util[5m]) < on (training_job) group_left () 0.85 * {median})",
        "avg by (team) (util / on (training_job, team) group_left max by (training_job, team) (util))",
        "sum by (team) (util unless on (training_job) util offset 3m > 97)",
    ]
    span = {"start": NOW - 1800, "end": NOW, "step": 300}

    def points(server, query):
        found = server.api("query_range", query=query, **span)["result"]
        return {(str(each["metric"]), at): float(value) for each in found for at, value in each["values"]}

    for _ in ("heads", "files"):
        for query in on_whole_jobs:
            plan = nodes[0].api("explain", query=query, **span)["plan"]
            assert "DistributedExec: nodes=3" in plan, plan
            assert "Scan" not in plan, plan
            assert "Stage 2" not in plan, plan
        for query in (*on_whole_jobs, "quantile by (team) (0.5, util)"):
            assert points(nodes[1], query) == pytest.approx(points(prometheus, query), rel=1e-9), query
        nodes[2].admin("compact")


def test_deletions_metadata_and_exemplars_reach_every_node(site):
    a, b = site.cluster("lookups", 2)
    lines = (f'hits_total{{instance="{n}"}} 1 {NOW} # {{trace_id="{n}"}} 1 {NOW}\n' for n in range(20))
    body = f"# TYPE hits counter\n{''.join(lines)}# EOF\n"
    assert a.post("/api/v1/import/prometheus", body, {"Content-Type": "application/openmetrics-text"}).ok
    assert [entry["type"] for entries in b.api("metadata").values() for entry in entries] == ["counter"]
    assert len(b.api("query_exemplars", query="hits_total")) == 20
    b.admin("tsdb/delete_series", **{"match[]": 'hits_total{instance=~"1?[0-4]"}'})
    assert len(a.query("hits_total")) == 10


def test_workspaces_are_created_limited_and_deleted_through_any_node(site):
    a, b = site.cluster("workspaces", 2)
    settings = {"retention": "1h", "max_active_series": 10, "max_labels": 3}
    assert a.session.put(f"{a.url}/api/v1/workspaces/team", json=settings).ok
    assert [(each["id"], each["settings"]) for each in b.api("workspaces")] == [
        ("default", {}),
        ("team", settings),
    ]

    def refusal(text: str) -> str:
        reply = b.post("/workspaces/team/api/v1/import/prometheus", text)
        return "" if reply.ok else reply.text

    assert "retention" in refusal(f"old 1 {(NOW - 7200) * 1000}\n")
    assert "labels" in refusal('wide{a="1",b="2",c="3"} 1\n')
    assert not refusal("".join(f'up{{instance="{n}"}} 1\n' for n in range(10)))
    for node in (a, b):
        wait_until(lambda node=node: node.api("workspaces/team")["usage"]["active_series"] == 10, "the count")
    assert "limit of 10 active series" in refusal('up{instance="new"} 1\n')
    assert "refused 20 of" in refusal("".join(f'up{{instance="{n}"}} 1\n' for n in range(30)))
    assert not refusal('up{instance="3"} 1\n')
    assert a.query("up") == []

    assert b.session.delete(f"{b.url}/api/v1/workspaces/team").status_code == 204
    assert a.get("/workspaces/team/api/v1/query", query="up").status_code == 404
    assert a.session.put(f"{a.url}/api/v1/workspaces/team").json()["data"]["settings"] == {}
    assert b.get("/workspaces/team/api/v1/query", query="up").json()["data"]["result"] == []
    assert not refusal("".join(f'up{{instance="{n}"}} 1\n' for n in range(20)))
    assert len(a.get("/workspaces/team/api/v1/query", query="up").json()["data"]["result"]) == 20


def test_a_missing_bucket_and_an_unreachable_address_are_named(site):
    serve = ("serve", "--listen=127.0.0.1:0")
    assert (
        "NoSuchBucket" in site.run(*serve, "--data=s3://no-such-bucket", "--flight-listen=127.0.0.1:0").stderr
    )
    refused = site.run(*serve, "--data", url("x"), "--flight-listen=:0", "--allow-remote-without-credentials")
    assert "--advertise" in refused.stderr


def test_summaries_see_late_samples_that_reach_any_node(site):
    nodes, rng = site.cluster("summaries", 2, "--no-result-cache"), Random(4)
    midnight = (NOW // 86_400 - 3) * 86_400
    hosts = [{"__name__": "util", "instance": f"node-{number}"} for number in range(80)]
    times = range(midnight + 7, midnight + 86_400, 60)
    wire.write(nodes[0], [wire.Series(host, [(time * 1000, 1.0) for time in times]) for host in hosts])
    nodes[0].admin("compact")
    steps = {"start": midnight + 3600, "end": midnight + 86_400, "step": 3600, "stats": "all"}
    expected = [60 * len(hosts)] * 24
    for turn in range(12):
        hour = rng.randrange(24)
        late = ((midnight + 3600 * hour + 10 + turn) * 1000, 5.0)
        wire.write(rng.choice(nodes), [wire.Series(rng.choice(hosts), [late])])
        expected[hour] += 5
        if turn % 5 == 4:
            rng.choice(nodes).admin("flush")
        data = rng.choice(nodes).api("query_range", query="sum(sum_over_time(util[1h]))", **steps)
        assert [int(value) for _, value in data["result"][0]["values"]] == expected
        assert data["stats"]["samples"]["samplesRead"] < len(hosts) * len(times) / 4
