"""A seeded generator of PromQL over the series of `awkward`.

Sums, means and transcendental functions may differ in their last bits. Such a value is `rounded`, and
never goes into an operation that would turn its last bits into another answer, such as `floor` or `==`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import versions
from answers import Question
from awkward import COMPACTED_UNTIL, DAY, END, FLUSHED_UNTIL, HOUR, MIDNIGHT, MINUTE, SECOND, START

FLOATS = "util util power power noise work_total energy_total odd sparse dense.bytes pod_steps_total pod_info"
COUNTERS = "work_total work_total energy_total pod_steps_total dense.bytes"
HISTOGRAMS = "latency latency sizes queue mixed"
MATCHERS = [
    *('job="train"', 'job!="train"', 'job=~"inf.*é"', 'instance="a"', 'instance=~"a|c"', 'instance!~"[b-z]"'),
    *('gpu!="1"', 'gpu=~"0|"', 'team=""', 'team!="red"', 'instance=~"(?i)B"', 'pod!~"a-.+"', 'job=~".+"'),
]
LABELS = ["job", "job", "instance", "instance", "gpu", "team", "missing"]
WINDOWS = "20s 30s 1m 90s 2m 5m 5m 10m 17m3s 1h 1h 3h 7h30m 1d 2d"
STEPS = [15 * SECOND, 30 * SECOND, MINUTE, 77_700, 5 * MINUTE, 13 * MINUTE, HOUR, 3 * HOUR]
COMPARISONS = "== != < <= > >="
CALENDAR = "minute hour day_of_week day_of_month day_of_year days_in_month month year"
TRANSCENDENTAL = "ln log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp"
PICKING_WINDOWS = "min_over_time max_over_time last_over_time count_over_time present_over_time"
SUMMING_WINDOWS = "sum_over_time avg_over_time"
# These subtract samples from one another, or compare them.
EXACT_WINDOWS = "changes resets idelta irate"
SPREAD_WINDOWS = "rate increase delta deriv stddev_over_time stdvar_over_time"


@dataclass(frozen=True)
class Expr:
    text: str
    rounded: bool = False
    ordered: bool = False


def compose(template: str, *parts: Expr, rounded: bool = False) -> Expr:
    """Fills the `$` marks of `template` in turn."""
    pieces = template.split("$")
    text = pieces[0] + "".join(part.text + piece for part, piece in zip(parts, pieces[1:], strict=True))
    return Expr(text, rounded or any(part.rounded for part in parts))


def timestamp(of: Expr) -> Expr:
    if not versions.allows("timestamp-offset"):
        of = replace(of, text=re.sub(r"( @ \S+) offset -?\w+$", r"\1", of.text))
    return compose("timestamp($)", of)


class Generator:
    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.many_steps = False
        self.in_statistic = False

    def question(self) -> Question:
        self.many_steps = self.chance(0.55)
        end, step = self.time(), self.rng.choice(STEPS) * self.many_steps
        start = end - step * self.rng.choice([0, 3, 20, 60, 150]) - self.rng.choice([0, step // 3])
        expr = self.top(self.rng.choice([1, 1, 2, 2, 3, 4]))
        if step and re.search(r":\w*]", expr.text) and not versions.allows("subquery-end"):
            end -= (end - start) % step
        return Question(expr.text, end, start, step, expr.ordered and not step, expr.rounded)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def word(self, words: str) -> str:
        return self.rng.choice(words.split())

    def pick(self, *choices: tuple[float, Callable[[], Expr]]) -> Expr:
        return self.rng.choices([make for _, make in choices], [weight for weight, _ in choices])[0]()

    def time(self) -> int:
        border = self.rng.choice([START, MIDNIGHT, MIDNIGHT + DAY, COMPACTED_UNTIL, FLUSHED_UNTIL, END])
        near = border + self.rng.choice([0, 1, self.rng.randrange(HOUR)])
        time = near if self.chance(0.35) else self.rng.randrange(START, END)
        return time - time % self.rng.choice([1, SECOND, 30 * SECOND, MINUTE, HOUR])

    def top(self, depth: int) -> Expr:
        may_sort = not self.many_steps or versions.allows("sort-in-range")
        return self.pick(
            (70, lambda: self.vector(depth)),
            (9, lambda: self.histogram(depth - 1)),
            (7, lambda: self.histogram_reading(depth)),
            (3, lambda: self.scalar(depth)),
            (3 * (not self.many_steps), lambda: self.matrix(depth, exact=False)),
            (
                5 * may_sort,
                lambda: replace(
                    compose(f"{self.word('sort sort_desc')}($)", self.vector(depth)), ordered=True
                ),
            ),
            (2, lambda: replace(self.ranking(""), ordered=True)),
        )

    def modifiers(self) -> str:
        at = self.rng.choice(["start()", "end()", f"{self.time() / 1000:.3f}"])
        offset = self.word("30s 1m 5m 61m 1d -2m -1h 1ms")
        return f" @ {at}" * self.chance(0.06) + f" offset {offset}" * self.chance(0.14)

    def series(self, metrics: str) -> str:
        name, matchers = self.word(metrics), self.rng.sample(MATCHERS, self.rng.choice([0, 0, 0, 1, 1, 2]))
        if "." in name or self.chance(0.05):
            return "{" + ", ".join([f'"{name}"', *matchers]) + "}"
        return name + ("{" + ", ".join(matchers) + "}") * bool(matchers)

    def selector(self, metrics: str = FLOATS) -> Expr:
        return Expr(self.series(metrics) + self.modifiers())

    def window(self, metrics: str = FLOATS) -> Expr:
        return Expr(f"{self.series(metrics)}[{self.word(WINDOWS)}]{self.modifiers()}")

    def subquery(self, inner: Callable[[], Expr]) -> Expr:
        outer, self.many_steps = self.many_steps, True
        expr = inner()
        self.many_steps = outer
        span = self.word("2m:15s 5m: 10m:1m 30m:77s 1h:5m 1m:5m 6h:30m 1d:1h")
        return compose(f"($)[{span}]{self.modifiers()}", expr)

    def matrix(self, depth: int, exact: bool) -> Expr:
        if depth > 1 and self.chance(0.4):
            return self.subquery(lambda: self.vector(depth - 1, exact))
        return self.window()

    def grouping(self) -> str:
        labels = ", ".join(self.rng.sample(LABELS, self.rng.choice([0, 1, 1, 2])))
        return self.rng.choice(["", f" by ({labels}) ", f" by ({labels}) ", f" without ({labels}) "])

    def scalar(self, depth: int, exact: bool = False) -> Expr:
        deeper = depth > 0
        return self.pick(
            (12, lambda: Expr(self.word("0 1 2 3 (-1) 0.5 100 1e3 7.25 0x10 1m"))),
            (0.5, lambda: Expr(self.word("NaN Inf (-Inf) pi()"))),
            (1, lambda: Expr(self.rng.choice(["time()", "(time() % 97)"]))),
            (
                2 * deeper,
                lambda: compose(f"scalar({self.word('max min count')}($))", self.vector(depth - 1, exact)),
            ),
            (0.5 * deeper, lambda: compose("scalar($)", self.vector(depth - 1, exact))),
            (
                deeper,
                lambda: compose(
                    f"($ {self.word('+ - * / %')} $)", self.scalar(depth - 1, True), self.scalar(0)
                ),
            ),
            (0.5, lambda: compose(f"($ {self.word(COMPARISONS)} bool $)", self.scalar(0), self.scalar(0))),
        )

    def fraction(self) -> Expr:
        usual = self.word("0 0.1 0.5 0.5 0.9 0.99 1")
        return Expr(self.rng.choice(["-1", "2", "NaN", "(time() % 11 / 10)"]) if self.chance(0.15) else usual)

    def vector(self, depth: int, exact: bool = False) -> Expr:
        """Floats only. `exact` rules out rounded values."""
        if depth <= 0:
            return self.selector()
        return self.pick(
            (5, self.selector),
            (28, lambda: self.over_time(depth, exact)),
            (24, lambda: self.aggregate(depth, exact)),
            (10, lambda: self.with_scalar(depth, exact)),
            (12, lambda: self.with_vector(depth, exact)),
            (6, lambda: self.set_operation(lambda: self.vector(depth - 1, exact))),
            (12, lambda: self.function(depth, exact)),
            (4, lambda: self.relabelled(depth, exact)),
            (3 * (not exact), lambda: self.classic_reading()),
            (1, lambda: self.several_names()),
        )

    def over_time(self, depth: int, exact: bool) -> Expr:
        def call(names: str, exact_input: bool, rounded: bool = False) -> Expr:
            return compose(f"{self.word(names)}($)", self.matrix(depth, exact_input), rounded=rounded)

        free = not exact
        return self.pick(
            (5, lambda: call(PICKING_WINDOWS, exact)),
            (3, lambda: call(EXACT_WINDOWS, True)),
            (0.4, lambda: call("absent_over_time", False)),
            (0.6, lambda: call("ts_of_min_over_time ts_of_max_over_time ts_of_last_over_time", True)),
            (0.4 * free, lambda: compose("mad_over_time($)", self.window("util power noise"), rounded=True)),
            (
                0.4 * free,
                lambda: compose(
                    "double_exponential_smoothing($, 0.3, 0.6)", self.matrix(depth, True), rounded=True
                ),
            ),
            (4 * free, lambda: call(SUMMING_WINDOWS, False, rounded=True)),
            (4 * free, lambda: call(SPREAD_WINDOWS, True, rounded=True)),
            (
                4 * free,
                lambda: compose(f"{self.word('rate increase')}($)", self.window(COUNTERS), rounded=True),
            ),
            (
                free,
                lambda: compose(
                    "quantile_over_time($, $)", self.fraction(), self.matrix(depth, False), rounded=True
                ),
            ),
            (
                free,
                lambda: compose(
                    "predict_linear($, $)", self.matrix(depth, True), self.scalar(0), rounded=True
                ),
            ),
        )

    def aggregate(self, depth: int, exact: bool) -> Expr:
        def call(names: str, exact_input: bool, rounded: bool = False) -> Expr:
            template = self.rng.choice(
                [f"{self.word(names)}{grouping}($)", f"{self.word(names)}($){grouping}"]
            )
            return compose(template.rstrip(), self.vector(depth - 1, exact_input), rounded=rounded)

        def among_ties() -> Expr:
            best = f"{self.word('topk bottomk')}{grouping}({self.word('1 2 3')}, $)"
            return compose(f"{self.word('min max count')}{grouping}({best})", self.vector(depth - 1, exact))

        grouping, free = self.grouping(), not exact
        return self.pick(
            (6, lambda: call("min max count group", exact)),
            (8 * free, lambda: call("sum sum avg", False, rounded=True)),
            (2 * free, lambda: call("stddev stdvar", True, rounded=True)),
            (
                1.5 * free,
                lambda: compose(
                    f"quantile{grouping}($, $)", self.fraction(), self.vector(depth - 1), rounded=True
                ),
            ),
            (
                1,
                lambda: compose(
                    f'count_values{grouping}("{self.word("v gpu")}", $)', self.selector("util odd pod_info")
                ),
            ),
            (1.5, lambda: self.ranking(grouping)),
            (1.5, among_ties),
        )

    def ranking(self, grouping: str) -> Expr:
        """Over values that never tie."""
        function = self.word("min_over_time max_over_time last_over_time")
        values = (
            self.selector("noise") if self.chance(0.5) else compose(f"{function}($)", self.window("noise"))
        )
        k = self.rng.choice(["0", "1", "2", "2.9", "3", "100", "-1", "(time() % 3 + 1)"])
        return compose(f"{self.word('topk bottomk')}{grouping}({k}, $)", values)

    def with_scalar(self, depth: int, exact: bool) -> Expr:
        def either_way(operator: str, vector: Expr, scalar: Expr, rounded: bool = False) -> Expr:
            sides = (vector, scalar) if self.chance(0.75) else (scalar, vector)
            return compose(f"($ {operator} $)", *sides, rounded=rounded)

        comparison, inner = self.word(COMPARISONS) + " bool" * self.chance(0.3), depth - 1
        return self.pick(
            (4, lambda: either_way(self.word("+ - *"), self.vector(inner, exact), self.scalar(inner, exact))),
            (2, lambda: compose("($ / $)", self.vector(inner, exact), self.scalar(inner, True))),
            (2, lambda: either_way(self.word("/ %"), self.vector(inner, True), self.scalar(inner, True))),
            (3, lambda: either_way(comparison, self.vector(inner, True), self.scalar(inner, True))),
            # No rounded value comes within its last bits of these.
            (
                2,
                lambda: either_way(
                    comparison, self.vector(inner, exact), Expr(self.word("0.3141593 47.123457"))
                ),
            ),
            (
                not exact,
                lambda: either_way(self.word("^ atan2"), self.vector(inner, True), self.scalar(0), True),
            ),
        )

    def matching(self) -> str:
        return self.rng.choice(
            ["", "", " on (instance, gpu)", " ignoring (job)", " on (instance)", " ignoring (gpu)", " on ()"]
        )

    def with_vector(self, depth: int, exact: bool) -> Expr:
        operator = self.word("+ - * /" if self.chance(0.6) else f"{COMPARISONS} %")
        filters = operator in COMPARISONS.split() and self.chance(0.6)
        exact_right = exact or operator not in "+-*"
        left, right = (
            self.vector(depth - 1, exact_right and (exact or operator != "/")),
            self.vector(depth - 1, exact_right),
        )
        operator += " bool" * (operator in COMPARISONS.split() and not filters)
        if self.chance(0.35):
            return self.many_to_one(operator, left, right, filters)
        matching = self.matching()
        if filters and not versions.allows("filter-duplicates"):
            left = compose(
                f"max{(matching or ' ignoring ()').replace('on', 'by').replace('ignoring', 'without')} ($)",
                left,
            )
        return compose(f"($ {operator}{matching} $)", left, right)

    def many_to_one(self, operator: str, many: Expr, other: Expr, filters: bool) -> Expr:
        one, included = self.rng.choice(
            [
                (compose("max by (instance, job) ($)", other), "job"),
                (self.selector("pod_info"), "team"),
                (other, ""),
            ]
        )
        if filters and not versions.allows("filter-duplicates"):
            included = ""
            many = compose("max without () ($)", many)
        if self.chance(0.7):
            return compose(f"($ {operator} on (instance) group_left ({included}) $)", many, one)
        one = self.selector("sparse") if many.rounded or one.rounded else one
        operator = "*" if many.rounded else operator
        return compose(f"($ {operator} on (instance) group_right ({included}) $)", one, many)

    def set_operation(self, side: Callable[[], Expr]) -> Expr:
        return compose(f"($ {self.word('and or unless')}{self.matching()} $)", side(), side())

    def may_collide(self) -> bool:
        return not self.many_steps or versions.allows("disjoint-collisions")

    def function(self, depth: int, exact: bool) -> Expr:
        def call(template: str, exact_input: bool, *more: Expr, rounded: bool = False) -> Expr:
            return compose(template, self.vector(depth - 1, exact_input), *more, rounded=rounded)

        return self.pick(
            (2, lambda: call(f"{self.word('abs deg rad')}($)", exact)),
            (3, lambda: call(f"{self.word('ceil floor round sgn sqrt')}($)", True)),
            (1, lambda: call(f"round($, {self.word('0.1 5 0.25')})", True)),
            (1, lambda: call(f"{self.word('clamp_min clamp_max')}($, $)", exact, self.scalar(0))),
            (1, lambda: call("clamp($, $, $)", exact, self.scalar(0), self.scalar(0))),
            (3 * (not exact), lambda: call(f"{self.word(TRANSCENDENTAL)}($)", True, rounded=True)),
            (2, lambda: timestamp(self.vector(depth - 1, exact))),
            (1, lambda: compose(f"{self.word(CALENDAR)}($)", timestamp(self.vector(depth - 1, exact)))),
            (0.4, lambda: Expr(f"{self.word(CALENDAR)}()")),
            (1, lambda: call("absent($)", exact)),
            (1, lambda: compose("vector($)", self.scalar(depth - 1, exact))),
            (
                1,
                lambda: compose(
                    "(-$)", self.vector(depth - 1, exact) if self.may_collide() else self.selector()
                ),
            ),
        )

    def relabelled(self, depth: int, exact: bool) -> Expr:
        safe = [
            'label_replace($, "host", "node-\\x24{1}", "instance", "(a|b)")',
            'label_replace($, "zone", "\\x24z", "job", "(?P<z>.).*")',
            'label_join($, "place", "/", "job", "gpu", "missing")',
        ]
        colliding = [
            'label_replace($, "gpu", "", "gpu", "1")',
            'label_replace($, "pod", "p", "pod", ".+")',
            'label_join($, "instance", "", "job")',
        ]
        return compose(self.rng.choice(safe + colliding * self.may_collide()), self.vector(depth - 1, exact))

    def several_names(self) -> Expr:
        names = '{__name__=~"util|sparse|pod_.*"' + ', instance="b"' * self.chance(0.5) + "}"
        forms = [names, f"count by (__name__) ({names})", f"last_over_time({names}[10m])", f"abs({names})"]
        return Expr(self.rng.choice(forms))

    def bounds(self) -> str:
        usual = ["-Inf, 1", "0.75, 2", "1, +Inf", "2, 0.6"]
        return self.rng.choice(usual + ["0.05, 1"] * versions.allows("first-bucket-fraction"))

    def classic_reading(self) -> Expr:
        function = self.word("rate increase last_over_time")
        buckets = (
            self.selector("wait_bucket")
            if self.chance(0.3)
            else compose(f"{function}($)", self.window("wait_bucket"))
        )
        if self.chance(0.5):
            buckets = compose(f"sum by (le, {self.word('job instance missing')}) ($)", buckets)
        if self.chance(0.2):
            return compose(f"histogram_fraction({self.bounds()}, $)", buckets, rounded=True)
        return compose("histogram_quantile($, $)", self.fraction(), buckets, rounded=True)

    def histogram(self, depth: int) -> Expr:
        """Native histograms, among which there may be floats."""

        def over_time() -> Expr:
            name = self.word("rate increase delta irate idelta sum_over_time avg_over_time last_over_time")
            # The counters start high enough that no rate reaches back to zero, but the gauge cannot.
            is_changed = name in ("rate", "increase") and not versions.allows("histogram-extrapolation")
            is_changed |= name == "irate" and self.in_statistic and not versions.allows("gauge-statistics")
            metrics = HISTOGRAMS.replace("queue", "") if is_changed else HISTOGRAMS
            return compose(f"{name}($)", self.window(metrics), rounded=True)

        def over_subquery() -> Expr:
            names = "sum_over_time avg_over_time last_over_time"
            return compose(f"{self.word(names)}($)", self.subquery(inner), rounded=True)

        def inner() -> Expr:
            return self.histogram(depth - 1)

        deeper = depth > 0
        return self.pick(
            (3, lambda: self.selector(HISTOGRAMS)),
            (5, over_time),
            (deeper, over_subquery),
            (
                5 * deeper,
                lambda: compose(f"{self.word('sum avg')}{self.grouping()}($)", inner(), rounded=True),
            ),
            (2 * deeper, lambda: compose(f"($ {self.word('* /')} {self.word('2 0.3 7')})", inner())),
            (2 * deeper, lambda: compose("($ + $)", inner(), inner(), rounded=True)),
            (
                1,
                lambda: compose(
                    f"($ {self.word('- == != * >')} $)",
                    self.selector(HISTOGRAMS),
                    self.selector(HISTOGRAMS),
                    rounded=True,
                ),
            ),
            (deeper, lambda: self.set_operation(inner)),
        )

    def histogram_reading(self, depth: int) -> Expr:
        def call(template: str, *before: Expr) -> Expr:
            return compose(template, *before, self.histogram(depth - 1), rounded=True)

        def statistic() -> Expr:
            self.in_statistic = True
            expr = call(f"histogram_{self.word('count sum avg')}($)")
            self.in_statistic = False
            return expr

        return self.pick(
            (2.5, statistic),
            (1.5, lambda: call(f"histogram_{self.word('stddev stdvar')}($)")),
            (
                3,
                lambda: call("histogram_quantile($, $)", Expr(self.word("0 0.123457 0.512345 0.987654 1 2"))),
            ),
            (2, lambda: call(f"histogram_fraction({self.bounds()}, $)")),
            (2, lambda: call(f"{self.word('count group max stddev abs')}($)")),
            (0.4, lambda: timestamp(self.histogram(depth - 1))),
            (
                2,
                lambda: compose(
                    f"{self.word('changes resets deriv ' + PICKING_WINDOWS)}($)",
                    self.window(HISTOGRAMS),
                    rounded=True,
                ),
            ),
        )
