"""The queries of Grafana dashboards, and a day of series for them to read."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from awkward import DAY, HOUR, MIDNIGHT, MINUTE
from wire import Series

END = MIDNIGHT + 5 * HOUR
VARIABLES = {
    "__rate_interval": "5m",
    "__interval": "2m",
    "job": "node",
    "node": "n0:9100",
    "Hostname": "(n0|n1)",
    "namespace": ".*",
    "instance": "(n0:9400|n1:9400)",
    "instance_id": "i-0",
    "gpu": "(0|1)",
}
KEYWORDS = {"and", "or", "unless", "bool", "offset"}
HOSTS = ["n0", "n1"]


def expressions(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("expr"):
            yield node["expr"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from expressions(child)


def queries(dashboard: Path) -> list[str]:
    found = expressions(json.loads(dashboard.read_text()))
    return [re.sub(r"\$\{?([A-Za-z_]\w*)}?", lambda match: VARIABLES[match[1]], query) for query in found]


def selectors(query: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each metric that a query names, with the labels that it asks to be equal to something."""
    query = re.sub(r"\b(by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)|\[[^]]*]", "", query)
    for name, matchers in re.findall(r"(?<![\w.])([A-Za-z_][\w:]*+)\s*+(?!\()(\{[^}]*})?", query):
        if name not in KEYWORDS:
            yield name, dict(re.findall(r"""(\w+)\s*=\s*["']([^"']*)""", matchers))


def shapes(name: str, host: str) -> list[dict[str, str]]:
    """The labels that such a metric has on one host."""
    place = {"instance_id": f"i-{host[1]}"}
    if name.startswith("cluster:"):
        return [{}]
    if name.startswith("namespace:"):
        return [{"namespace": f"team-{host}"}]
    if name.startswith("node:"):
        return [{"Hostname": host}]
    if name.startswith("kube_"):
        return [{"namespace": f"team-{host}", "pod": f"trainer-{host}"}]
    if name.lower().startswith(("dcgm", "gpu:")):
        place |= {"job": "dcgm", "instance": f"{host}:9400", "Hostname": host, "modelName": "H100"}
        return [place | {"gpu": gpu, "UUID": f"GPU-{host}-{gpu}"} for gpu in "01"]
    return [place | {"job": "node", "instance": f"{host}:9100"}]


def history(rng: Random, labels: dict[str, str], level: float) -> Series:
    """Counters grow from `level` and gauges move about it. Recording rules reach back a whole day."""
    name, samples = labels["__name__"], []
    for time in range(END - (DAY if ":" in name else HOUR), END + 1, MINUTE // 2):
        if name.lower().endswith(("_total", "_violation", "_counter")):
            value = level = round(level + rng.random() * 20, 2)
        elif name.endswith(("_info", "_phase")) or not math.isfinite(level):
            value = level
        else:
            value = round(level * rng.uniform(0.7, 1.3), 0 if level > 1000 else 2)
        samples.append((time, value))
    return Series(labels, samples)


def make(rng: Random, all_queries: list[str], scraped: list[dict]) -> list[Series]:
    """Series that begin at a real exporter's `scraped` values, and made-up ones for what it lacks."""
    levels = {}
    for host in HOSTS:
        for series in scraped:
            labels = series["metric"] | shapes("node", host)[0]
            levels[frozenset(labels.items())] = float(series["value"][1])
    for name, wanted in (selector for query in all_queries for selector in selectors(query)):
        if not any(({"__name__": name} | wanted).items() <= labels for labels in levels):
            for shape in (shape for host in HOSTS for shape in shapes(name, host)):
                labels = {"__name__": name} | wanted | shape
                levels[frozenset(labels.items())] = (
                    1 if name.endswith(("_info", "_phase")) else rng.uniform(1, 90)
                )
    return [history(rng, dict(labels), level) for labels, level in levels.items()]
