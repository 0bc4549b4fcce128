"""Steady writes and queries against each node, and the check of what they saw."""

import itertools
import threading
import time
from collections import Counter
from dataclasses import dataclass
from typing import Self

import requests
from clusters import Node

TARGETS_PER_NODE = 2
PACE = 0.2


@dataclass
class Operation:
    node: Node
    began: float
    ended: float


@dataclass
class Read(Operation):
    # Each target's writes, in the order of their times.
    writes: dict[str, list[int]]
    # From an aggregation that the nodes share out.
    count: int


def targets_on_each(nodes: list[Node]) -> list[str]:
    """A target's node follows from a hash of the nodes' ports, so any fixed few may leave a node idle."""
    found: list[list[str]] = [[] for _ in nodes]
    for target in map(str, range(200)):
        before = [node.metric("luciola_head_series") for node in nodes]
        nodes[0].put_text(f'probe{{instance="{target}"}} 1\n')
        for node, held, own in zip(nodes, before, found, strict=True):
            if node.metric("luciola_head_series") > held and len(own) < TARGETS_PER_NODE:
                own.append(target)
        if all(len(own) == TARGETS_PER_NODE for own in found):
            return [target for own in found for target in own]
    raise AssertionError(f"a node gets no share of the writes: {found}")


class History:
    """Write number N is one sample of value N, N ms after the start, in a series for each target."""

    def __init__(self, nodes: list[Node]) -> None:
        self.start, self.targets = int(time.time()) - 600, targets_on_each(nodes)
        self.numbers = itertools.count()
        self.sent: set[int] = set()
        self.acknowledged: dict[int, Operation] = {}
        self.reads: list[Read] = []
        self.refusals: Counter[int] = Counter()
        self.faults: list[Exception] = []
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self._repeat, args=(work, node), daemon=True)
            for node in nodes
            for work in (self.write, self.read)
        ]

    def __enter__(self) -> Self:
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def _repeat(self, work, node: Node) -> None:
        session = node.new_session()
        while not self.stopping.wait(PACE):
            try:
                work(node, session)
            except requests.HTTPError as error:
                self.refusals[error.response.status_code] += 1
            except requests.RequestException:
                pass
            except Exception as fault:
                self.faults.append(fault)

    def write(self, node: Node, session: requests.Session) -> None:
        number, began = next(self.numbers), time.monotonic()
        self.sent.add(number)
        at = self.start * 1000 + number
        body = "".join(f'steady{{instance="{target}"}} {number} {at}\n' for target in self.targets)
        session.post(f"{node.url}/api/v1/import/prometheus", body, timeout=60).raise_for_status()
        self.acknowledged[number] = Operation(node, began, time.monotonic())

    def read(self, node: Node, session: requests.Session) -> None:
        def ask(query: str) -> list[dict]:
            reply = session.get(f"{node.url}/api/v1/query", params={"query": query}, timeout=60)
            reply.raise_for_status()
            return reply.json()["data"]["result"]

        began, writes = time.monotonic(), {}
        counts = ask("sum(count_over_time(steady[1h]))")
        for series in ask("steady[1h]"):
            assert series["metric"]["instance"] not in writes
            points = [(round((at - self.start) * 1000), int(value)) for at, value in series["values"]]
            writes[series["metric"]["instance"]] = [value if at == value else -1 for at, value in points]
        count = int(counts[0]["value"][1]) if counts else 0
        self.reads.append(Read(node, began, time.monotonic(), writes, count))

    def check(self) -> None:
        """Every read has each write that was acknowledged before it began, once, and no stranger."""
        assert not self.faults
        for read in self.reads:
            due = {number for number, write in self.acknowledged.items() if write.ended < read.began}
            for target in self.targets:
                found = read.writes.get(target, [])
                assert len(found) == len(set(found)), "a sample is read twice"
                assert set(found) <= self.sent, "a sample was never sent"
                assert due <= set(found), f"acknowledged, but not read: {sorted(due - set(found))}"
            assert len(due) <= read.count / len(self.targets) <= len(self.sent), "the count is wrong"

    def longest_gap(self, nodes: list[Node], began: float, ended: float) -> float:
        """The longest that any of the nodes went without finishing a write, or a read, in that time."""
        gaps = []
        for node, operations in itertools.product(nodes, (list(self.acknowledged.values()), self.reads)):
            ends = sorted(
                done.ended for done in operations if done.node is node and began < done.ended < ended
            )
            gaps += [later - earlier for earlier, later in itertools.pairwise([began, *ends, ended])]
        return max(gaps)

    def serves(self, nodes: list[Node], since: float) -> bool:
        """Whether each node has done a write and a read that began after `since`."""
        kinds = (list(self.acknowledged.values()), list(self.reads))
        return all(
            any(done.node is node and done.began > since for done in kind) for node in nodes for kind in kinds
        )
