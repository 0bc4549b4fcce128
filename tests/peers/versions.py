"""Where Luciola, which follows Prometheus 3.14, knowingly differs from the installed Prometheus 3.5.

docs/compatibility.md explains each entry. The query generator leaves these constructs out, unless
DIFFERENTIAL_ALLOW names them, which shows the difference.
"""

import os
import re

CHANGED = {
    "filter-duplicates": "a comparison fails on many-to-one matches even where it drops the samples",
    "disjoint-collisions": "series that come to share labels are merged if they never share a step",
    "sort-in-range": "sort in a range query warns that it has no effect",
    "histogram-extrapolation": "the rate of a native histogram is not extrapolated below a count of zero",
    "first-bucket-fraction": "histogram_fraction interpolates in the first classic or custom bucket",
    "custom-bounds": "custom buckets with different bounds are reconciled",
    "reset-hint-warning": "combining histograms with conflicting reset hints warns",
    "monotonicity-details": "the note on a repaired classic histogram gives buckets and times",
    "name-in-notes": "the notes of histogram_quantile and histogram_fraction name no metric",
    "gauge-statistics": "histogram_count and its kin read no buckets, and so find other resets in a gauge",
    "subquery-end": "a subquery ends with the last step of a range query, not with its end",
    "position-in-parentheses": "a note on an aggregation's argument points inside its parentheses",
    "aggregation-position": "a note that nested aggregations share points at the innermost",
    "timestamp-offset": "timestamp of a selector with @ honours its offset",
}
NAMED_IN_NOTE = r'(malformed value of "[^"]*"|#histogram_quantile\)) for metric name "[^"]*"'


def allows(change: str) -> bool:
    if change not in CHANGED:
        raise KeyError(change)
    return change in os.environ.get("DIFFERENTIAL_ALLOW", "").split(",")


def comparable_notes(query: str, notes: list[str]) -> set[str]:
    """Warnings or infos, without the parts that only one of the two versions gives."""

    def past_parentheses(column: re.Match) -> str:
        text = query.encode()
        return str(len(text) - len(text[int(column[0]) - 1 :].lstrip(b"(")) + 1)

    if not allows("reset-hint-warning"):
        notes = [note for note in notes if "conflicting counter resets" not in note]
    if not allows("monotonicity-details"):
        notes = [re.sub(r", from buckets .* to \S+Z", "", note) for note in notes]
    if not allows("name-in-notes"):
        notes = [re.sub(NAMED_IN_NOTE, r"\1", note) for note in notes]
    if not allows("position-in-parentheses"):
        notes = [re.sub(r"\d+(?=\)$)", past_parentheses, note) for note in notes]
    if not allows("aggregation-position"):
        notes = [re.sub(r"(?<=aggregation) \(\d+:\d+\)$", "", note) for note in notes]
    return set(notes)
