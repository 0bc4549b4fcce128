"""Seeded series with everything that makes storage and PromQL hard."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from random import Random

import versions
from servers import Server
from wire import CUSTOM_BUCKETS, Histogram, Sample, Series, write

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
# From 22:00 on 28 February 2024, over two midnights and a leap day.
MIDNIGHT = 19_782 * DAY
START, END = MIDNIGHT - 2 * HOUR, MIDNIGHT + DAY + 2 * HOUR
COMPACTED_UNTIL, FLUSHED_UNTIL = START + 17 * HOUR + 7 * MINUTE, END - 3 * HOUR - 11 * MINUTE
TARGETS = [
    {"job": job, "instance": name} for job, name in zip(["train"] * 2 + ["infer/é"], "abc", strict=True)
]

Values = Iterator[float | Histogram]


def clock(rng: Random, interval: int, jitter: bool) -> list[int]:
    """Scrape times with gaps on both sides of the lookback. Without jitter they fall on window edges."""
    times, time = [], START + jitter * rng.randrange(interval)
    while time <= END:
        times.append(time + (rng.randrange(40) if jitter and rng.random() < 0.2 else 0))
        gap = rng.choice([2 * interval, 5 * MINUTE, 6 * MINUTE, 70 * MINUTE]) if rng.random() < 0.004 else 0
        time += gap or interval
    return times


def integers(rng: Random) -> Values:
    value = 50
    while True:
        value = rng.choice([0, 100, rng.randrange(101)]) if rng.random() < 0.3 else value
        yield value


def decimals(rng: Random) -> Values:
    """A rare full double lies among them."""
    while True:
        value = rng.uniform(60, 700)
        yield value if rng.random() < 0.001 else round(value, 3)


def doubles(rng: Random) -> Values:
    while True:
        yield rng.gauss(3, 20)


def counter(rng: Random, digits: int = 0, value: float = 0) -> Values:
    while True:
        value = (
            rng.choice([0, value / 3]) if rng.random() < 0.004 else value + rng.choice([0, 40]) * rng.random()
        )
        yield round(value, digits)


def oddities(rng: Random) -> Values:
    while True:
        odd = rng.choice([math.nan, math.inf, -math.inf, -0.0, 0.0])
        for _ in range(rng.choice([1, 1, 15])):
            yield odd
        for _ in range(rng.randrange(60)):
            yield rng.randrange(-8, 9) / 2


def native_counter(rng: Random, bounds: tuple[float, ...] = ()) -> Values:
    """Buckets appear as it grows, and a restart may bring another schema."""
    head_start = 0 if versions.allows("histogram-extrapolation") else 10_000
    while True:
        schema = CUSTOM_BUCKETS if bounds else rng.choice([0, 1, 1, 2])
        positive, negative, zeros, total = {1: head_start}, {}, 0, 0.0
        for _ in range(rng.randrange(100, 700)):
            side = negative if not bounds and rng.random() < 0.2 else positive
            index = rng.randrange(len(bounds) + 1) if bounds else rng.choice([-3, 0, 1, 2, 3, 7])
            side[index] = side.get(index, 0) + rng.randrange(1, 9)
            zeros += not bounds and rng.random() < 0.1
            total += rng.random() * 9
            yield Histogram(
                schema, total, dict(positive), dict(negative), zeros, 0 if bounds else 2**-10, bounds
            )


def native_gauge(rng: Random) -> Values:
    while True:
        positive = {index: rng.randrange(1, 40) / 4 for index in rng.sample(range(-2, 5), 3)}
        yield Histogram(0, rng.uniform(1, 90), positive, {1: 0.5}, 1.25, 2**-10, gauge=True)


def changing_type(rng: Random) -> Values:
    sources = [counter(rng), native_counter(rng)]
    while True:
        for source in sources:
            yield from (next(source) for _ in range(rng.randrange(20, 200)))


def scraped(rng: Random, times: list[int], values: Values) -> list[Sample]:
    return [
        (time, None if rng.random() < 0.003 else value) for time, value in zip(times, values, strict=False)
    ]


def classic_histogram(rng: Random, target: dict[str, str], times: list[int]) -> Iterator[Series]:
    """One target's buckets are sometimes not monotonic, and another lacks +Inf for a while."""
    bounds = ["0.1", "0.5", "1.0", "2.5", "+Inf"]
    rows, counts = [], [0] * len(bounds)
    for _ in times:
        counts = [0 if rows and len(rows) % 900 == 0 else count + rng.randrange(1, 6) for count in counts]
        rows.append([sum(counts[: i + 1]) for i in range(len(bounds))])
        if target["instance"] == "b" and rng.random() < 0.01:
            rows[-1][2] = rows[-1][1] // 2
    for i, bound in enumerate(bounds):
        samples = [(time, row[i]) for time, row in zip(times, rows, strict=True)]
        if (target["instance"], bound) == ("c", "+Inf"):
            del samples[500:600]
        yield Series({"__name__": "wait_bucket", "le": bound, **target}, samples)


