"""The contributions of `explain`, in sentences and in the tables that carry their plots."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from monitor.investigate.contrasts import Measured, Pair
from monitor.investigate.contributions import Contribution, StandInFit
from monitor.investigate.estimates import Estimate
from monitor.investigate.explain import Explanation
from monitor.present.reports.outline import Block, Grid, Line, Section, gap, points
from monitor.wording import quote

MAX_NAMED, MAX_LINES = 3, 8
GapKey = tuple[str, str, Measured]
"""An attribute, a group, and what its gap is in."""


class Units(NamedTuple):
    """Writes a part of a gap: in points of a rate, or in an amount's own units."""

    on: Measured
    precise_to: Estimate
    """Amounts get the decimals that show two digits of this estimate's interval."""

    def number(self, value: float) -> str:
        if self.on == "decisions":
            return points(value)
        width = self.precise_to.upper - self.precise_to.lower or abs(value) or 1
        return f"{value:+z,.{max(0, 1 - math.floor(math.log10(width)))}f}"

    def cell(self, estimate: Estimate) -> str:
        lower, upper = self.number(estimate.lower), self.number(estimate.upper)
        return f"{self.number(estimate.value)} ({lower} to {upper})"

    def text(self, estimate: Estimate) -> str:
        return gap(estimate, " points") if self.on == "decisions" else self.cell(estimate)

    def header(self, name: str) -> str:
        return name + ", in points" * (self.on == "decisions")

    @property
    def factor(self) -> int:
        return 100 if self.on == "decisions" else 1


def key_of(row: Contribution | StandInFit) -> GapKey:
    return row.attribute, row.group, row.on


def reference_of(pair: Pair) -> str:
    return "everyone else" if pair.reference == "rest" else quote(pair.reference)


def versus(pair: Pair) -> str:
    return f"{quote(pair.group)} against {reference_of(pair)}"


def contributions_to(explanation: Explanation, key: GapKey) -> list[Contribution]:
    return [row for row in explanation.contributions or () if key_of(row) == key]


def causes(explanation: Explanation, key: GapKey) -> Iterator[str]:
    """Yield the sentences on what a release changed in a gap, and on what accounts for the gap."""
    fit = next((fit for fit in explanation.stand_ins or () if key_of(fit) == key), None)
    if not fit:
        return
    rows, units = contributions_to(explanation, key), Units(fit.on, fit.gap)
    if fit.gap_against:
        yield _release(explanation, fit, fit.gap_against, rows)
    proven = sorted((row for row in rows if row.finding), key=lambda row: -abs(row.gap.value))
    widening = [row for row in proven if row.gap.value * fit.gap.value >= 0]
    the_gap = f"the gap in {quote(explanation.version)}" if fit.gap_against else "that gap"
    if widening:
        parts = [f"{_cause(row)} for {units.text(row.gap)}" for row in widening[:MAX_NAMED]]
        first = f"{_cause(widening[0])} accounts for {units.text(widening[0].gap)}"
        yield f"Of {the_gap}, {_listed([first, *parts[1:]])}."
    else:
        yield f"No one feature is shown to account for {the_gap}."
    if against := [row for row in proven if row not in widening][:MAX_NAMED]:
        parts = [f"{_cause(row)} by {units.text(row.gap)}" for row in against]
        yield f"Working the other way: {_listed(parts)}."
    [itself] = (row for row in rows if row.feature == row.attribute)
    if itself.finding:
        yield (
            f"So the model reads {fit.attribute}, or something tied to it that is not among the "
            "features."
        )
    else:
        yield (
            f"Between people who are otherwise alike, the gap is {units.text(itself.gap)}. That "
            f"is no evidence that the model reads {fit.attribute}."
        )


def accounts_for(row: Contribution) -> str:
    size = Units(row.on, row.gap).text(row.gap)
    return f"{_cause(row)} accounts for {size} of the gap in {row.on} for {versus(row)}."


def changed_by(row: Contribution, explanation: Explanation) -> str:
    assert row.change, "Only a change can be a finding on a release."
    size = Units(row.on, row.change).text(row.change)
    return (
        f"Since version {quote(explanation.against or '')}, the part of {_cause(row)} in the gap "
        f"in {row.on} for {versus(row)} has changed by {size}."
    )


