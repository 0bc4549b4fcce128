#!/usr/bin/env python3
"""Writes 2,000 nodes' samples in real time among dashboards, rules, long queries and bad input, and then
fills the disk. Needs LUCIOLA, PEERS and SHARED, as tests/peers does.

    soak.py STORE MINUTES [FLAG…]    STORE holds the yardstick's month, on a small file system of its own

Tokens, a team's scope, retention rules, series limits, an export and packing are on. A store of an older
format is upgraded meanwhile.
"""

import gzip
import itertools
import json
import os
import random
import re
import shutil
import socket
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from yardstick import checked, queries

sys.path.append(str(Path(__file__).parents[1] / "tests/peers"))
import analyst  # type: ignore[import-not-found, unused-ignore]
import cramjam  # type: ignore[import-not-found, unused-ignore]
import wire  # type: ignore[import-not-found, unused-ignore]

DEPLOY = Path(__file__).parents[1] / "deploy"
NODES, NODES_PER_REQUEST, GPUS, SCRAPE_SECONDS, SCRAPES_PER_POD = 2000, 25, 8, 30, 20
FIELDS = "GPU_UTIL GPU_TEMP POWER_USAGE SM_CLOCK FB_USED FB_FREE MEMORY_TEMP MEM_COPY_UTIL"
METRICS = [f"DCGM_FI_DEV_{field}" for field in FIELDS.split()]
WRITE_SECONDS, FLUSH_SECONDS = SCRAPE_SECONDS * NODES_PER_REQUEST / NODES, SCRAPE_SECONDS
DASHBOARD_SECONDS = 3600
LARGEST_DISK = 16 << 30
ADMIN, TEAM = ({"Authorization": f"Bearer {role}-{'0' * 16}"} for role in ("admin", "team"))
CONFIG = """
tokens:
  - {token: admin-0000000000000000, workspace: "*", role: admin}
  - {token: team-0000000000000000, workspace: default, role: read, teams: [team-1]}
workspaces:
  default:
    retention_rules: [{match: '{job="scratch"}', retention: 10m}]
    series_limits: [{by: [namespace], max_active_series: 1000000}]
    export: {to: tables, match: ['kube_pod_labels{pod=~".*-0"}']}
"""


def labels(**pairs: str) -> bytes:
    encoded = (wire.nested(1, name.encode()) + wire.nested(2, text.encode()) for name, text in pairs.items())
    return b"".join(wire.nested(1, pair) for pair in encoded)


NAMES, SLOTS = [labels(__name__=name) for name in METRICS], [labels(gpu=str(gpu)) for gpu in range(GPUS)]


