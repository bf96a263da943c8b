"""One look at a whole history."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from monitor.config.values import format_duration
from monitor.counts import NEVER
from monitor.fairness.evaluate import measure
from monitor.ledger.database import from_minute, to_minute
from monitor.ledger.repeats import measure_repeats, with_repeats
from monitor.ledger.rows import PLACE, scoring_rows, standing_rows
from monitor.ledger.schema import Tables, scratch_tables
from monitor.ledger.windows import Look, read_counts, whole
from monitor.offline.history import History
from monitor.offline.ingest import Ingest
from monitor.offline.remarks import remarks
from monitor.report import Report
from monitor.wording import moment


@dataclass(frozen=True, slots=True)
class Audit:
    report: Report
    tables: Tables
    look: Look
    features: Sequence[pa.Table]

    def rows(self) -> pa.Table:
        """One row per prediction that the report counts, with the features asked for."""
        features = pa.concat_tables(self.features)
        return standing_rows(self.tables, self.look, self.report.models[0].counts, features)


def audit_report(history: History, as_of: datetime | None = None) -> Report:
    with audited(history, as_of) as audit:
        return audit.report


@contextmanager
def audited(
    history: History, as_of: datetime | None, features: Sequence[str] | None = None
) -> Iterator[Audit]:
    """Count a history. With `features`, even none, the audit can list its rows."""
    model = history.model
    with scratch_tables(model) as tables:
        ingest = Ingest(history, tables, as_of)
        names = [*PLACE, *(f"feature:{f}" for f in features or ())]
        kept = [each.rename_columns(names) for each in ingest.keep_latest(features)]
        as_of = ingest.now
        look = whole(model, to_minute(as_of), history.period, ingest.unobserved)
        counts = read_counts(tables, look)
        if model.predictions.subject:
            counts = with_repeats(counts, measure_repeats(tables, look, counts))
        notes = [*ingest.notes(), *remarks(tables, counts)]
        if model.delay and history.has_times:
            notes.append(
                f"Outcome rates leave out predictions younger than {format_duration(model.delay)} "
                f"at {moment(as_of)}."
            )
        period = None
        if history.has_times and counts.earliest != NEVER:
            period = from_minute(counts.earliest), from_minute(int(counts.latest[0, 0]))
        report = Report(
            as_of,
            (measure(history.name, model, counts),),
            ingest.events,
            period=period,
            notes=tuple(notes),
            scoring=tuple(scoring_rows(history.name, tables, look, counts)),
        )
        yield Audit(report, tables, look, kept)
