#!/usr/bin/env python3
"""Moves six hours of the yardstick's fleet out of a real Prometheus. Needs LUCIOLA, PEERS and SHARED.

migration.py WORK load FLEET        FLEET, the yardstick's loader, sends six hours and ten minutes to a
                                    Prometheus, which forwards the last ten to Luciola
migration.py WORK reference FLEET   sends the same straight to another Luciola
migration.py WORK move              imports by each route, through kill -9 of both sides, and checks the bits
migration.py WORK compare           compares answers, before and after one sample is changed
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests/peers"))
import cramjam  # type: ignore[import-not-found, unused-ignore]
import wire  # type: ignore[import-not-found, unused-ignore]
from clusters import Process  # type: ignore[import-not-found, unused-ignore]
from servers import peer, required_path, wait_until  # type: ignore[import-not-found, unused-ignore]

WORK = Path(sys.argv[1]).resolve()
LUCIOLA = required_path("LUCIOLA")
HISTORY, LIVE = 6 * 3600, 600
POWER = "DCGM_FI_DEV_POWER_USAGE"


@contextmanager
def running(name: str, *command: str | Path) -> Iterator[Any]:
    (WORK / name).mkdir(parents=True, exist_ok=True)
    server = Process(WORK / name)
    server.start(*(str(word).replace("ADDRESS", server.address) for word in command))
    try:
        yield server
    finally:
        server.stop()


def luciola(name: str) -> Any:
    return running(name, LUCIOLA, "serve", "--listen=ADDRESS", "--flight-listen=127.0.0.1:0", "--memory=4GiB")


def prometheus(**config: Any) -> Any:
    external = {"external_labels": {"cluster": "main", "__replica__": "a"}}
    (WORK / "prometheus.yml").write_text(json.dumps({"global": external, **config}))
    flags = ["--web.enable-remote-write-receiver", "--web.enable-admin-api", "--query.max-samples=500000000"]
    files = [f"--config.file={WORK}/prometheus.yml", "--storage.tsdb.path=data", "--query.timeout=10m"]
    return running("prometheus", peer("prometheus"), "--web.listen-address=ADDRESS", *files, *flags)


def digest(server: Any) -> str:
    """Of every label, time and value, stale markers too, as streamed remote read gives them."""
    matcher = wire.integer(1, 1) + wire.nested(2, b"__name__")
    request = wire.nested(1, wire.integer(2, 1 << 50) + wire.nested(3, matcher)) + wire.integer(2, 1)
    reply = server.post("/api/v1/read", bytes(cramjam.snappy.compress_raw(request)), wire.HEADERS)
    reply.raise_for_status()
    return f"{len(reply.content)} bytes, SHA-256 {hashlib.sha256(reply.content).hexdigest()[:16]}"


def load(fleet: str) -> None:
    with luciola("live") as live, prometheus(remote_write=[{"url": f"{live.url}/api/v1/write"}]) as source:
        wait_until(lambda: "Replaying WAL" in source.log.read_text(), "remote write to start")
        seam = int(time.time()) + 1
        shape = ["--start", str(seam - HISTORY), "--hours", str((HISTORY + LIVE + 1) / 3600)]
        subprocess.run([fleet, f"{source.url}/api/v1/write", *shape], check=True)

        def is_forwarded() -> bool:
            time.sleep(5)
            query = f"sum(count_over_time({POWER}[5m]))"
            return bool(live.query(query, time=seam + LIVE) == source.query(query, time=seam + LIVE))

        wait_until(is_forwarded, "the live samples", 1800)
        time.sleep(30)
        snapshot = source.session.post(f"{source.url}/api/v1/admin/tsdb/snapshot").json()["data"]["name"]
    (WORK / "facts.json").write_text(json.dumps({"seam": seam, "snapshot": snapshot, "shape": shape}))


def reference(fleet: str) -> None:
    facts = json.loads((WORK / "facts.json").read_text())
    with luciola("reference") as server:
        subprocess.run([fleet, f"{server.url}/api/v1/write", *facts["shape"]], check=True)
        (WORK / "facts.json").write_text(json.dumps(facts | {"digest": digest(server)}))


def fresh(name: str) -> Any:
    """A store that holds only the live samples."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    shutil.copytree(WORK / "live/data", WORK / name / "data")
    return luciola(name)


