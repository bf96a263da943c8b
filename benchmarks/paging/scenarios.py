"""The simulated models and traffic, and the range accepted for each figure."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from benchmarks.paging.pagers import PAGERS, Page, pages
from benchmarks.paging.traffic import DAY, HOUR, YEAR, Traffic, counts_over_time
from monitor.config.model import Model

SIX = {"race": (0.51, 0.34, 0.09, 0.05, 0.005, 0.005)}
THREE = {**SIX, "sex": (0.5, 0.5), "age": (0.15, 0.4, 0.3, 0.15)}
LARGE, SMALL = 1, 3
"""The groups with 34% and 5% of the traffic."""
FAULT_LASTS = 2 * DAY
Runs = list[list[Page]]


@dataclass(frozen=True)
class Figure:
    name: str
    of: Callable[[Runs, int], float]
    """From each run's pages, and the minutes that a run lasts."""
    least: float = 0
    most: float = math.inf


@dataclass(frozen=True)
class Scenario:
    name: str
    model: Model
    traffic: Traffic
    figures: tuple[Figure, ...]
    length: int
    runs: int = 1
    until_first: bool = False


def lender(shares, *, reference="best", predictions=None, outcomes=False, **settings) -> Model:
    decision = {"field": "approved", "favourable": True}
    return Model.model_validate(
        {
            "predictions": {"decision": decision, **(predictions or {})},
            "outcomes": {"result": {"field": "repaid", "favourable": True}} if outcomes else None,
            "attributes": {name: {"field": name, "reference": reference} for name in shares},
            **settings,
        }
    )


def steady(*rates):
    return lambda _: np.array(rates)


def fault(group, ratio, during=lambda minute: minute >= 0):
    """Half of everyone is approved, but `ratio` times that of one group `during` the fault."""
    return lambda minute: np.where(during(minute) & (np.arange(6) == group), 0.5 * ratio, 0.5)


def pages_a_year(least=0.0, most=math.inf):
    return (
        Figure("pages a year", lambda runs, span: len(runs[0]) * YEAR / span, least, most),
        # An alarm that never stops counts as a single page.
        Figure("% of the time open", share_open),
    )


def share_open(runs, span):
    is_open = np.zeros(span, dtype=bool)
    for page in runs[0]:
        is_open[page.opened : int(min(page.resolved, span))] = True
    return 100 * is_open.mean()


def pages_a_run(most):
    return Figure("pages", lambda runs, _: fmean(map(len, runs)), 1, most)


def delay(unit, least, most):
    def first_page(runs, _):
        return median(run[0].opened if run else math.inf for run in runs) / unit

    return (Figure(f"{'hours' if unit == HOUR else 'minutes'} to page", first_page, least, most),)


def hours_to_resolve(runs, _):
    return median(run[-1].resolved - FAULT_LASTS if run else math.inf for run in runs) / HOUR


def scenarios(*, short: bool) -> Iterator[Scenario]:
    yield from _one_check(short=short)
    yield from _beyond_one_check(30 * DAY if short else 2 * YEAR)


def _one_check(*, short: bool) -> Iterator[Scenario]:
    model, two = lender(SIX, min_group_size=1), {"race": (0.66, 0.34)}
    yield Scenario(
        "Fair, 5% approved, 50,000 a day",
        model,
        Traffic(50_000, SIX, steady(0.05)),
        pages_a_year(most=0.2),
        30 * DAY if short else YEAR,
    )
    yield Scenario(
        "Two groups at exactly 0.8, 5,000,000 a day",
        model,
        Traffic(5e6, two, steady(0.5, 0.4)),
        # Three months can only show that pages are rare, not how rare.
        pages_a_year(0, 6) if short else pages_a_year(0, 1),
        YEAR // 4 if short else 4 * YEAR,
    )
    # At most a fifth later than with `disparate_impact` alone and no estimate of repeats.
    for group, ratio, per_day, figures in (
        (SMALL, 0.6, 50_000, delay(HOUR, 5, 8.5 if short else 8.1)),
        (SMALL, 0.7, 5_000_000, delay(1, 14, 28 if short else 22.8)),
        (LARGE, 0.4, 1_000, delay(HOUR, 13, 24 if short else 20.4)),
    ):
        name = f"{SIX['race'][group]:.0%} group drops to {ratio}, {per_day:,} a day"
        traffic = Traffic(per_day, SIX, fault(group, ratio))
        yield Scenario(name, model, traffic, figures, 7 * DAY, 30 if short else 150, True)
    yield Scenario(
        "34% group at 0.6 for two days, then fixed, 50,000 a day",
        model,
        Traffic(50_000, SIX, fault(LARGE, 0.6, lambda m: (m >= 0) & (m < FAULT_LASTS))),
        (Figure("hours to resolve", hours_to_resolve, 0, 5), pages_a_run(1.3)),
        10 * DAY,
        6 if short else 20,
    )
    yield Scenario(
        "34% group at 0.4 by day and 1.0 by night for 30 days, 50,000 a day",
        model,
        Traffic(50_000, SIX, fault(LARGE, 0.4, lambda m: (m >= 0) & (m % DAY < DAY / 2))),
        (pages_a_run(3),),
        30 * DAY,
        1 if short else 4,
    )


