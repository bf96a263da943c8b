"""Loading files into a stopped agent's ledger."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from monitor.config.root import Config
from monitor.config.streams import StreamName
from monitor.config.values import format_duration
from monitor.errors import ConfigError, InputError, StateError
from monitor.events.batch import Batch
from monitor.health import too_many_rejected
from monitor.ledger.config_change import forget_earlier_schemas
from monitor.ledger.database import LEDGER_FILE, from_minute, locked, to_minute
from monitor.ledger.ledger import Ledger
from monitor.ledger.schema import open_database, scratch_tables
from monitor.ledger.windows import Span
from monitor.offline.dataset import Dataset
from monitor.offline.history_writer import HistoryWriter
from monitor.offline.ingest import Ingest
from monitor.sources.base import StreamKey
from monitor.store import history
from monitor.store.sqlite import Store
from monitor.wording import moment

STEP_ROWS = 100_000
"""The fewest events to store at once, since each step scans the ledger's ids."""


def backfill(dataset: Dataset) -> list[str]:
    """Import a history and say what was done. Unless all of it is stored, none of it is."""
    config, now = dataset.config, datetime.now(UTC)
    _check_settings(dataset)
    with locked(config.state_dir):
        ingest = _tried(replace(dataset, progress=lambda share: dataset.progress(share / 3)))
        with _draft(config) as ledger:
            ledger.config_change.require([dataset.name])
            again = replace(dataset, progress=lambda share: dataset.progress((1 + 2 * share) / 3))
            too_old, left_out = _store(again, ledger, now)
            first, last = ingest.periods["predictions"]
            kept_from = max(first, from_minute(ledger.oldest(dataset.name, now)))
            _note_coverage(ledger, StreamKey(dataset.name, "predictions"), (kept_from, last))
            _note_coverage(ledger, StreamKey(dataset.name, "outcomes"), ingest.covered)
            # Undoing a longer window would otherwise delete what was imported into it.
            forget_earlier_schemas(ledger.db, dataset.name)
        covered = Span(to_minute(kept_from), to_minute(last) + 1)
        try:
            _write_history(config, dataset.name, now, covered, left_out)
            unwritten = []
        except StateError as error:
            unwritten = [
                "The imported events will appear in the history once the agent has run again. "
                f"{error}"
            ]
    what = " and ".join(
        f"{counts.accepted:,} {counts.stream}" for counts in ingest.events if counts.accepted
    )
    notes = [
        *ingest.notes(),
        f"Imported {what}, decided from {moment(first)} to {moment(last)}.",
        *unwritten,
    ]
    if too_old:
        kept = format_duration(dataset.model.retention)
        notes.append(
            f"Of those, {too_old:,} predictions were left out, because the ledger keeps only the "
            f"last {kept}. To keep them, add a longer window to `windows`, and import again."
        )
    return notes


def _note_coverage(
    ledger: Ledger, key: StreamKey, period: tuple[datetime, datetime] | None
) -> None:
    """Record that the import gave a stream's events in this period, unless it is empty."""
    if period and period[0] <= period[1]:
        ledger.record({}, {key: ledger.streams[key].covering(*period)})


def _write_history(
    config: Config, name: str, now: datetime, covered: Span, left_out: Mapping[int, int]
) -> None:
    """Bring the history up to date with the import, and only then let the ledger expire days."""
    directory, memory_mb = config.state_dir, config.ledger_memory_mb
    with (
        closing(Ledger(directory / LEDGER_FILE, config.models, memory_mb=memory_mb)) as ledger,
        closing(Store(directory, history.MIGRATIONS, history.FILE)) as history_store,
        closing(Store(directory)) as alert_store,
    ):
        writer = HistoryWriter(ledger, history_store, alert_store)
        writer.follow_lineage(now)
        writer.write_import(name, now, covered, left_out)
        ledger.tidy(now, spare=ledger.tables.keys() - {name})


@contextmanager
def _draft(config: Config) -> Iterator[Ledger]:
    """Yield a copy of the ledger, which replaces the ledger if no error is raised."""
    path, folder = config.state_dir / LEDGER_FILE, config.state_dir / "import"
    draft, memory_mb = folder / LEDGER_FILE, config.ledger_memory_mb
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir()
        if path.exists():
            with closing(open_database(path, memory_mb=memory_mb)) as db:
                db.checkpoint()  # Its log must not be replayed onto the file that replaces it.
            try:
                shutil.copy(path, draft)
            except OSError as error:
                raise StateError(
                    f"Nothing was imported. An import works on a copy of {path}: "
                    f"{error.strerror}. Make room for one beside it."
                ) from None
        with closing(Ledger(draft, config.models, memory_mb=memory_mb)) as ledger:
            yield ledger
            ledger.db.checkpoint()
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.rename(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _store(dataset: Dataset, ledger: Ledger, now: datetime) -> tuple[int, Counter[int]]:
    """Store the history in the ledger.

    Return how many predictions were too old for it, in all and by day.
    """
    left_out = Counter[int]()
    key, too_old = StreamKey(dataset.name, "predictions"), 0
    number = ledger.streams[key].imports + 1
    ledger.record({}, {key: ledger.streams[key].but(imports=number)})
    for step in _gathered(replace(dataset, cased_ids=ledger.tables[dataset.name].cased_ids)):
        batches = {}
        for stream, events in step.items():
            # A row's partition says which import it is from, so that on a tie the later one wins.
            partition = pa.repeat(pa.scalar(number, pa.int32()), len(events))
            place = events.column_names.index("partition")
            table = events.set_column(place, "partition", partition)
            key = StreamKey(dataset.name, stream)
            batches[key] = ledger.without_too_old(key, Batch(table, {}, {}), now)
            too_old += len(table) - len(batches[key].table)
            left_out.update(batches[key].too_old)
        ledger.record(batches, {})
    return too_old, left_out


def _gathered(dataset: Dataset) -> Iterator[dict[StreamName, pa.Table]]:
    """Yield the history's events by stream, in steps of at least `STEP_ROWS` but for the last."""
    held: dict[StreamName, pa.Table] = {}
    for step in dataset.steps():
        for stream, batch in step.items():
            held[stream] = pa.concat_tables([held.get(stream, batch.table[:0]), batch.table])
        if max(map(len, held.values())) >= STEP_ROWS:
            yield held
            held = {}
    yield held


def _check_settings(dataset: Dataset) -> None:
    path, model = f"models.{dataset.name}", dataset.model
    if model.flink:
        raise ConfigError(f"{path}.flink: The job counts for this model. Send the history to it.")
    for key in ("id", "time"):
        if not getattr(model.predictions, key):
            raise ConfigError(f"{path}.predictions.{key}: An import needs it. Name its field.")


def _tried(dataset: Dataset) -> Ingest:
    """Read the history into a scratch ledger, so that nothing is stored of one that is refused."""
    with scratch_tables(dataset.model, dataset.config.ledger_memory_mb) as tables:
        ingest = Ingest(dataset, tables)
        ingest.keep_all()
        has_versions = tables.db.rows(f"FROM {tables['predictions']} WHERE version <> '' LIMIT 1")
    problem = too_many_rejected(ingest.events)
    if not problem and "predictions" not in ingest.periods:
        problem = "The file holds no prediction of this model."
    if not problem and (version := dataset.model.predictions.version) and not has_versions:
        problem = (
            f"No row has the version field {version}, so no row would match a prediction from "
            "the stream."
        )
    if problem:
        raise InputError("\n".join([f"Nothing was imported. {problem}", *ingest.notes()]))
    return ingest
