"""One evaluation of a whole history, and what a reader should know about its values."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pyarrow as pa

from monitor.config.attributes import MISSING, Attribute
from monitor.config.levels import MAX_CUTS
from monitor.config.sides import Decision
from monitor.config.values import format_duration
from monitor.counts import NEVER, Counts
from monitor.ledger.breakdowns import MAX_VERSIONS
from monitor.ledger.cells import binned
from monitor.ledger.database import MICROS_PER_MINUTE, from_minute
from monitor.ledger.groups import has_no_decision, is_unknown
from monitor.ledger.rows import PLACE, audited_rows, scoring_rows
from monitor.ledger.schema import Tables, column, scratch_tables
from monitor.ledger.windows import Periods, Span
from monitor.offline.baselines import require_champions, require_pinned_periods
from monitor.offline.dataset import Dataset
from monitor.offline.ingest import Ingest
from monitor.pipeline import Pipeline
from monitor.report import Report
from monitor.wording import levels, moment, printable, quote

MAX_VALUES = 8
MANY_NUMBERS = 15


@dataclass(frozen=True, slots=True)
class Audit:
    report: Report
    rows: Callable[[], pa.Table]
    """One row per prediction that the report counts, with the features asked for."""


def run_audit(dataset: Dataset, as_of: datetime | None) -> Report:
    """Return the audit's report, or raise if a check's baseline is not in the data."""
    require_pinned_periods(dataset)
    report = audit_report(dataset, as_of)
    require_champions(report)
    return report


def audit_report(dataset: Dataset, as_of: datetime | None = None) -> Report:
    """Count a history, and return its report."""
    with audited(dataset, as_of) as audit:
        return audit.report


@contextmanager
def audited(
    dataset: Dataset, as_of: datetime | None, features: Sequence[str] | None = None
) -> Iterator[Audit]:
    """Count a history, and yield its audit.

    The audit can list its rows unless `features` is None.
    """
    model = dataset.model
    with scratch_tables(model) as tables:
        ingest = Ingest(dataset, tables, as_of)
        names = [*PLACE, *(f"feature:{field}" for field in features or ())]
        kept = [table.rename_columns(names) for table in ingest.join(features)]
        as_of, periods = ingest.now, Periods.whole(model, dataset.period)
        evaluated = Pipeline(dataset.name, tables, periods).run(as_of, ingest.unobserved)
        counts = evaluated.counts
        notes = [*ingest.notes(), *_remarks(tables, counts, dataset.period)]
        if model.delay and dataset.has_times:
            notes.append(
                f"Outcome rates leave out predictions younger than {format_duration(model.delay)} "
                f"at {moment(as_of)}."
            )
        notes += (
            f"A check of change takes the first {format_duration(baseline.length)} of the data as "
            "its baseline, and judges only the predictions after that."
            for baseline in model.baselines
            if baseline.length and dataset.has_times
        )
        period = None
        if dataset.has_times and counts.earliest != NEVER:
            period = from_minute(counts.earliest), from_minute(int(counts.latest[0, 0]))
        report = Report(
            as_of,
            (evaluated,),
            ingest.events,
            period=period,
            notes=tuple(notes),
            scoring=tuple(scoring_rows(dataset.name, tables, dataset.period, counts)),
        )
        listed = partial(audited_rows, tables, periods, ingest.unobserved, counts)
        yield Audit(report, lambda: listed(pa.concat_tables(kept)))


def _remarks(tables: Tables, counts: Counts, period: Span) -> list[str]:
    return [
        *_sides_taken(tables),
        *taken_as_missing(tables, period),
        *_unbinned_numbers(counts),
        *unmeasured_versions(counts),
    ]


def unmeasured_versions(counts: Counts) -> Iterator[str]:
    """Yield a note if there are more versions than are judged one by one."""
    if len(counts.versions) > MAX_VERSIONS:
        yield (
            f"Only the newest {MAX_VERSIONS} versions are judged on their own; older versions "
            "count only in (all). To judge those, end the period earlier with --to."
        )


def _unbinned_numbers(counts: Counts) -> Iterator[str]:
    """Yield a note for each attribute that has a group for each of many numbers."""
    for attribute, group_counts in counts.attributes.items():
        numbers = sum(group.replace(".", "", 1).isdecimal() for group in group_counts.groups)
        if numbers >= MANY_NUMBERS:
            yield (
                f"{attribute} has a group for each of {numbers} numbers, and among so many small "
                "groups some will differ by chance. Cut it with `bins`, or without a config like "
                f"this: --attribute {attribute}=25,40,60"
            )


def _sides_taken(tables: Tables) -> Iterator[str]:
    """Yield notes that say which of the values that occur were taken for each side."""
    model = tables.model
    score = model.predictions.score
    if score and score.cutoff is not None and not model.predictions.decision:
        lead = "Cut by cut, a" if score.cuts else "A"
        yield f"{lead} decision is favourable where {score.field} is {score.rule}."
    for word, field, sides in (
        ("Decision", "decision", model.predictions.decision),
        ("Outcome", "result", model.result),
    ):
        if sides is None:
            continue
        rows = tables.db.rows(f"""
            SELECT {field} FROM {tables["cells"]} JOIN {tables["counts"]} USING (cell)
            WHERE grouping_set = 0 AND {field} IS NOT NULL AND NOT {has_no_decision(field)}
            GROUP BY ALL HAVING sum(n) > 0 ORDER BY sum(n) DESC, 1 LIMIT 1000
        """)
        taken = {
            side: [value for (value,) in rows if sides.side(value) == side]
            for side in ("favourable", "unfavourable", None)
        }
        if isinstance(sides, Decision) and sides.cuts:
            no_level = f"; in no level is {_listed(taken[None])}" * bool(taken[None])
            yield f"{word} {sides.field}, from the best: {levels(sides)}{no_level}."
            continue
        note = f"{word} {sides.field}: favourable is {_listed(taken['favourable'])}; "
        note += f"unfavourable is {_listed(taken['unfavourable'])}"
        if pending := [value for value in taken[None] if value in sides.pending]:
            note += f"; no outcome yet is {_listed(pending)}"
        if unlisted := [value for value in taken[None] if value not in sides.pending]:
            note += f"; in neither list is {_listed(unlisted)}"
        yield f"{note}."
        if isinstance(sides, Decision) and sides.unfavourable == "others":
            yield from _merged_values(sides.field, taken["favourable"], taken["unfavourable"])


def _merged_values(field: str, favourable: list[str], unfavourable: list[str]) -> Iterator[str]:
    """Yield a note that offers --levels, if nobody chose to count several values as one side."""
    values = favourable + unfavourable
    if favourable and unfavourable and 2 < len(values) <= MAX_CUTS + 1:
        merged = (
            " with ".join(map(quote, side)) for side in (favourable, unfavourable) if side[1:]
        )
        flag = printable(shlex.quote(f"{field}={','.join(values)}"))
        yield (
            f"That merges {', and '.join(merged)}, which hides any gap between them. To judge each "
            f"step, order these from the best to the worst, in place of --decision: --levels {flag}"
        )


def taken_as_missing(tables: Tables, period: Span | None = None) -> Iterator[str]:
    """Yield notes on the values that were given, and yet count as (missing).

    `period` limits the predictions. People have no time, so all of them count.
    """
    within = "true"
    if period:
        start, end = (minute * MICROS_PER_MINUTE for minute in period)
        within = f"micros >= {start} AND micros < {end}"
    for name, attribute in tables.model.factors.items():
        rows = f"""
            SELECT {column(name)} AS value FROM {tables["predictions"]} WHERE {within}
            UNION ALL SELECT {column(name)} FROM {tables["people"]}
        """
        with tables.db.in_parallel():
            distinct = tables.db.keep(
                "given", f"SELECT value, count(*) AS n FROM ({rows}) GROUP BY 1"
            )
        with tables.db.working_on(distinct):
            causes = tables.db.rows(f"""
                SELECT {_why_missing(name, attribute)} AS why, sum(n),
                    list(value ORDER BY n DESC, value)[:{MAX_VALUES + 1}]
                FROM given WHERE value <> '' AND why IS NOT NULL GROUP BY why ORDER BY why
            """)
        tables.db.forget("given")
        for why, count, values in causes:
            counted = f"in {count:,} of the rows, which count as {MISSING}"
            if why == "unknown":
                yield (
                    f"Taken as unknown for {name}: {_listed(values)}, {counted}. "
                    "To choose the values, list them with --unknown or as `unknown`."
                )
            elif why == "outside" and attribute.range:
                low, high = attribute.range
                yield (
                    f"{attribute.field} is outside its `range` of {low:.15g} to {high:.15g} "
                    f"{counted}: {_listed(values)}."
                )
            else:
                yield (
                    f"{attribute.field} is not a plain number {counted}. "
                    "Write it without units or thousands separators."
                )


def _why_missing(name: str, attribute: Attribute) -> str:
    """Return SQL for why a `value` counts as (missing), which is NULL if it does not."""
    unbinned = f"{binned('value', attribute)} = ''"
    return f"""
        CASE WHEN {is_unknown("value", name, attribute)} THEN 'unknown'
        WHEN {unbinned} AND isfinite(TRY_CAST(value AS DOUBLE)) THEN 'outside'
        WHEN {unbinned} THEN 'unreadable' END
    """


def _listed(values: list[str]) -> str:
    more = " and more" if len(values) > MAX_VALUES else ""
    return ", ".join(map(quote, values[:MAX_VALUES])) + more if values else "absent from the data"
