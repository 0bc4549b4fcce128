"""Starts Luciola and its real peers on free loopback ports, and talks to them."""

import itertools
import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests

# Only collectors that read files: others would call the machine's services.
NODE_COLLECTORS = (
    "conntrack cpu diskstats entropy filefd filesystem interrupts loadavg meminfo netclass netdev netstat "
    "pressure processes schedstat sockstat softnet stat time timex udp_queues uname vmstat"
)
# Below those that the system hands out, one of which a client or a listener on port 0 could take first.
PORTS = itertools.cycle(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def required_path(variable: str) -> Path:
    path = os.environ.get(variable)
    if not path or not Path(path).exists():
        raise RuntimeError(f"{variable} must name an existing path: see docs/compatibility.md")
    return Path(path).resolve()


def peer(program: str) -> Path:
    return required_path("PEERS") / "usr/bin" / program


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 90) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return result


def free_port() -> int:
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(PORTS)))
            return port


class Server:
    """A process with an HTTP port, whose log lies in its folder."""

    def __init__(self, folder: Path, ready_path: str = "/-/ready") -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.folder = folder
        self.log = folder / "log"
        self.ready_path = ready_path
        self.session = self.new_session()

    @staticmethod
    def new_session() -> requests.Session:
        """One that ignores the environment's proxies."""
        session = requests.Session()
        session.trust_env = False
        return session

    def start(self, *command: str | Path) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env={})
        try:
            wait_until(self._is_ready, f"{command[0]} to start")
        except BaseException:
            self.process.kill()
            raise

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args} ended:\n{self.log.read_text()[-2000:]}")
        try:
            return self.get(self.ready_path).ok
        except requests.ConnectionError:
            return False

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start(*self.process.args)

    def get(self, path: str, **params: Any) -> requests.Response:
        return self.session.get(self.url + path, params=params, timeout=120)

    def post(self, path: str, data: Any = None, headers: dict[str, str] | None = None) -> requests.Response:
        return self.session.post(self.url + path, data=data, headers=headers, timeout=120)

    def api(self, path: str, **params: Any) -> Any:
        """The `data` of a call that must succeed."""
        reply = self.get(f"/api/v1/{path}", **params)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def query(self, query: str, **params: Any) -> list[dict]:
        return self.api("query", query=query, **params)["result"]


class Launcher:
    """Starts servers, and stops them all, the last first."""

    def __init__(self, new_folder: Callable[[str], Path]) -> None:
        self.new_folder = new_folder
        self.started: list[Server] = []

    def close(self) -> None:
        for server in reversed(self.started):
            server.stop()

    def _start(self, server: Server, *command: str | Path) -> Server:
        server.start(*command)
        self.started.append(server)
        return server

    def luciola(self, *flags: str) -> Server:
        server = Server(self.new_folder("luciola"))
        return self._start(server, required_path("LUCIOLA"), "serve", "--listen", server.address, *flags)

    def prometheus(self, config: Callable[[Server], dict] = lambda _: {}, *flags: str) -> Server:
        server = Server(self.new_folder("prometheus"))
        (server.folder / "config.yml").write_text(json.dumps(config(server)))
        return self._start(
            server,
            peer("prometheus"),
            "--config.file=config.yml",
            f"--web.listen-address={server.address}",
            "--web.enable-remote-write-receiver",
            "--enable-feature=native-histograms,exemplar-storage",
            "--storage.tsdb.path=data",
            "--storage.tsdb.retention.time=100y",
            # One long head, which takes old samples series by series.
            "--storage.tsdb.min-block-duration=30d",
            "--storage.tsdb.max-block-duration=30d",
            "--scrape.discovery-reload-interval=1s",
            "--storage.remote.flush-deadline=2s",
            *flags,
        )

    def node_exporter(self) -> Server:
        server = Server(self.new_folder("node"), "/metrics")
        return self._start(
            server,
            peer("prometheus-node-exporter"),
            f"--web.listen-address={server.address}",
            "--collector.disable-defaults",
            "--no-collector.netdev.netlink",
            *(f"--collector.{name}" for name in NODE_COLLECTORS.split()),
        )

    def vmagent(self, config: dict, *flags: str) -> Server:
        server = Server(self.new_folder("vmagent"), "/health")
        (server.folder / "config.yml").write_text(json.dumps(config))
        listen = f"-httpListenAddr={server.address}"
        return self._start(server, peer("vmagent"), listen, "-promscrape.config=config.yml", *flags)


def scrape_job(name: str, target: Server, **settings: Any) -> dict:
    return {
        "job_name": name,
        "scrape_interval": "1s",
        "static_configs": [{"targets": [target.address]}],
        **settings,
    }