def _beyond_one_check(span: int) -> Iterator[Scenario]:
    def scenario(name, model, traffic, figures=None, length=span):
        return Scenario(name, model, traffic, figures or pages_a_year(most=1), length)

    fair = Traffic(50_000, SIX, steady(0.5), step=5)
    yield scenario(
        "Fair, default checks on three attributes and an intersection",
        lender(THREE, outcomes=True, intersections=[["race", "sex"]]),
        replace(fair, shares=THREE, merit=0.3),
        length=span // 2,
    )
    both_sides = {"metric": "disparate_impact", "min": 0.8, "max": 1.25}
    for reference, title in (("0", "a named group"), ("rest", "the rest")):
        model = lender(SIX, reference=reference, checks=[both_sides])
        yield scenario(f"Fair, 0.8 to 1.25 against {title}", model, fair)
    yield scenario(
        "Five groups at exactly 0.8 or 1.25 of a named one",
        lender(SIX, reference="0", checks=[both_sides]),
        replace(fair, approval=steady(0.5, 0.4, 0.625, 0.4, 0.625, 0.4)),
    )
    yield scenario(
        "Fair, three versions with 60, 30 and 10%",
        lender(SIX, predictions={"version": "version"}),
        replace(fair, versions=(0.6, 0.3, 0.1)),
    )
    forty = {"race": tuple(1 / np.arange(1, 41) / (1 / np.arange(1, 41)).sum())}
    yield scenario("Fair, 40 groups", lender(forty), replace(fair, shares=forty), length=span // 2)
    yield scenario(
        "Fair, scored in one batch a day",
        lender(SIX, predictions={"cadence": "1d"}),
        replace(fair, busy=30),
    )
    at_once = replace(fair, per_day=10_000, retries=(0,) * 5)
    spread = replace(at_once, retries=(0, 12, 25, 37, 50))
    yield scenario("Fair, each decision five times at once", lender(SIX), at_once)
    yield scenario("Fair, five times over 50 minutes", lender(SIX), spread)
    with_subject = lender(SIX, predictions={"subject": "customer"})
    yield scenario("Fair, five times over 50 minutes, with `subject`", with_subject, spread)
    # The control: if this did not page, the rows above would show nothing.
    name, figures = "Fair, five times at once, with `repeats: 1`", pages_a_year(least=10)
    yield scenario(name, lender(SIX, repeats=1), at_once, figures, min(span, YEAR // 4))


def run(scenario: Scenario) -> Iterator[tuple[Figure, dict[str, float]]]:
    """Each figure of the scenario, by pager."""
    model, traffic = scenario.model, scenario.traffic
    chunk = DAY // 2 if scenario.until_first else 5 * DAY * traffic.step
    runs = [
        pages(
            model,
            counts_over_time(model, traffic, seed, scenario.length, chunk),
            traffic.step,
            until_first=scenario.until_first,
        )
        for seed in range(scenario.runs)
    ]
    for figure in scenario.figures:
        yield figure, {p: figure.of([each[p] for each in runs], scenario.length) for p in PAGERS}
