#!/usr/bin/env python3
"""Measures a cluster on a real S3 server. Needs LUCIOLA, PEERS and SHARED, as tests/peers does.

    measure.py WORK load day STORE   copies a compacted folder of that data set into WORK's bucket
    measure.py WORK shares day       the answers of three nodes, and each one's part in them
    measure.py WORK scaling day      two nodes against one, with one core each
    measure.py WORK cold month       one node's first and later answers, with 30 ms added to each call
    measure.py WORK writes           write latency and the request bill, with 30 ms added to each call
"""

import gzip
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from slow_bucket import PRICES, SlowBucket  # type: ignore[import-not-found, unused-ignore]

sys.path.append(str(Path(__file__).parents[2] / "tests/peers"))
from clusters import Site, url, wait_for_members  # type: ignore[import-not-found, unused-ignore]

YARDSTICK = Path(os.environ["SHARED"]) / "yardstick"
RACE = runpy.run_path(str(YARDSTICK / "race"))
DELAY = 0.03
RUNS = 5
SECONDS_A_MONTH = 30 * 86_400
# What 2,000 GPU nodes send: 138,000 series every 30 s, in Prometheus' requests of 2,000 samples.
SERIES, BATCH, SCRAPE_SECONDS = 138_000, 2_000, 30


def queries(name: str) -> list[Any]:
    lines = (YARDSTICK / f"queries/{name}.tsv").read_text().splitlines()
    return [RACE["Query"](*line.split("\t")) for line in lines if not line.startswith("#")]


def checked(name: str, query: Any, node: Any) -> float:
    """The milliseconds to an answer, which must be Prometheus' own."""
    seconds, body = query.ask(node.url)
    right = gzip.decompress((YARDSTICK / f"answers/{name}/{query.name}.json.gz").read_bytes())
    if wrong := RACE["difference"](RACE["points"](body), RACE["points"](right)):
        sys.exit(f"{query.name}: {wrong}")
    return float(seconds * 1000)


def milliseconds(query: Any, node: Any) -> float:
    return float(query.ask(node.url)[0] * 1000)


def percentages(amounts: list[float]) -> str:
    return " ".join(f"{100 * amount / sum(amounts):3.0f}%" for amount in amounts)


def load(site: Any, name: str, store: str) -> None:
    done = site.run("copy", store, url(name))
    print(done.stdout + done.stderr)


def shares(site: Any, name: str) -> None:
    nodes = site.cluster(name, 3)

    def each(metric: str) -> list[float]:
        return [node.metric(f"luciola_{metric}") for node in nodes]

    total = [0.0] * len(nodes)
    for query in queries(name):
        selected, sent = each("workspace_selected_samples_total"), sum(each("peer_bytes_total"))
        checked(name, query, nodes[0])
        work = [after - before for after, before in zip(each("workspace_selected_samples_total"), selected, strict=True)]
        total = [so_far + more for so_far, more in zip(total, work, strict=True)]
        between = (sum(each("peer_bytes_total")) - sent) / 1000
        print(f"{query.name:16}right  {percentages(work)} of {sum(work) / 1e6:6.1f} M samples, {between:8.1f} kB between nodes")
    print(f"all queries: {percentages(total)}")

    workspace = f"{nodes[0].url}/workspaces/heads"
    nodes[0].session.put(f"{nodes[0].url}/api/v1/workspaces/heads").raise_for_status()
    fleet = ["cargo", "run", "--quiet", "--release", f"--manifest-path={YARDSTICK}/fleet/Cargo.toml", "--"]
    sender = [os.environ["FLEET"]] if "FLEET" in os.environ else fleet
    subprocess.run([*sender, f"{workspace}/api/v1/write", f"--start={RACE['START']}", "--hours=0.1"], check=True)
    print(f"head series: {percentages(each('head_series'))}; head samples: {percentages(each('head_samples'))}")
    nodes[0].session.delete(f"{nodes[0].url}/api/v1/workspaces/heads").raise_for_status()


