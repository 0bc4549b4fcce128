"""Real agents scrape a real node-exporter and write to Luciola, and real clients read it back."""

import json
import subprocess
import time

import pytest
from answers import Question, assert_same_answers
from servers import peer, scrape_job, wait_until

NODE_QUERIES = [
    '{job="node"}',
    '{job="node"}[5s]',
    "rate(node_cpu_seconds_total[5s])",
    '100 * (1 - avg by (instance) (irate(node_cpu_seconds_total{mode="idle"}[1m])))',
    "sum without (cpu) (increase(node_cpu_seconds_total[4s]))",
    "node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes",
    "node_load1 * on (instance) group_left (nodename) node_uname_info",
    "max_over_time(deriv(node_time_seconds[4s])[4s:1s])",
    "quantile_over_time(0.9, scrape_duration_seconds[1m])",
    'count by (__name__) ({__name__=~"node_.+"})',
    "timestamp(up)",
]
HISTOGRAM_QUERIES = [
    "prometheus_http_request_duration_seconds[5s]",
    "histogram_quantile(0.9, sum(prometheus_http_request_duration_seconds))",
    "histogram_count(prometheus_http_request_duration_seconds)",
]
MESSAGES = {"1.0": "prometheus.WriteRequest", "2.0": "io.prometheus.write.v2.Request"}


@pytest.fixture(scope="module")
def node(launch):
    return launch.node_exporter()


@pytest.fixture(scope="module")
def fed(launch, node):
    """Prometheus, a Luciola for each version of the protocol, and a time up to which all is sent."""
    receivers = {version: launch.luciola() for version in MESSAGES}
    writes = [
        {
            "url": f"{luciola.url}/api/v1/write",
            "protobuf_message": MESSAGES[version],
            "send_native_histograms": True,
            "send_exemplars": True,
            # One shard keeps samples in order, so that a later one vouches for all before it.
            "queue_config": {"batch_send_deadline": "200ms", "max_shards": 1},
            "metadata_config": {"send": version == "1.0", "send_interval": "1s"},
        }
        for version, luciola in receivers.items()
    ]
    prometheus = launch.prometheus(
        lambda itself: {
            "scrape_configs": [scrape_job("node", node), scrape_job("self", itself)],
            "remote_write": writes,
        },
        "--enable-feature=metadata-wal-records",
    )
    for luciola in receivers.values():
        wait_until(
            lambda luciola=luciola: len(luciola.query("count_over_time(up[5m]) >= 12")) == 2, "scrapes"
        )
    end = int(time.time())
    for luciola in receivers.values():
        wait_until(
            lambda luciola=luciola: len(luciola.query(f"timestamp(up) > {end}")) == 2, "the last samples"
        )
    return prometheus, receivers, end


@pytest.mark.parametrize("version", MESSAGES)
def test_prometheus_writes(fed, version):
    prometheus, receivers, end = fed
    queries = NODE_QUERIES + HISTOGRAM_QUERIES
    questions = [Question(query, end * 1000, rounded=True) for query in queries]
    questions += [
        Question(q, end * 1000, end * 1000 - 4000, 700, rounded=True) for q in queries if q[-1] != "]"
    ]
    tally = assert_same_answers(questions, prometheus, receivers[version])
    assert tally.non_empty == tally.asked
    assert prometheus.query('{__name__=~"prometheus_remote_storage_.*_(failed|retried)_total"} > 0') == []


@pytest.mark.parametrize("version", MESSAGES)
@pytest.mark.parametrize(
    "metric", ["node_cpu_seconds_total", "go_gc_duration_seconds", "prometheus_http_request_duration_seconds"]
)
def test_metadata_arrives(fed, version, metric):
    prometheus, receivers, _ = fed
    stored = wait_until(lambda: receivers[version].api("metadata", metric=metric), "metadata")
    assert stored[metric][0] in prometheus.api("metadata", metric=metric)[metric]


@pytest.mark.parametrize(
    "arguments",
    [
        "instant --time={end} {url} node_memory_MemTotal_bytes",
        "range --start={start} --end={end} --step=1s {url} node_cpu_seconds_total",
        "series --match=node_cpu_seconds_total --start={start} --end={end} {url}",
        "labels --match=node_cpu_seconds_total --start={start} --end={end} {url} mode",
    ],
    ids=lambda arguments: arguments.split()[0],
)
def test_promtool_queries(fed, arguments):
    prometheus, receivers, end = fed

    def run(server):
        words = arguments.format(url=server.url, start=end - 3, end=end).split()
        return json.loads(
            subprocess.check_output([peer("promtool"), "query", "--format=json", *words], env={})
        )

    assert run(receivers["1.0"]) == run(prometheus) != []


def test_prometheus_reads_directly(launch, fed):
    prometheus, receivers, end = fed
    reader = launch.prometheus(lambda _: {"remote_read": [{"url": f"{receivers['2.0'].url}/api/v1/read"}]})
    questions = [Question(query, end * 1000, rounded=True) for query in NODE_QUERIES + HISTOGRAM_QUERIES]
    assert assert_same_answers(questions, prometheus, reader).non_empty == len(questions)


def test_vmagent_writes_zstd(launch, node):
    prometheus, luciola = launch.prometheus(), launch.luciola()
    vmagent = launch.vmagent(
        {"scrape_configs": [scrape_job("node", node)]},
        *(f"-remoteWrite.url={server.url}/api/v1/write" for server in (prometheus, luciola)),
        "-remoteWrite.forcePromProto=true,false",
        "-remoteWrite.forceVMProto=false,true",
        "-remoteWrite.queues=1",
    )
    wait_until(lambda: luciola.query("count_over_time(up[5m]) >= 6"), "scrapes")
    end = int(time.time())
    for server in (prometheus, luciola):
        wait_until(lambda server=server: server.query(f"timestamp(up) > {end + 1}"), "the last samples")
    questions = [Question(query, end * 1000, rounded=True) for query in NODE_QUERIES]
    assert assert_same_answers(questions, prometheus, luciola).non_empty == len(questions)
    statuses = [
        line for line in vmagent.get("/metrics").text.splitlines() if "remotewrite_requests_total" in line
    ]
    assert statuses
    assert all('status_code="2XX"' in line for line in statuses)
