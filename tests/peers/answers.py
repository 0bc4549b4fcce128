"""Asks two servers the same question, and says how their answers differ."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import versions
from servers import Server

TOLERANCE = 1e-9


@dataclass(frozen=True)
class Question:
    """Times are in milliseconds. Without a step it is an instant query at `end`."""

    query: str
    end: int
    start: int = 0
    step: int = 0
    # Whether the language defines the order of an instant vector's values.
    ordered: bool = False
    # Whether values pass through sums whose order is free. What cancels there leaves noise about zero.
    rounded: bool = False

    def parameters(self) -> dict[str, Any]:
        times = {"start": self.start, "end": self.end, "step": self.step} if self.step else {"time": self.end}
        return {"query": self.query} | {name: f"{time / 1000:.3f}" for name, time in times.items()}

    def ask(self, server: Server) -> dict:
        reply = server.post("/api/v1/query_range" if self.step else "/api/v1/query", self.parameters())
        return reply.json() | {"code": reply.status_code}


def is_empty(answer: dict) -> bool:
    return not answer.get("data", {}).get("result")


def difference(question: Question, expected: dict, actual: dict) -> str | None:
    """The first difference, if there is one. Error texts name series in no set order, and are left out."""
    outcomes = [(answer["code"], answer.get("errorType")) for answer in (expected, actual)]
    if outcomes[0] != outcomes[1]:
        return f"outcome {outcomes[0]} {expected.get('error')} != {outcomes[1]} {actual.get('error')}"
    if expected["code"] != 200:
        return None
    return data_difference(question, expected["data"], actual["data"]) or note_difference(
        question, expected, actual
    )


def note_difference(question: Question, expected: dict, actual: dict) -> str | None:
    """Of an operator's notes at one step Prometheus keeps only the last, and Luciola all."""

    def notes(answer: dict) -> set[str]:
        found = [f"{level}: {note}" for level in ("warnings", "infos") for note in answer.get(level, [])]
        return versions.comparable_notes(question.query, found)

    want, got = notes(expected), notes(actual)
    noted = set(map(operator_of, want)) - {None}
    if want - got or any(operator_of(note) not in noted for note in got - want):
        return f"{sorted(want)} != {sorted(got)}"
    return None


def operator_of(note: str) -> tuple[str, ...] | None:
    """The binary operator that a note is about, and its position."""
    found = re.search(r'for binary operator "?([^" ]+).*\((\d+:\d+)\)$', note)
    return found and found.groups()


def data_difference(question: Question, expected: dict, actual: dict) -> str | None:
    kind = expected["resultType"]
    if kind != actual["resultType"]:
        return f"type {kind} != {actual['resultType']}"
    if kind in ("scalar", "string"):
        return points_difference(question, [expected["result"]], [actual["result"]])
    want, got = (
        [(str(sorted(s["metric"].items())), s) for s in data["result"]] for data in (expected, actual)
    )
    if sorted(key for key, _ in want) != sorted(key for key, _ in got):
        missing, extra = dict(want).keys() - dict(got).keys(), dict(got).keys() - dict(want).keys()
        return f"{len(want)} series != {len(got)}: missing {sorted(missing)[:2]}, extra {sorted(extra)[:2]}"
    if kind == "matrix" and [key for key, _ in want] != [key for key, _ in got]:
        return "the series are in another order"
    by_labels = dict(got)
    for key, series in want:
        if found := points_difference(question, points(series), points(by_labels[key])):
            return f"{key}: {found}"
    if question.ordered:
        in_order = ([point for _, series in answer for point in points(series)] for answer in (want, got))
        if found := points_difference(question, *in_order):
            return f"order: {found}"
    return None


def points(series: dict) -> list:
    single = [series[key] for key in ("value", "histogram") if key in series]
    return sorted(
        single + series.get("values", []) + series.get("histograms", []), key=lambda point: point[0]
    )


def points_difference(question: Question, expected: list, actual: list) -> str | None:
    for want, got in zip(expected, actual, strict=False):
        if want != got and (want[0] != got[0] or not same(want[1], got[1], TOLERANCE * question.rounded)):
            return f"{want} != {got}"
    return f"{len(expected)} points != {len(actual)}" if len(expected) != len(actual) else None


def same(expected: Any, actual: Any, noise: float) -> bool:
    if expected == actual:
        return True
    if isinstance(expected, dict) and isinstance(actual, dict):
        return same_histogram(expected, actual, noise)
    try:
        return math.isclose(float(expected), float(actual), rel_tol=TOLERANCE, abs_tol=noise)
    except (TypeError, ValueError):
        return False


def same_histogram(expected: dict, actual: dict, noise: float) -> bool:
    def numbers(histogram: dict) -> list:
        # Empty buckets are not printed, so one that holds only noise may be there or not.
        buckets = [b for b in histogram.get("buckets", []) if not abs(float(b[3])) < noise]
        return [histogram["count"], histogram["sum"], *(number for bucket in buckets for number in bucket)]

    want, got = numbers(expected), numbers(actual)
    return len(want) == len(got) and all(same(a, b, noise) for a, b in zip(want, got, strict=True))


@dataclass
class Tally:
    asked: int = 0
    non_empty: int = 0
    errors: int = 0


def assert_same_answers(questions: Iterable[Question], reference: Server, subject: Server) -> Tally:
    tally, differences = Tally(), []
    for question in questions:
        expected = question.ask(reference)
        tally.asked += 1
        tally.non_empty += not is_empty(expected)
        tally.errors += expected["code"] != 200
        if found := difference(question, expected, question.ask(subject)):
            differences.append(f"{question.parameters()}\n    {found[:700]}")
    shortest = "\n".join(sorted(differences, key=lambda text: text.index("\n"))[:40])
    assert not differences, (
        f"{len(differences)} of {tally.asked} answers differ (expected != actual):\n{shortest}"
    )
    return tally