def scrapes(nodes: range, tick: int, when: float) -> tuple[bytes, int]:
    """A request, and the sum of its values."""
    series, total = [], 0
    for node in nodes:
        run, value = (tick + node // 4) // SCRAPES_PER_POD, random.randrange(100)
        own = labels(Hostname=f"n{node}", job="soak", namespace=f"team-{node % 7}", pod=f"run-{run}-{node}")
        rest = own + wire.nested(2, wire.double(1, value) + wire.integer(2, int(when * 1000) + node))
        series += [wire.nested(1, name + slot + rest) for name in NAMES for slot in SLOTS]
        total += value * len(NAMES) * GPUS
    return bytes(cramjam.snappy.compress_raw(b"".join(series))), total


class Soak:
    def __init__(self, server: Any, store: Path) -> None:
        self.server, self.store, self.writes = server, store, 0
        self.began = self.first_scrape = time.time() - DASHBOARD_SECONDS
        self.is_over, self.disk_is_full = threading.Event(), False
        self.tally: Counter[str] = Counter()

    def post(self, route: str, data: Any, headers: dict[str, str] | None = None) -> Any:
        with self.server.new_session() as session:
            url = f"{self.server.url}/api/v1/{route}"
            return session.post(url, data, headers=ADMIN | (headers or {}), timeout=120)

    def every(self, seconds: float, work: Callable[[int], None]) -> None:
        for turn in itertools.count():
            if self.is_over.wait(self.began + turn * seconds - time.time()):
                return
            work(turn)

    def catch_up(self) -> None:
        """Fills the dashboards' hour first, or with churn their work would grow all through the run."""
        while self.began < time.time():
            self.write(self.writes)
            self.began += WRITE_SECONDS
            if self.writes % (FLUSH_SECONDS // WRITE_SECONDS) == 0:
                self.flush(self.writes)

    def write(self, _: int) -> None:
        tick, share = divmod(self.writes, NODES // NODES_PER_REQUEST)
        nodes = range(share * NODES_PER_REQUEST, (share + 1) * NODES_PER_REQUEST)
        body, total = scrapes(nodes, tick, self.first_scrape + tick * SCRAPE_SECONDS)
        while (reply := self.post("write", body, wire.HEADERS)).status_code == 503:
            assert "Retry-After" in reply.headers
            self.tally[f"writes put off {'by the full disk' if self.disk_is_full else 'otherwise'}"] += 1
            time.sleep(0.5)
        assert reply.status_code == 204, reply.text
        self.tally.update(samples=len(nodes) * len(NAMES) * GPUS, sum=total)
        self.writes += 1

    def dashboard(self, _: int) -> None:
        board = json.loads((DEPLOY / "grafana/dashboards/fleet.json").read_text())
        variables = {
            each["name"]: each.get("current", {}).get("value") for each in board["templating"]["list"]
        }
        variables |= {"__rate_interval": "2m", "__range": "1h", "team": ".*"}
        for target in (target for panel in board["panels"] for target in panel["targets"]):
            query = re.sub(r"\$\{(\w+)}|\$([a-z_]+)", lambda m: str(variables[m[1] or m[2]]), target["expr"])
            form = {"query": query, "start": time.time() - DASHBOARD_SECONDS, "end": time.time(), "step": 60}
            reply = self.post("query" if target.get("instant") else "query_range", form)
            assert reply.ok, reply.text
            self.tally["panels"] += 1

    def month(self, turn: int) -> None:
        asked = queries("month")
        checked("month", asked[turn % len(asked)], self.server.url)
        self.tally["right answers about the month"] += 1

    def team(self, turn: int) -> None:
        views = ("gpu_hours", "job_verdicts", "gpu_hours_over_time", "storage_usage")
        reply = self.post("sql", {"query": f"SELECT team FROM {views[turn % len(views)]}('-15m')"}, TEAM)
        # `gpu_hours` always has a row of no team, for the unallocated hours.
        assert {row[0] for row in reply.json()["data"]["rows"]} - {None} == {"team-1"}, reply.text[:200]
        self.tally["views of one team"] += 1

    def delete_and_restore(self, _: int) -> None:
        if self.disk_is_full:
            return
        steps = {
            "import/prometheus": 'scratch{job="scratch"} 1\n',
            "admin/tsdb/delete_series": {"match[]": "scratch"},
            "workspaces/default/restore": None,
        }
        for (route, data), count in zip(steps.items(), (1, 0, 1), strict=True):
            assert (reply := self.post(route, data)).ok or self.disk_is_full, reply.text
            found = self.post("query", {"query": "scratch"}).json()["data"]["result"]
            assert len(found) == count or self.disk_is_full, route
        self.tally["deletions undone"] += 1

    def misbehave(self, turn: int) -> None:
        cases: list[tuple[str, Any, dict[str, str] | None]] = [
            ("write", random.randbytes(100_000), wire.HEADERS),
            ("write", b"\xff\xff\xff\xff\x0f", wire.HEADERS),
            ("import/prometheus", gzip.compress(b"#" * (40 << 20), 1), {"Content-Encoding": "gzip"}),
            ("import/prometheus", f"late 1 {int(time.time() + 86_400) * 1000}\n", None),
            ("import/prometheus", 'twice{a="1",a="2"} 1\n', None),
            ("query", {"query": "(" * 100_000}, None),
            ("query", {"query": f"max_over_time({METRICS[0]}[1y:1ms])"}, None),
            ("sql", {"query": "SELECT 1" + " + 1" * 5000}, None),
            ("sql", {"query": "COPY (SELECT 1) TO 'out.csv'"}, None),
        ]
        reply = self.post(*cases[turn % len(cases)])
        assert 400 <= reply.status_code < 500, (turn % len(cases), reply.status_code, reply.text[:200])
        with socket.create_connection(("127.0.0.1", int(self.server.address.split(":")[1]))) as hanging_up:
            path = f"/api/v1/query?query=sum(sum_over_time({METRICS[0]}%5B1y%5D))"
            headers = f"Host: {self.server.address}\r\nAuthorization: {ADMIN['Authorization']}"
            hanging_up.sendall(f"GET {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            time.sleep(0.1)
        self.tally["bad requests refused"] += 1

    def flush(self, _: int) -> None:
        """The server would once an hour. This way the run holds whole cycles of merges and checkpoints."""
        reply = self.post("admin/flush", None)
        assert reply.ok or self.disk_is_full, reply.text

    def report(self, turn: int) -> None:
        process = Path(f"/proc/{self.server.process.pid}")
        now, peak = re.findall(r"Vm(?:RSS|HWM):\s*(\d+)", (process / "status").read_text())[::-1]
        open_files = len(os.listdir(process / "fd"))
        kinds = Counter(Path(name).suffix for _, _, names in os.walk(self.store) for name in names)
        files = f"{kinds.total():4} files: {kinds['.parquet']:4} Parquet, {kinds['.entry']:2} catalog entries"
        with self.server.new_session() as session:
            metrics = session.get(f"{self.server.url}/metrics", headers=ADMIN).text
        outdated = re.findall(r"(?m)^luciola_outdated_parts (\d+)", metrics)[0]
        cache = int(re.findall(r"(?m)^luciola_index_cache_bytes (\d+)", metrics)[0])
        memory = f"{int(now) >> 10:5} MiB, peak {int(peak) >> 10:5}, index cache {cache >> 20:4}"
        print(f"{turn:3} min {memory}, {open_files:4} open, {files}, {outdated} outdated", flush=True)

    def fill_the_disk(self) -> None:
        self.disk_is_full, filler = True, self.store.parent / "filler"
        with filler.open("wb", buffering=0) as file:
            for size in (1 << 24, 1 << 12):
                try:
                    while True:
                        file.write(bytes(size))
                except OSError:
                    pass
        time.sleep(2 * SCRAPE_SECONDS)
        filler.unlink()
        time.sleep(2 * SCRAPE_SECONDS)

    def check(self) -> None:
        for name, fold in (("samples", "count"), ("sum", "sum")):
            answers = (self.server.query(f'sum({fold}_over_time({m}{{job="soak"}}[1d]))') for m in METRICS)
            stored = sum(float(answer[0]["value"][1]) for answer in answers)
            assert stored == self.tally[name], f"{name}: {stored} stored, {self.tally[name]} acknowledged"
        assert self.tally["writes put off by the full disk"], "the disk never filled"
        rules = [rule for group in self.server.api("rules")["groups"] for rule in group["rules"]]
        print(f"all is stored: {dict(self.tally)}; rules: {dict(Counter(rule['health'] for rule in rules))}")
        for rule in (rule for rule in rules if rule["health"] == "err"):
            print(f"{rule['name']} failed at its last turn: {rule['lastError']}")

    def run(self, minutes: float) -> None:
        self.catch_up()
        paces = {self.write: WRITE_SECONDS, self.dashboard: 60, self.month: 60}
        paces |= {self.misbehave: 20, self.flush: FLUSH_SECONDS, self.report: 60}
        paces |= {self.team: 60, self.delete_and_restore: 300}
        with ThreadPoolExecutor(len(paces)) as pool:
            jobs = [pool.submit(self.every, seconds, work) for work, seconds in paces.items()]
            for job in jobs:
                job.add_done_callback(lambda _: self.is_over.set())
            if not self.is_over.wait(minutes * 60):
                self.fill_the_disk()
            self.is_over.set()
        for job in jobs:
            job.result()
        time.sleep(3)
        self.check()


def main() -> None:
    if len(sys.argv) < 3 or shutil.disk_usage(sys.argv[1]).total > LARGEST_DISK:
        sys.exit(__doc__)
    store = Path(sys.argv[1]).resolve()
    flags = [
        f"--data={store}",
        f"--rules={DEPLOY}/rules/gpu-health.yml",
        "--config=config.yml",
        "--pack-after=45d",
    ]
    opener = urllib.request.build_opener()
    opener.addheaders = list(ADMIN.items())
    urllib.request.install_opener(opener)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yml").write_text(CONFIG)
        with analyst.luciola(Path(folder), "serve", *flags, *sys.argv[3:]) as server:
            server.session.headers.update(ADMIN)
            Soak(server, store).run(float(sys.argv[2]))


if __name__ == "__main__":
    main()