def pods(rng: Random, target: dict[str, str], times: list[int]) -> Iterator[Series]:
    """Each follows the last. Most end with a stale marker; the others linger beside their successor."""
    first = 0
    while first < len(times):
        life = times[first : first + rng.choice([1, 8, 200, 500, 900])]
        first += len(life)
        end: list[Sample] = [(times[first], None)] if first < len(times) and rng.random() < 0.8 else []
        labels = {"pod": f"{target['instance']}-{first}", "team": rng.choice(["red", "blue", ""]), **target}
        labels = {name: value for name, value in labels.items() if value}
        yield Series({"__name__": "pod_info", **labels}, [(time, 1) for time in life] + end)
        yield Series({"__name__": "pod_steps_total", **labels}, scraped(rng, life, counter(rng)) + end)


def make(rng: Random) -> list[Series]:
    per_gpu: dict[str, Callable[[], Values]] = {
        "util": lambda: integers(rng),
        "power": lambda: decimals(rng),
        "work_total": lambda: counter(rng),
        "energy_total": lambda: counter(rng, 2),
        "odd": lambda: oddities(rng),
    }
    series = []
    for number, target in enumerate(TARGETS):
        shared, slow = clock(rng, 30 * SECOND, jitter=number > 0), clock(rng, MINUTE, jitter=number > 0)
        for (name, values), gpu in product(per_gpu.items(), "01"):
            series.append(Series({"__name__": name, "gpu": gpu, **target}, scraped(rng, shared, values())))
        for gpu in "01":
            own = clock(rng, rng.choice([17, 45]) * SECOND, jitter=True)
            series.append(
                Series({"__name__": "noise", "gpu": gpu, **target}, scraped(rng, own, doubles(rng)))
            )
        bounds = (0.5, 1, 4 + number * versions.allows("custom-bounds"))
        per_target = {
            "sparse": (clock(rng, (4 + number) * MINUTE, jitter=False), decimals(rng)),
            "dense.bytes": (clock(rng, 10 * SECOND, jitter=False), counter(rng, 0, 3e9)),
            "latency": (slow, native_counter(rng)),
            "sizes": (slow, native_counter(rng, bounds)),
            "queue": (slow, native_gauge(rng)),
            "mixed": (slow, changing_type(rng)),
        }
        series += [
            Series({"__name__": name, **target}, scraped(rng, *how)) for name, how in per_target.items()
        ]
        series += [*classic_histogram(rng, target, slow), *pods(rng, target, shared)]
    return series


def load_in_layers(rng: Random, luciola: Server, all_series: list[Series]) -> None:
    """Leaves the samples compacted, flushed and in the head, with late and repeated ones in each layer."""
    layers: list[list[Series]] = [[], [], []]
    for series in all_series:
        parts: list[list[Sample]] = [[], [], []]
        # Some series stay clear of overlaps, as the quickest paths need.
        disorder = rng.choice([0, 0, 0.001, 0.05])
        for sample in series.samples:
            due = (sample[0] > COMPACTED_UNTIL) + (sample[0] > FLUSHED_UNTIL)
            parts[rng.randint(due, 2) if rng.random() < disorder else due].append(sample)
            if rng.random() < disorder:
                parts[rng.randint(due, 2)].append(sample)
        for layer, part in zip(layers, parts, strict=True):
            cut = rng.randint(0, len(part)) if disorder else 0
            layer.append(Series(series.labels, part[cut:] + part[:cut]))
    write(luciola, layers[0])
    assert luciola.post("/api/v1/admin/compact").ok
    write(luciola, layers[1])
    luciola.restart()
    write(luciola, layers[2])
