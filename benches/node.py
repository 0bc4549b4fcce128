#!/usr/bin/env python3
"""Measures single servers that you have started, on the yardstick's data. Needs SHARED.

node.py cores month ONE TWO    a server that is held to one core, against one with two, on copies of a store
node.py busy OURS PEER         both hold `day`: its queries over the newest hour, while writes go on
node.py range MONTH DAY        how time grows with the range, and with the history behind an hour
node.py series FEW MANY        sends 200 nodes to one empty server and 2,000 to another, and asks both
"""

import statistics
import subprocess
import sys
import time
import urllib.request
from typing import Any

from yardstick import RACE, START, difference, milliseconds, queries, race_scans, scans, sender

HOUR, DAY = 3600, 86_400
RUNS = 5
# As Prometheus sends: one sample for each series in a request.
LIVE = ("--slab=1", "--batch=2000", "--connections=16")


def median(query: Any, url: str) -> float:
    return statistics.median(milliseconds(query, url) for _ in range(RUNS))


def in_turns(*asked: tuple[Any, str]) -> list[float]:
    turns = [[milliseconds(query, url) for query, url in asked] for _ in range(RUNS + 1)]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def cut(query: Any, end: int, hours: int) -> Any:
    first = "-" if query.step == "-" else str(end - hours * HOUR + int(query.step))
    promql = query.promql.replace("[24h", f"[{hours}h").replace("[30d", f"[{hours}h")
    return query._replace(first=first, last=str(end), promql=promql)


def cores(name: str, one: str, two: str) -> None:
    race_scans(name, one, two, RUNS)


def failed_writes(url: str) -> list[str]:
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        lines = reply.read().decode().splitlines()
    writes = [line for line in lines if line.startswith("luciola_http_requests_total") and "/write" in line]
    assert writes, "the server has counted no write"
    return [line for line in writes if '"204"' not in line]


def busy(ours: str, peer: str) -> None:
    """One server at a time takes writes as fast as it can, and is asked meanwhile."""
    asked, times = [cut(query, DAY + HOUR, 1) for query in queries("day")], []
    for url in (ours, peer):
        subprocess.run(sender(url, "--hours=1", *LIVE, start=START + DAY), check=True)
        answers = [query.ask(url)[1] for query in asked]
        with subprocess.Popen(sender(url, "--hours=24", *LIVE, start=START + DAY + HOUR + 60)) as writer:
            try:
                time.sleep(3)
                times.append([median(query, url) for query in asked])
                for query, before in zip(asked, answers, strict=True):
                    assert url != ours or not difference(query.ask(url)[1], before), query.name
                assert writer.poll() is None, "the writes ended"
                # Before the sender is stopped, which cuts its writes short.
                assert url != ours or not failed_writes(ours), failed_writes(ours)
            finally:
                writer.terminate()
        time.sleep(10)
    leads = [theirs / own for own, theirs in zip(*times, strict=True)]
    for query, own, theirs, lead in zip(asked, *times, leads, strict=True):
        print(f"{query.name:16}{own:8.1f} ms{theirs:8.1f} ms{lead:6.1f}x")
    print(f"geometric mean {statistics.geometric_mean(leads):.1f}x, and no write failed")


def growth(what: str, pairs: list[tuple[tuple[Any, str], tuple[Any, str]]]) -> None:
    ratios = []
    for pair in pairs:
        less, more = in_turns(*pair)
        ratios.append(more / less)
        print(f"{pair[0][0].name:16}{less:8.1f} ms{more:8.1f} ms{more / less:6.1f}x", flush=True)
    print(f"{what}: {statistics.geometric_mean(ratios):.1f}x as a geometric mean, {max(ratios):.1f}x at most")


def range_and_history(month: str, day: str) -> None:
    """`day` holds the first day of the month's metrics, and nothing else."""
    tenth = [((cut(query, 30 * DAY, 72), month), (query, month)) for query in scans("month")]
    growth("ten times the range", tenth)
    hours = [cut(RACE["Query"](*query[:4], "60", query.promql), DAY, 1) for query in scans("month")[:2]]
    growth("an hour among thirty times the history", [((hour, day), (hour, month)) for hour in hours])


def series(few: str, many: str) -> None:
    for url, nodes in ((few, 200), (many, 2000)):
        subprocess.run(sender(url, f"--nodes={nodes}", "--hours=6"), check=True)
        urllib.request.urlopen(f"{url}/api/v1/admin/compact", b"").close()
    asked = [cut(query, 6 * HOUR, 6) for query in scans("day")]
    growth("ten times the series", [((query, few), (query, many)) for query in asked])


def main() -> None:
    steps: dict[str, Any] = {"cores": cores, "busy": busy, "range": range_and_history, "series": series}
    if len(sys.argv) < 4 or sys.argv[1] not in steps:
        sys.exit(__doc__)
    steps[sys.argv[1]](*sys.argv[2:])


if __name__ == "__main__":
    main()
