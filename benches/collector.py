"""Measures `luciola collect` on simulated dcgm-exporters. Everything runs on loopback.

`cost` runs it beside Prometheus in agent mode. `outage` stops its receiver, and kills it meanwhile.
"""

import argparse
import contextlib
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from exporters import BAD, GPUS, METRICS, Exporters

sys.path.append(str(Path(__file__).parents[1] / "tests/peers"))

from servers import free_port  # type: ignore[import-not-found, unused-ignore]

INTERVAL = 30
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(holds: Callable[[], bool], seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if holds():
                return
        time.sleep(0.1)
    raise TimeoutError


class Process:
    def __init__(self, folder: Path, listen_flag: str, *command: str | Path) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.folder, self.command = folder, [*command, f"{listen_flag}={self.address}"]
        folder.mkdir()
        self.start()

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, env={}, stdout=log, stderr=log)
        wait_until(lambda: bool(self.get("/-/ready")), 120)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def get(self, path: str) -> str:
        with DIRECT.open(f"http://{self.address}{path}", timeout=120) as reply:
            return str(reply.read().decode())

    def query(self, query: str) -> Any:
        return json.loads(self.get("/api/v1/query?" + urllib.parse.urlencode({"query": query})))["data"][
            "result"
        ]

    def metric(self, name: str) -> float:
        return next(
            float(line.split()[1]) for line in self.get("/metrics").splitlines() if line.startswith(name)
        )

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mebibytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path, stack: contextlib.ExitStack) -> None:
        self.options, self.folder, self.stack = options, folder, stack
        self.exporters = Exporters(options.targets)

    def start(self, name: str, listen_flag: str, *command: str | Path) -> Process:
        process = Process(self.folder / name, listen_flag, *command)
        self.stack.callback(process.kill)
        return process

    def receiver(self, name: str) -> Process:
        flags = ["--flight-listen=127.0.0.1:0", "--memory=4GiB"]
        return self.start(name, "--listen", self.options.luciola, "serve", *flags)

    def configuration(self, name: str, *more_jobs: dict[str, Any], **keys: Any) -> Path:
        jobs = [{"job_name": "dcgm", "static_configs": [{"targets": self.exporters.addresses}]}, *more_jobs]
        config = {"global": {"scrape_interval": f"{INTERVAL}s"}, "scrape_configs": jobs, **keys}
        (self.folder / name).write_text(json.dumps(config))
        return self.folder / name

    def collector(self, to: Process, *more_jobs: dict[str, Any]) -> Process:
        flags = [f"--scrape-config={self.configuration('ours.yml', *more_jobs)}", f"--to={to.address}"]
        return self.start("collector", "--listen", self.options.luciola, "collect", *flags)

    def cost(self) -> None:
        ours, theirs = self.receiver("ours"), self.receiver("theirs")
        config = self.configuration(
            "theirs.yml", remote_write=[{"url": f"http://{theirs.address}/api/v1/write"}]
        )
        flags = ["--agent", f"--config.file={config}"]
        agents = {
            "luciola": (self.collector(ours), ours),
            "prometheus": (
                self.start("agent", "--web.listen-address", self.options.prometheus, *flags),
                theirs,
            ),
        }
        time.sleep(2 * INTERVAL)
        before = {name: agent.cpu_seconds() for name, (agent, _) in agents.items()}
        time.sleep(self.options.seconds)
        costs = {name: (agent.cpu_seconds(), agent.peak_mebibytes()) for name, (agent, _) in agents.items()}
        for name, (agent, receiver) in agents.items():
            agent.stop()
            cpu, memory = costs[name]
            print(f"{name}: {cpu - before[name]:.1f} CPU s once warm, {cpu:.1f} in all, peak {memory} MiB")
            self.audit(name, receiver)

    def outage(self) -> None:
        bad = [{"targets": [self.exporters.bad_address]}]
        receiver = self.receiver("ours")
        collector = self.collector(
            receiver, *({"job_name": name, "metrics_path": f"/{name}", "static_configs": bad} for name in BAD)
        )
        time.sleep(2 * INTERVAL)
        receiver.kill()
        time.sleep(self.options.seconds / 2)
        print(f"before the kill: peak {collector.peak_mebibytes()} MiB")
        killed = time.time()
        collector.kill()
        collector.start()
        print(f"killed and ready again in {time.time() - killed:.2f} s")
        time.sleep(self.options.seconds / 2)
        waiting = collector.metric("luciola_collector_waiting_bytes")
        receiver.start()
        back = time.monotonic()
        wait_until(lambda: collector.metric("luciola_collector_waiting_bytes") < 2 << 20)
        print(f"{waiting / 2**20:.0f} MiB waited, and took {time.monotonic() - back:.0f} s to deliver")
        print(f"lost bytes: {collector.metric('luciola_collector_lost_bytes_total'):.0f}")
        for name in BAD:
            listed = json.loads(collector.get(f"/api/v1/targets?scrapePool={name}"))["data"]["activeTargets"]
            print(f"{name}: {listed[0]['lastError']}")
        collector.stop()
        skipped = self.audit("luciola", receiver)
        print(
            "seconds from the kill to each skipped scrape:",
            sorted(round(when - killed, 2) for when in skipped),
        )

    def audit(self, scraper: str, receiver: Process) -> list[float]:
        """Compares what was served with what is stored. Returns when scrapes were due and not made."""
        counts = (receiver.query(f"sum(count_over_time({metric}[1d]))") for metric in METRICS)
        pages = sum(int(count[0]["value"][1]) for count in counts) / len(METRICS) / GPUS
        series = [found["values"] for found in receiver.query('up{job="dcgm"}[1d]')]
        failed = sum(value != "1" for samples in series for _, value in samples)
        skipped = list(itertools.chain.from_iterable(map(gaps, series)))
        print(f"  {len(series)} targets, {self.exporters.served[scraper]} pages served, {pages:g} stored")
        print(f"  {failed} scrapes failed, {len(skipped)} were skipped")
        return skipped


def gaps(samples: list[tuple[float, str]]) -> Iterator[float]:
    for (before, _), (after, _) in itertools.pairwise(samples):
        yield from (before + INTERVAL * step for step in range(1, round((after - before) / INTERVAL)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "outage"])
    parser.add_argument("--luciola", type=os.path.abspath, default="target/release/luciola")
    parser.add_argument("--prometheus", type=os.path.abspath, default="/usr/bin/prometheus")
    parser.add_argument("--targets", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        getattr(Bench(options, Path(folder), stack), options.what)()


if __name__ == "__main__":
    main()