def scaling(site: Any, name: str) -> None:
    scans, times = [query for query in queries(name) if query.kind == "scan"], []
    for cores in ("0", "01"):
        nodes = [site.node(url(name), "--memory=6GiB", under=("/usr/bin/taskset", "-c", core)) for core in cores]
        wait_for_members(nodes)
        for query in scans:
            checked(name, query, nodes[0])
        times.append([statistics.median(milliseconds(query, nodes[0]) for _ in range(RUNS)) for query in scans])
        for node in nodes:
            node.stop()
    for query, one, two in zip(scans, *times, strict=True):
        print(f"{query.name:16}{one:8.0f} ms{two:8.0f} ms{one / two:6.2f}x")
    print(f"geometric mean {statistics.geometric_mean(one / two for one, two in zip(*times, strict=True)):.2f}x")


def slowed(site: Any) -> Any:
    bucket = SlowBucket(int(site.minio.address.split(":")[1]), DELAY)
    site.endpoint = bucket.url
    return bucket


def cold(site: Any, name: str) -> None:
    bucket = slowed(site)
    for query in queries(name):
        node = site.node(url(name), "--memory=8GiB")
        counts = [bucket.requests["GET"]]
        first = checked(name, query, node)
        counts.append(bucket.requests["GET"])
        later = statistics.median(milliseconds(query, node) for _ in range(3))
        requests = counts[1] - counts[0], (bucket.requests["GET"] - counts[1]) / 3
        print(f"{query.name:16}cold {first:6.0f} ms {requests[0]:5} GETs   warm {later:6.0f} ms {requests[1]:4.1f} GETs")
        node.stop()


def writes(site: Any) -> None:
    bucket = slowed(site)
    nodes = site.cluster(f"writes-{time.time_ns()}", 3)

    def send(number: int) -> float:
        first = number * BATCH % SERIES
        body = "".join(f'm{n % 69}{{instance="{n // 69}"}} {number}\n' for n in range(first, first + BATCH))
        node, began = nodes[number % len(nodes)], time.perf_counter()
        node.new_session().post(f"{node.url}/api/v1/import/prometheus", body).raise_for_status()
        return (time.perf_counter() - began) * 1000

    send(0)
    for pace, seconds in ((1, 40), (10, 10)):
        before, began, sent = bucket.requests.copy(), time.monotonic(), []
        with ThreadPoolExecutor(32) as pool:
            for number in range(1, seconds * pace * SERIES // BATCH // SCRAPE_SECONDS):
                sent.append(pool.submit(send, number))
                time.sleep(SCRAPE_SECONDS * BATCH / SERIES / pace)
        took, cuts = time.monotonic() - began, statistics.quantiles((each.result() for each in sent), n=100)
        rates = {kind: count / took for kind, count in (bucket.requests - before).items()}
        bill = sum(PRICES[kind] * rate for kind, rate in rates.items()) * SECONDS_A_MONTH
        print(f"{len(sent) * BATCH / took:.0f} samples/s: median {cuts[49]:.0f} ms, 99th percentile {cuts[98]:.0f} ms")
        print(f"  {', '.join(f'{rate:.2f} {kind}/s' for kind, rate in rates.items())}: ${bill:.0f} a month")


def main() -> None:
    steps: dict[str, Any] = {step.__name__: step for step in (load, shares, scaling, cold, writes)}
    if len(sys.argv) < 3 or sys.argv[2] not in steps:
        sys.exit(__doc__)
    work = Path(sys.argv[1]).resolve()
    work.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:

        def new_folder(kind: str) -> Path:
            return work if kind == "minio" else Path(tempfile.mkdtemp(dir=scratch))

        with Site(new_folder) as site:
            steps[sys.argv[2]](site, *sys.argv[3:])


if __name__ == "__main__":
    main()
