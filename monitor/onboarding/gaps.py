"""What `check` says of a model's gaps: which would page at once, and which entries miss."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches

from monitor import wording
from monitor.config.accepted import AcceptedGroup
from monitor.config.attributes import MISSING
from monitor.config.checks import parts_of
from monitor.config.model import Model
from monitor.config.spelling import spelling
from monitor.config.streams import StreamName
from monitor.counts import Counts
from monitor.events.registry import Registry
from monitor.fairness.assessment import assess
from monitor.fairness.evaluate import evaluate
from monitor.fairness.ranking import row_rank
from monitor.ledger.join import append, count_appended
from monitor.ledger.schema import scratch_tables
from monitor.ledger.windows import Periods
from monitor.onboarding.check import SHOWN, Diagnosis, Diagnostic, fault, note, warning
from monitor.onboarding.sample import EventSample
from monitor.onboarding.traffic import decode
from monitor.pipeline import Pipeline
from monitor.present.words import count
from monitor.report import DisparityRow, Report

TITLE = "gaps that would page at once"
OUTCOMES_UNTRIED = "The checks that need outcomes were not tried, and may page too."
ADVICE = (
    "Mend these gaps, or have someone answer for them. This command drafts the `accepted` entries:"
)


def try_gaps(
    model: Model, samples: Mapping[StreamName, EventSample], registry: Registry | None, again: str
) -> Iterator[Diagnosis]:
    """Yield a diagnosis of the `accepted` entries, and one of the gaps that the sample proves.

    `again` has the arguments with which `fairmon accept` reads the same events.
    """
    # Where only a part was read, most outcomes belong to predictions that were not.
    is_joined = all(sample.whole for sample in samples.values()) and "outcomes" in samples
    unread = frozenset[StreamName](() if is_joined or not model.outcomes else ["outcomes"])
    now = datetime.now(UTC)
    counts = _count(model, {n: s for n, s in samples.items() if n not in unread}, registry, now)
    if not counts.totals.recent.any():
        return
    is_whole = all(samples[name].whole for name in samples if name != "outcomes")
    problems = [
        problem
        for index, entry in enumerate(model.given_accepted)
        for problem in _check_entry(model, index, entry, counts, is_whole=is_whole)
    ]
    if problems:
        yield "accepted", problems
    assessment = assess(Report(now, (evaluate(model, counts, unread).report,), ()))
    if paging := [row for row in assessment.rows if _would_page(row, model)]:
        untried = [note(OUTCOMES_UNTRIED)] if unread else []
        command = f"  fairmon accept {again} --by NAME --reason TEXT --until DATE"
        yield TITLE, [*_describe(paging, model), *untried, note(ADVICE), note(command)]


def _count(
    model: Model,
    samples: Mapping[StreamName, EventSample],
    registry: Registry | None,
    now: datetime,
) -> Counts:
    """Count the samples as an audit does, with a group for every value that occurs."""
    with scratch_tables(model) as tables:
        for stream, sample in samples.items():
            decoded = decode(model, stream, sample, registry)
            append(tables, stream, decoded.recent if stream == "predictions" else decoded.every)
        count_appended(tables)
        pipeline = Pipeline("", tables, Periods.whole(model))
        tally = pipeline.tally(now)
        pipeline.measure_design_effects(tally)
        return pipeline.complete(tally)


def _check_entry(
    model: Model, index: int, entry: AcceptedGroup, counts: Counts, *, is_whole: bool
) -> Iterator[Diagnostic]:
    """Yield what keeps an entry from applying: a group that no event has, or a past `until`."""
    parts = parts_of(entry.attribute, entry.group)
    if len(parts) != len(model.parts[entry.attribute]):
        yield fault(f"accepted.{index}: A group of {entry.attribute} has one value for each part.")
    for attribute, group in parts:
        seen = counts.attributes[attribute]
        known = (*seen.groups, *model.attributes[attribute].bin_names, MISSING)
        if spelling(group) in map(spelling, known):
            continue
        # A rare value may be a person's, so it is not suggested.
        sizes = zip(seen.groups, seen.recent[0, 0, 0].sum(-1), strict=True)
        common = [name for name, size in sizes if size >= model.min_group_size]
        nearest = get_close_matches(group, common, n=1, cutoff=0)
        # A part of the events may lack a rare group, but then no common one is spelt like it.
        is_misspelt = is_whole or get_close_matches(group, common)
        yield (fault if is_misspelt else warning)(
            f"accepted.{index}: No event has the group {wording.quote(group)} of {attribute}, so "
            "this entry accepts nothing."
            + "".join(f" The nearest is {wording.quote(name)}." for name in nearest)
        )
    if entry.until < datetime.now(UTC).date():
        yield warning(f"accepted.{index}: It expired on {entry.until}. Renew it, or remove it.")


def _would_page(row: DisparityRow, model: Model) -> bool:
    check = model.check(row.metric, row.attribute)
    can_page = check is not None and check.severity == "critical"
    return can_page and row.status == "breach" and not row.acceptance


def _describe(rows: list[DisparityRow], model: Model) -> Iterator[Diagnostic]:
    """Yield a warning for each harmed group, with the worst row of its first check."""
    order = [check.metric for check in model.checks]
    by_group: dict[tuple[str, str], DisparityRow] = {}
    for row in sorted(
        rows, key=lambda row: (row.attribute.count("*"), order.index(row.metric), row_rank(row))
    ):
        by_group.setdefault((row.attribute, row.group), row)
    for row in list(by_group.values())[:SHOWN]:
        yield warning(f"This would page. {wording.disparity(row, model, with_attribute=True)}")
    if len(by_group) > SHOWN:
        yield note(f"and {count(len(by_group) - SHOWN, 'more group')}")
