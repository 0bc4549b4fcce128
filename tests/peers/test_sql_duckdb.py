"""Generated filters and aggregates give what DuckDB gives on the same files."""

import math
from pathlib import Path
from random import Random

import duckdb
import pytest
import wire
from analyst import arrow
from wire import Series

VIEWS = (Path(__file__).parents[2] / "sql/duckdb.sql").read_text()
START = 1_704_063_600_000  # An hour before 2024.
TEAMS = ["video", "Audio", "a.b|c", "it's", None]


@pytest.fixture(scope="module")
def engines(launch):
    server, rng, all_series = launch.luciola(), Random(3), []
    for number in range(24):
        labels = {"__name__": "m", "job": "ab"[number % 2], "gpu": str(number % 8), "n": str(number)}
        labels |= {"team": team} if (team := rng.choice(TEAMS)) else {}
        draw = [
            lambda: rng.randrange(101),
            lambda: rng.randrange(-9000, 99000) / 1000,
            rng.random,
            lambda: 50,
        ]
        times = [START + i * 30_000 + rng.randrange(50) * (number % 3) for i in range(rng.randrange(90), 240)]
        all_series.append(
            Series(labels, [(t, draw[number % 4]() if rng.random() > 0.02 else None) for t in times])
        )
    wire.write(server, all_series)
    assert server.post("/api/v1/admin/compact").ok
    duck = duckdb.connect(config={"autoinstall_known_extensions": False})
    duck.execute("SET VARIABLE luciola_workspace = ?", [str(server.folder / "data/workspaces/default")])
    duck.execute(VIEWS)
    duck.execute("SET TimeZone = 'UTC'")
    labels = ", ".join(f"labels['{name}'] AS {name}" for name in ("job", "gpu", "n", "team"))
    duck.execute(f"CREATE TABLE m AS SELECT time::TIMESTAMP AS time, value, {labels} FROM samples")
    return server, duck


def condition(rng: Random, depth: int = 0) -> str:
    if depth < 2 and rng.random() < 0.45:
        left, right = condition(rng, depth + 1), condition(rng, depth + 1)
        return rng.choice(
            [f"({left} AND {right})", f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"]
        )
    team = "'" + (rng.choice(TEAMS) or "").replace("'", "''") + "'"
    op = rng.choice(["=", "<>", "<", "<=", ">", ">="])
    time = f"TIMESTAMP '2023-12-31 23:{rng.randrange(60):02}:30{rng.choice(['', '.0004', '.02'])}'"
    return rng.choice(
        [
            f"team {op} {team}",
            f"team {rng.choice(['IN', 'NOT IN'])} ({team}, 'video', 'x',{rng.choice(['job', 'NULL', team])})",
            f"team IS {rng.choice(['', 'NOT '])}NULL",
            f"team IS DISTINCT FROM {team}",
            f"team {rng.choice(['LIKE', 'ILIKE', 'NOT LIKE'])} 'a%'",
            f"CAST(gpu AS INT) {op} {rng.randrange(8)}",
            "gpu = n",
            f"value {op} {rng.choice([0, 0.5, 50, 99.5, -3])}",
            f"{rng.randrange(100)} {op} value",
            f"value BETWEEN 0.25 AND {rng.randrange(100)}",
            f"time {op} {time}",
            f"time BETWEEN {time} AND TIMESTAMP '2024-01-01 00:20:00'",
        ]
    )


def query(rng: Random) -> str:
    where = f" WHERE {condition(rng)}" if rng.random() < 0.85 else ""
    if rng.random() < 0.15:
        return f"SELECT n, team, time, value FROM m{where} ORDER BY n, time LIMIT {rng.choice([5, 10_000])}"
    keys = [
        "team",
        "job",
        "gpu",
        "coalesce(team, job)",
        "date_trunc('hour', time)",
        "date_part('minute', time)",
    ]
    keys = rng.sample([*keys, "date_bin(INTERVAL '10 minutes', time)", "value > 50"], rng.randrange(3))
    results = [f"{name}(value)" for name in ("count", "sum", "avg", "min", "max", "stddev", "median")]
    results = rng.sample(
        [*results, "count(*)", "count(team)", "count(DISTINCT gpu)", "min(time)", "max(time)"], 3
    )
    results[0] += f" FILTER (WHERE {condition(rng, 1)})" if rng.random() < 0.4 else ""
    groups = f" GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}" if keys else ""
    return f"SELECT {', '.join(keys + results)} FROM m{where}{groups}"


def is_same(ours, theirs) -> bool:
    if isinstance(ours, float) and theirs is not None:
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)
    return (ours.replace(tzinfo=None) if hasattr(ours, "tzinfo") else ours) == theirs


def test_generated_queries_agree(engines):
    (server, duck), rng, answered = engines, Random(1), 0
    for _ in range(300):
        text = query(rng)
        ours = list(zip(*(column.to_pylist() for column in arrow(server, text).columns), strict=True))
        theirs = duck.execute(text.replace("date_bin", "time_bucket")).fetchall()
        assert len(ours) == len(theirs), text
        for our_row, their_row in zip(ours, theirs, strict=True):
            assert all(map(is_same, our_row, their_row)), (text, our_row, their_row)
        answered += bool(ours)
    assert answered > 225