def written(server: Any) -> float:
    lines = server.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("luciola_written_samples_total"))


def move_from(name: str, source: str | Path, facts: dict[str, Any]) -> None:
    def start(server: Any) -> subprocess.Popen[bytes]:
        flags = ["--url", server.url, "--end", str(facts["seam"])]
        return subprocess.Popen([LUCIOLA, "import", source, *flags], cwd=server.folder)

    print(f"== {name}, undisturbed", flush=True)
    with fresh(name) as server:
        _, status, usage = os.wait4(start(server).pid, 0)
        print(f"the command took {usage.ru_utime + usage.ru_stime:.1f} CPU s and {usage.ru_maxrss >> 10} MiB")
        total = written(server)
        assert (status, digest(server)) == (0, facts["digest"])
    print(f"== {name}, with the command killed at 45% and the server at 70%", flush=True)
    with fresh(name) as server:
        first = start(server)
        wait_until(lambda: written(server) > 0.45 * total, "45%", 600)
        first.kill()
        first.wait()
        second = start(server)
        wait_until(lambda: written(server) > 0.7 * total, "70%", 600)
        server.kill()
        server.start_again()
        assert (second.wait(), digest(server)) == (0, facts["digest"])
    print(f"both times as the reference: {facts['digest']}", flush=True)


def move() -> None:
    facts = json.loads((WORK / "facts.json").read_text())
    with prometheus() as source:
        move_from("read", source.url, facts)
    move_from("blocks", WORK / "prometheus/data/snapshots" / facts["snapshot"], facts)


def compare() -> None:
    seam, shared = json.loads((WORK / "facts.json").read_text())["seam"], required_path("SHARED")
    rows = (shared / "yardstick/queries/day.tsv").read_text().splitlines()[1:]
    (WORK / "day.txt").write_text("\n".join(row.split("\t")[-1] for row in rows))
    counters = ["node_amazonefa_tx_bytes", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"]
    (WORK / "rates.txt").write_text("\n".join(f"rate({name}[2m])" for name in counters))
    (WORK / "power.txt").write_text(f"sum by (namespace) ({POWER})")
    whole = [f"--start={seam - HISTORY + 1800}", f"--end={seam + LIVE}", "--step=20m", "--timeout=10m"]
    across = [f"--start={seam - 300}", f"--end={seam + 300}", "--step=30s", "rates.txt"]
    with prometheus() as source:

        def status(title: str, server: Any, *more: str | Path) -> int:
            print(f"== {title}", flush=True)
            command = [LUCIOLA, "compare", "--prometheus", source.url, "--url", server.url, *more]
            return subprocess.run(list(map(str, command)), cwd=WORK).returncode

        with fresh("planted") as server:
            assert status("rates across the seam, with no history", server, *across) == 1
        for name in ["read", "blocks"]:
            with luciola(name) as server:
                assert status(f"rates across the seam, after the import by {name}", server, *across) == 0
        shutil.rmtree(WORK / "planted")
        shutil.copytree(WORK / "read/data", WORK / "planted/data")
        with luciola("planted") as server:
            dashboard = shared / "public/dashboards/cozystack-gpu-fleet.json"
            assert status("the whole range", server, *whole, "day.txt", dashboard) == 0
            at = seam - HISTORY + 1800 + 5 * 1200
            [one] = server.query(f"topk(1, {POWER})", time=at)
            wire.write(server, [wire.Series(one["metric"], [(at * 1000, float(one["value"][1]) + 1)])])
            assert status("with one watt added to one sample", server, *whole, "power.txt") == 1


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    steps: dict[str, Any] = {"load": load, "reference": reference, "move": move, "compare": compare}
    steps[sys.argv[2]](*sys.argv[3:])
