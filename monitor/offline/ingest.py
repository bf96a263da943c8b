"""A finite history into a scratch ledger, and what became of its events on the way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.errors import InputError
from monitor.events.batch import Batch, Rejection
from monitor.health import OUTSIDE_PERIOD, EventCounts, Gap, too_many_superseded
from monitor.ledger.cells import recount
from monitor.ledger.completeness import unobserved
from monitor.ledger.database import MICROS_PER_MINUTE, from_micros, from_minute, to_minute
from monitor.ledger.join import (
    JoinSummary,
    append,
    distinct_on_record,
    join_summary,
    keep_latest,
    superseded_on_record,
)
from monitor.ledger.rows import PLACE
from monitor.ledger.schema import Tables
from monitor.ledger.streams import StreamState
from monitor.ledger.windows import FIRST_MINUTE, LAST_MINUTE, Span
from monitor.offline.dataset import Dataset
from monitor.offline.id_mismatch import IdSample, misspelling, same_ids_advice
from monitor.sources.base import IN_A_FILE, StreamKey
from monitor.wording import moment

UNKNOWN_COUNT = ("missing_count", "invalid_count")

TimeRange = tuple[datetime, datetime]


class Ingest:
    """Reads a history into `tables`. Outcomes after `as_of` are left out, where it is given."""

    def __init__(self, dataset: Dataset, tables: Tables, as_of: datetime | None = None) -> None:
        self._dataset, self._tables, self._as_of = dataset, tables, as_of
        self.now = as_of or datetime.now(UTC)
        self.periods: dict[StreamName, TimeRange] = {}
        """The times of each stream's first and last event."""
        self._states = dict.fromkeys(dataset.model.streams, StreamState())
        self._first_rejections: dict[tuple[StreamName, str], Rejection] = {}
        self._first_unusable: dict[tuple[StreamName, str], Rejection] = {}
        self._decisions = Counter[str]()
        self._ids: dict[StreamName, IdSample] = defaultdict(IdSample)
        self._superseded = self._outside_period = 0
        self._replaced: str | None = None

    def join(self, extra: Sequence[str] | None = None) -> list[pa.Table]:
        """Count the latest event of each id. With `extra`, return those fields of each row."""
        predictions = self._append(extra)
        keep_latest(self._tables, "people")
        if self._joined.repeated_outcomes:
            keep_latest(self._tables, "outcomes")
        if self._distinct is not None:
            keep_latest(self._tables, "predictions")
            del self._joined  # A corrected prediction may have moved in time.
        self._check_join()
        recount(self._tables)
        return predictions

    def keep_all(self) -> None:
        """Store every event, for a timeline of what was known when."""
        self._append(None)
        self._check_join()

    def _append(self, extra: Sequence[str] | None) -> list[pa.Table]:
        """Store every event. Unless `extra` is None, return those fields of each prediction."""
        predictions, tables = [], self._tables
        # Each step is stored while the next is read.
        with tables.db.loading() as inserted, ThreadPoolExecutor(1) as storing:

            def store(batches: Mapping[StreamName, Batch]) -> None:
                for stream, batch in batches.items():
                    append(tables, stream, batch.table)
                inserted([batch.table for batch in batches.values()])

            stored = storing.submit(store, {})
            for batches in self._steps(extra or ()):
                stored.result()
                stored = storing.submit(store, batches)
                if extra is not None and "predictions" in batches:
                    columns = [*PLACE, *(f"extra:{field}" for field in extra)]
                    predictions.append(batches["predictions"].table.select(columns))
            stored.result()
        if self._distinct is not None:
            self._superseded = superseded_on_record(tables)
            if (settings := self._dataset.model.predictions).id:
                self._replaced = too_many_superseded(self.events[0], settings, self._distinct)
        return predictions

    @property
    def events(self) -> tuple[EventCounts, ...]:
        """What became of each stream's events."""
        outcomes_outside = self._joined.outside + self._of_earlier_predictions
        outside = {"predictions": self._outside_period, "outcomes": outcomes_outside}
        events = []
        for stream, state in self._states.items():
            left_out = outside.get(stream, 0)
            counts = replace(
                state.events(StreamKey(self._dataset.name, stream)),
                accepted=max(state.accepted - left_out, 0),
                skipped=dict(Counter(state.skipped) + Counter({OUTSIDE_PERIOD: left_out})),
                superseded=self._superseded if stream == "predictions" else 0,
                decisions=dict(self._decisions) if stream == "predictions" else {},
            )
            events.append(counts)
        return tuple(events)

    @cached_property
    def unobserved(self) -> list[Span]:
        """The spans of predictions whose outcomes may not have been read."""
        dataset = self._dataset
        if not dataset.model.outcomes or not dataset.has_times:
            return []
        if dataset.predictions is None:
            first = dataset.held_from.get("outcomes")
            gaps = [Gap("before_first_read", 0, None, None, first, self.now)] if first else []
            # Without a count, a gap leaves out the predictions whose outcomes it may have held.
            skipped = dataset.skipped.get(dataset.topic("outcomes"), [])
            gaps += [replace(gap, records=None) for gap in skipped]
            return unobserved(dataset.model, self._states["outcomes"].but(gaps=gaps), self.now)
        if dataset.outcomes is None:
            return []  # Each row says for itself whether it has an outcome.
        files = StreamState(imported=(self.covered,) if self.covered else ())
        return unobserved(dataset.model, files, self.now)

    @cached_property
    def covered(self) -> TimeRange | None:
        """The times between which the files gave every outcome."""
        dataset, model = self._dataset, self._dataset.model
        if not model.outcomes or not self._joined.matched:
            return None
        if not dataset.outcomes_have_times:
            if dataset.outcomes is None:
                return self.periods["predictions"]
            # The file reaches at least as far as the last prediction that it answers.
            last = from_minute(self._joined.last) + model.delay
            return from_minute(self._joined.first), min(last, self.now)
        first, last = self.periods["outcomes"]
        if model.outcomes.if_missing:
            return first, last  # Where outcomes are rare, the file may have begun only then.
        return max(first - model.delay, self.periods["predictions"][0]), last

    def notes(self) -> Iterator[str]:
        """Yield what was read, and what was left out, rejected or replaced."""
        dataset = self._dataset
        for stream in dataset.model.streams:
            if dataset.predictions is None:
                settings = dataset.model.streams[stream]
                kind = "path" if settings.path else "topic"
                yield f"Read {stream} from the {kind} {settings.origin}."
            elif isinstance(table := getattr(dataset, stream), Path):
                yield f"Read {stream} from {table.name}."
        ends = {"from": dataset.since, "before": dataset.until}
        if asked := [f"{word} {moment(end)}" for word, end in ends.items() if end]:
            yield f"Asked for the predictions {' and '.join(asked)}."
        if totals := dataset.total_rows:
            yield f"Left out {len(totals):,} of the rows as totals, first at row {min(totals)}."
        for stream, first in dataset.held_from.items():
            yield (
                f"The topic {dataset.topic(stream)} does not hold the whole period: its {stream} "
                f"start at {moment(first)}."
            )
        if "predictions" in self.periods and not self.events[0].accepted and self._outside_period:
            span = " to ".join(map(moment, self.periods["predictions"]))
            yield f"No prediction lies between --from and --to. They run from {span}."
        yield from self._notes_on_assuming()
        if self._replaced:
            yield self._replaced
        if unmatched := self._joined.outcomes - self._joined.matched - self._of_earlier_predictions:
            total = self._joined.outcomes
            yield f"{unmatched:,} of {total:,} outcomes have no prediction with their id."
        for (stream, reason), rejection in self._first_rejections.items():
            what = f"{self._states[stream].rejected[reason]:,} of the {stream} as {reason}"
            place = _place(rejection, dataset.files.get(stream, {}))
            yield f"Rejected {what}, first at {place}. {rejection.advice}"
        for (stream, reason), first_bad in self._first_unusable.items():
            place = _place(first_bad, dataset.files.get(stream, {}))
            yield (
                f"{self._states[stream].unusable[reason]:,} of the {stream} have an unusable field "
                f"({reason}), first at {place}, and count only in the measures that do "
                f"not need it. {first_bad.advice}"
            )

    def _notes_on_assuming(self) -> Iterator[str]:
        """Yield notes on the predictions that `if_missing` cannot speak for."""
        dataset, outcomes = self._dataset, self._dataset.model.outcomes
        if not outcomes or not outcomes.if_missing or "predictions" not in self.periods:
            return
        if dataset.outcomes is not None and not dataset.has_times:
            yield (
                "Without `predictions.time`, fairmon cannot tell whether the outcomes cover "
                "every prediction. `if_missing` assumes that they do."
            )
        first, last = map(to_minute, self.periods["predictions"])
        matured = min(last, to_minute(self.now) - minutes(dataset.model.delay))
        for start, end in self.unobserved:
            if start > matured or end <= first:
                continue
            if (start, end) == (FIRST_MINUTE, LAST_MINUTE):
                yield "There is no outcome, so `if_missing` is not applied to any prediction."
            elif start == FIRST_MINUTE:
                yield (
                    f"The outcomes start at {moment(from_minute(end))}. Outcome rates leave out "
                    "earlier predictions, because `if_missing` holds only while outcomes were "
                    "being reported."
                )
            else:
                yield (
                    "The outcomes end at "
                    f"{moment(from_minute(start - 1) + dataset.model.delay)}. Outcome rates "
                    f"leave out predictions from {moment(from_minute(start))} on, because "
                    "`if_missing` holds only while outcomes were being reported."
                )

    def _steps(self, extra: Sequence[str]) -> Iterator[Mapping[StreamName, Batch]]:
        for batches in self._dataset.steps(extra):
            if "outcomes" in batches and self._as_of and self._dataset.outcomes_have_times:
                batches["outcomes"] = _known_by(batches["outcomes"], self._as_of)
            for stream, batch in batches.items():
                self._observe(stream, batch)
            yield batches

    def _observe(self, stream: StreamName, batch: Batch) -> None:
        """Note a batch's counts, rejections, times and ids. Raise if a row's count is unknown."""
        self._states[stream] = self._states[stream].after(batch, datetime.now(UTC))
        for reason, rejection in batch.rejected.items():
            if reason in UNKNOWN_COUNT and rejection.partition == IN_A_FILE:
                raise InputError(
                    f"The count in row {rejection.offset} is empty, suppressed or no number, so "
                    f"its group's rates cannot be known. {rejection.advice}"
                )
            self._first_rejections.setdefault((stream, reason), rejection)
        for reason, first_bad in batch.unusable.items():
            self._first_unusable.setdefault((stream, reason), first_bad)
        if "count" in batch.table.column_names:
            accepted = pc.sum(batch.table["count"].filter(batch.table["listed"])).as_py() or 0
            self._decisions.update(accepted=int(accepted), rejected=batch.rejected_decisions)
        micros = batch.table["micros"].filter(batch.table["listed"])
        if not len(micros):
            return
        times = [*map(from_micros, pc.min_max(micros).as_py().values())]
        times += self.periods.get(stream, ())
        self.periods[stream] = min(times), max(times)
        self._ids[stream].add(batch.table["id"])
        if stream == "predictions":
            minute, period = micros.to_numpy() // MICROS_PER_MINUTE, self._dataset.period
            self._outside_period += int(((minute < period.start) | (minute >= period.end)).sum())

    @cached_property
    def _joined(self) -> JoinSummary:
        with self._tables.db.in_parallel():
            return join_summary(self._tables, *self._dataset.period)

    @property
    def _of_earlier_predictions(self) -> int:
        """How many outcomes have no prediction because reading began after it was made."""
        unmatched = self._joined.outcomes - self._joined.matched
        return unmatched if unmatched and self._dataset.skips_earlier_predictions else 0

    @cached_property
    def _distinct(self) -> int | None:
        """How many pairs of id and version there are, or None if no pair is repeated."""
        if not self._joined.repeated_predictions:
            return None
        stored = self._tables.db.value(f"SELECT count(*) FROM {self._tables['predictions']}")
        return distinct if (distinct := distinct_on_record(self._tables)) < stored else None

    def _check_join(self) -> None:
        """Raise if outcomes miss their predictions because the ids are written differently."""
        outcomes, matched = self._joined.outcomes, self._joined.matched
        dataset, model = self._dataset, self._dataset.model
        prediction_ids, outcome_ids = self._ids["predictions"].ids, self._ids["outcomes"].ids
        if matched == outcomes or not (prediction_ids and outcome_ids and model.outcomes):
            return
        cause = misspelling(self._tables, prediction_ids, outcome_ids)
        # While no prediction has matured, all outcomes may be those of earlier ones.
        is_due = not dataset.has_times or self.periods["predictions"][0] + model.delay <= self.now
        if not cause and not matched and is_due:
            cause = same_ids_advice(model.predictions, model.outcomes, prediction_ids, outcome_ids)
        if cause:
            raise InputError(
                f"{outcomes - matched:,} of {outcomes:,} outcomes have no prediction with their "
                f"id. {cause}"
            )


def _place(rejection: Rejection, files: Mapping[int, str]) -> str:
    if file := files.get(rejection.partition):
        return f"row {rejection.offset} of {file}"
    if rejection.partition == IN_A_FILE:
        return f"row {rejection.offset}"
    return f"partition {rejection.partition}, offset {rejection.offset}"


def _known_by(outcomes: Batch, as_of: datetime) -> Batch:
    """Return the outcomes that were known at `as_of`, and count the later ones as skipped."""
    known = pc.less(outcomes.table["micros"], (to_minute(as_of) + 1) * MICROS_PER_MINUTE)
    later = pc.sum(pc.and_not(outcomes.table["listed"], known)).as_py() or 0
    skipped = Counter(outcomes.skipped) + Counter({"after_as_of": later})
    return replace(outcomes, table=outcomes.table.filter(known), skipped=dict(skipped))
