"""The yardstick in SHARED: its queries, their right answers, and the sender of its fleet."""

import gzip
import os
import runpy
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ["SHARED"]) / "yardstick"
RACE = runpy.run_path(str(FOLDER / "race"))
START: int = RACE["START"]


def queries(name: str) -> list[Any]:
    lines = (FOLDER / f"queries/{name}.tsv").read_text().splitlines()
    return [RACE["Query"](*line.split("\t")) for line in lines if not line.startswith("#")]


def scans(name: str) -> list[Any]:
    return [query for query in queries(name) if query.kind == "scan"]


def difference(body: bytes, right: bytes) -> str:
    return str(RACE["difference"](RACE["points"](body), RACE["points"](right)))


def checked(name: str, query: Any, url: str) -> float:
    """The milliseconds to an answer, which must be Prometheus' own."""
    seconds, body = query.ask(url)
    right = gzip.decompress((FOLDER / f"answers/{name}/{query.name}.json.gz").read_bytes())
    if wrong := difference(body, right):
        raise AssertionError(f"{query.name}: {wrong}")
    return float(seconds * 1000)


def milliseconds(query: Any, url: str) -> float:
    return float(query.ask(url)[0] * 1000)


def sender(to: str, *shape: str, start: int = START) -> list[str]:
    """The command that sends a fleet. FLEET may name a sender that is built already."""
    cargo = ["cargo", "run", "--quiet", "--release", f"--manifest-path={FOLDER}/fleet/Cargo.toml", "--"]
    program = [os.environ["FLEET"]] if "FLEET" in os.environ else cargo
    return [*program, f"{to}/api/v1/write", f"--start={start}", *shape]


def plain_loop_gain() -> float:
    """How much more work a loop gets done on two cores than on one."""

    def spin(cores: str) -> float:
        began, loop = time.perf_counter(), [sys.executable, "-c", "sum(range(60_000_000))"]
        for process in [subprocess.Popen(["taskset", "-c", core, *loop]) for core in cores]:
            process.wait()
        return time.perf_counter() - began

    return sorted(2 * spin("0") / spin("01") for _ in range(3))[1]


def at_once(query: Any, urls: list[str]) -> float:
    """The milliseconds until all have answered."""
    with ThreadPoolExecutor(len(urls)) as pool:
        return max(pool.map(lambda url: milliseconds(query, url), urls))


def race_scans(name: str, slow: str, fast: str, runs: int, beside: str | None = None) -> None:
    """Asks a server with one core and one with two in turns. `beside` is like `slow`, on the other core.
    Asked at once, those two share no work, and show the most that this machine's second core can add."""
    groups, leads, bounds = [[slow], [fast], *([[slow, beside]] if beside else [])], [], []
    for query in scans(name):
        for urls in groups:
            checked(name, query, urls[-1])
        turns = [[at_once(query, urls) for urls in groups] for _ in range(runs)]
        one, two, *unshared = map(statistics.median, zip(*turns, strict=True))
        leads.append(one / two)
        bounds += [2 * one / both for both in unshared]
        print(f"{query.name:16}{one:8.0f} ms{two:8.0f} ms{one / two:6.2f}x", flush=True)
    print(f"geometric mean {statistics.geometric_mean(leads):.2f}x; a plain loop {plain_loop_gain():.2f}x")
    if bounds:
        print(f"two servers that share no work {statistics.geometric_mean(bounds):.2f}x")
