"""SQL on three nodes gives the rows that it gives on one."""

import pytest
import wire
from analyst import refusal, rows

START = 1_704_067_200_000
SHARED_OUT = [
    "SELECT team, count(*), avg(value), max(time) FROM util GROUP BY team",
    "SELECT count(*) FROM util",
    "SELECT count(*), min(value) FROM util WHERE team = 'nobody'",
    "SELECT date_bin('7 minutes', time), sum(value) FROM util WHERE value > 7 GROUP BY 1",
    "SELECT team, round(stddev(value), 6) FROM util WHERE upper(instance) LIKE '%1' GROUP BY 1",
    "SELECT metric, count(DISTINCT value) FROM samples WHERE value > extract(minute FROM time) GROUP BY 1",
    "SELECT labels['team'], count(*) FROM series GROUP BY 1",
    "SELECT coalesce(team, '*'), count(*) FROM util GROUP BY ROLLUP (team)",
    "SELECT DISTINCT team FROM util",
    "SELECT team, last_value(value ORDER BY time, instance) FROM util GROUP BY team",
    "SELECT team, round(increase(value), 6), round(time_weighted_avg(value), 6) FROM util GROUP BY team",
    "SELECT instance, time, value FROM util ORDER BY value DESC, time LIMIT 7 OFFSET 2",
    "SELECT instance, value FROM util WHERE value % 5 = 1 ORDER BY time, instance LIMIT 5",
    "SELECT a.team, a.n, b.n FROM (SELECT team, count(*) n FROM util GROUP BY 1) a JOIN"
    " (SELECT team, sum(value) n FROM util WHERE value < 50 GROUP BY 1) b ON a.team = b.team",
]
# Each has a part that needs all the series at once.
AWKWARD = [
    "SELECT team, median(value), mad(value) FROM util GROUP BY team",
    "SELECT count(*) FROM (SELECT * FROM util LIMIT 10)",
    "SELECT count(*) FROM (SELECT DISTINCT instance FROM util LIMIT 10)",
    "SELECT team, count(*) FROM util WHERE value > (SELECT avg(value) FROM util) GROUP BY team",
    "SELECT count(*) FROM util JOIN heat USING (instance, time) WHERE util.value > heat.value",
    "SELECT sum(n) FROM (SELECT row_number() OVER (PARTITION BY team ORDER BY value, time) n FROM util)",
]


@pytest.fixture(scope="module")
def servers(bucket_site, tmp_path_factory):
    """One server on a folder, and a cluster. Both hold files that their heads overlap."""
    single = bucket_site.node(tmp_path_factory.mktemp("data"))
    nodes = bucket_site.cluster("sql", 3, "--distribute-above=0")

    def series(minutes):
        for metric, rise in (("util", 1), ("heat", 0.5)):
            for n in range(150):
                labels = {"__name__": metric, "instance": f"node-{n:03}", "team": f"a-long-team-name-{n % 3}"}
                yield wire.Series(labels, [(START + 60_000 * at, n + rise * (at % 9)) for at in minutes])

    for node in (single, nodes[0]):
        wire.write(node, series(range(20)))
        node.admin("flush")
        wire.write(node, series(range(15, 30)))
    yield single, nodes
    bucket_site.kill_nodes()


@pytest.mark.parametrize("statement", SHARED_OUT + AWKWARD)
def test_the_rows_are_the_same(servers, statement):
    single, nodes = servers
    expected, got = rows(single, statement), rows(nodes[1], statement)
    assert expected
    assert got == expected if " LIMIT " in statement else sorted(got) == sorted(expected)
    if statement in SHARED_OUT:
        plan = str(rows(nodes[1], f"EXPLAIN ANALYZE {statement}"))
        assert "ran on 3 nodes" in plan, plan
        assert "ran on this node" not in plan, plan


def test_an_error_on_a_worker_keeps_its_words(servers):
    single, nodes = servers
    statement = "SELECT sum(1 / CAST(value - 140 AS BIGINT)) FROM util"
    assert refusal(nodes[0], statement, 422) == refusal(single, statement, 422)


def test_a_dead_or_hung_worker_costs_a_retry(servers):
    single, (a, b, c) = servers
    expected = sorted(rows(single, SHARED_OUT[0]))
    c.kill()
    assert sorted(rows(a, SHARED_OUT[0])) == expected
    assert "ran on 2 nodes" in str(rows(a, f"EXPLAIN ANALYZE {SHARED_OUT[0]}"))
    b.pause()
    assert sorted(rows(a, SHARED_OUT[0])) == expected