def _cause(row: Contribution) -> str:
    return row.feature + " itself" * (row.feature == row.attribute)


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _change(row: Contribution) -> float:
    return row.change.value if row.change else 0


def _release(
    explanation: Explanation, fit: StandInFit, before: Estimate, rows: Sequence[Contribution]
) -> str:
    units = Units(fit.on, fit.gap)
    was = f"In version {quote(explanation.against or '')} the gap was {units.text(before)}."
    changes = [
        f"that of {_cause(row)} by {units.text(row.change)}"
        for row in sorted(rows, key=lambda row: -abs(_change(row)))
        if row.change and row.change_finding
    ]
    if not changes:
        return f"{was} No feature's part in it is shown to have changed."
    changes[0] = changes[0].replace("that of", "the part of", 1)
    return f"{was} Version {quote(explanation.version)} changed {_listed(changes[:MAX_NAMED])}."


def contribution_sections(
    explanation: Explanation, leads: Sequence[GapKey], accepted: Collection[GapKey]
) -> Iterator[Section]:
    """Yield the tables of changes and of contributions. Those of no lead group are details."""
    changes, parts = [], []
    fits = {key_of(fit): fit for fit in explanation.stand_ins or ()}
    for key in dict.fromkeys([*(lead for lead in leads if lead in fits), *fits]):
        fit, rows = fits[key], contributions_to(explanation, key)
        title = f"{fit.attribute}: {versus(fit)}{', in amounts' * (fit.on == 'amounts')}"
        title += " (accepted)" * (key in accepted)
        parts.append(Block(title, _parts(fit, rows), remarks=[_fit(fit)], detail=key not in leads))
        if fit.gap_against:
            grid = _changes(explanation, fit, fit.gap_against, rows)
            changes.append(Block(title, grid, detail=key not in leads))
    about = "How each feature's part of the gap differs between the two versions."
    yield Section("What the release changed", about, changes)
    about = (
        "How much of the gap each feature accounts for, by a stand-in for the model. If an input "
        "is not logged, the logged fields that go along with it take the blame."
    )
    yield Section("Contributions", about, parts)


def _parts(fit: StandInFit, rows: Sequence[Contribution]) -> Grid:
    """Return the largest contributions and the attribute's, with lines that add up to the gap."""
    units = Units(fit.on, fit.gap)
    largest = sorted(rows, key=lambda row: (row.feature != fit.attribute, -abs(row.gap.value)))
    lines = [
        Line([_cause(row), units.cell(row.gap)], row.finding, row.gap)
        for row in rows
        if row in largest[:MAX_LINES]
    ]
    if rest := largest[MAX_LINES:]:
        lines.append(Line([f"{len(rest)} more", units.number(sum(row.gap.value for row in rest))]))
    lines += [
        Line(["Unexplained", units.number(fit.unexplained)]),
        Line(["Whole gap", units.cell(fit.gap)], estimate=fit.gap),
    ]
    return Grid(["Feature", units.header("Part of the gap")], lines, unit=units.factor)


def _changes(
    explanation: Explanation, fit: StandInFit, before: Estimate, rows: Sequence[Contribution]
) -> Grid:
    units = Units(fit.on, fit.gap)

    def line(name: str, now: float, change: Estimate, *, marked: bool = False) -> Line:
        cells = [name, units.cell(change), units.number(now - change.value), units.number(now)]
        return Line(cells, marked, change)

    lines = [
        line(_cause(row), row.gap.value, row.change, marked=row.change_finding)
        for row in sorted(rows, key=lambda row: -abs(_change(row)))[:MAX_LINES]
        if row.change
    ]
    lines.append(line("Whole gap", fit.gap.value, fit.gap.less(before)))
    versions = (f"In {version}" for version in (explanation.against, explanation.version))
    return Grid(["Feature", units.header("Change"), *versions], lines, unit=units.factor)


def _fit(fit: StandInFit) -> str:
    if fit.auc is not None:
        return f"The stand-in predicts held-out decisions with an AUC of {fit.auc:.3f}."
    if fit.r_squared is not None:
        share = max(fit.r_squared, 0)
        return f"The stand-in predicts {share:.0%} of the variance of held-out amounts."
    return f"All the {fit.on} are the same."
