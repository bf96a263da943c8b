"""Applying a config to the ledger: what that does to each model's history, and doing it."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from monitor.config.model import Model
from monitor.errors import ConfigError, StateError
from monitor.ledger.cells import recount
from monitor.ledger.database import LEDGER_FILE, Database, locked, text
from monitor.ledger.lineage import LineageChange, enqueue
from monitor.ledger.schema import Tables
from monitor.ledger.stored_schema import ORIGINS, StoredSchema
from monitor.ledger.uuids import last_minute_on_record
from monitor.sources.base import Rewind

log = logging.getLogger(__name__)
SCHEMAS_FILE = "layouts.json"
"""A copy of the stored schemas for `check`, which cannot open the ledger while an agent has it."""
SCHEMAS = TypeAdapter(dict[str, StoredSchema])
WRONG_ORIGIN = (
    "If you allow the loss, the model starts afresh, and the days counted from the old {} are "
    "deleted."
)
UNDONE = "A recent change is undone. What was stored before that change is kept."


@dataclass(frozen=True, slots=True)
class ConfigChange:
    """What a config does to the stored models. Each sentence starts with the key concerned."""

    renamed: Mapping[str, str]
    """Each new name, with the old one whose history it takes over."""
    losses: Mapping[str, list[str]]
    """What would be deleted, whether or not that is allowed."""
    effects: Mapping[str, list[str]]
    """What else happens to the history."""
    refusals: Mapping[str, str]
    """The models that stay as they are and do not run, each with the cause."""
    removed: tuple[str, ...]
    """The models that have left the config, and whose history must stay."""
    afresh: frozenset[str]
    """The models that would begin again with nothing."""

    def require(self, names: Collection[str]) -> None:
        """Raise a `ConfigError` that lists the losses if all of these models are refused."""
        if all(name in self.refusals for name in names):
            raise ConfigError(
                "This config would delete history. Undo the change, or start once with "
                "--allow-data-loss, or --allow-data-loss-for MODEL.\n"
                + "\n".join(loss for name in names for loss in self.losses[name])
            )


def plan(
    stored: Mapping[str, StoredSchema], models: Mapping[str, Model], allowed: bool | Collection[str]
) -> ConfigChange:
    """Work out what a config would do to the stored models, without changing anything.

    `allowed` names the models whose history may be deleted, or is true for all. Any other model
    that would lose history is refused.
    """
    schemas = {name: StoredSchema.of(model) for name, model in models.items()}
    now = datetime.now(UTC)
    renamed = _renamed(stored, schemas, now)
    gone = sorted(stored.keys() - schemas.keys() - set(renamed.values()))
    losses = {
        name: [f"models.{name}: It was removed, so its predictions on record are deleted."]
        for name in gone
    }
    effects, afresh = {}, set()
    may_lose = {*stored, *models} if allowed is True else set(allowed or ())
    for name, after in schemas.items():
        before = stored.get(renamed.get(name, name))
        if before is None:
            effects[name] = [f"models.{name}: It is new, and starts from the earliest record."]
            continue
        start = before.starting_point(after, now)
        # Allowing the loss is how to say that the old topic was the wrong one.
        wrong_topics = before.moved(after) if name in may_lose else []
        lost = start.losses(after) + [
            f"{stream}.{after.origin_key(stream)}: {WRONG_ORIGIN.format(before.origin_key(stream))}"
            for stream in wrong_topics
        ]
        if lost:
            losses[name] = [f"models.{name}.{loss}" for loss in lost]
        if wrong_topics or start.restarted_by(after):
            afresh.add(name)
            continue
        changes = [*_effects(before, after, renamed.get(name))]
        if start is not before:
            undone = (loss.partition(":")[0] for loss in before.losses(after))
            changes += [f".{key}: {UNDONE}" for key in undone]
        effects[name] = [f"models.{name}{change}" for change in changes]
    without_consent = [name for name in losses if name not in may_lose]
    refusals = {
        name: f"Its new settings would delete history. {' '.join(losses[name])} "
        f"Undo the change, or start once with --allow-data-loss-for {name}."
        for name in without_consent
        if name in models
    }
    removed = tuple(name for name in without_consent if name in gone)
    return ConfigChange(renamed, losses, effects, refusals, removed, frozenset(afresh))


def _renamed(
    stored: Mapping[str, StoredSchema], schemas: Mapping[str, StoredSchema], now: datetime
) -> dict[str, str]:
    """Detect renamed models: map each new name to the one removed model with the same events."""
    pairs = [
        (new, old)
        for new in schemas.keys() - stored.keys()
        for old in stored.keys() - schemas.keys()
        if stored[old].streams["predictions"] == schemas[new].streams["predictions"]
        and stored[old].read == schemas[new].read
        and not stored[old].starting_point(schemas[new], now).losses(schemas[new])
    ]
    # A match counts only if neither of its names is in another.
    return {new: old for new, old in pairs if sum(new == a or old == b for a, b in pairs) == 1}


def _effects(before: StoredSchema, after: StoredSchema, old_name: str | None) -> Iterator[str]:
    """Yield a sentence on each thing that a change does to a model's history, short of a loss.

    Each sentence is written to follow `models.NAME`.
    """
    if old_name:
        yield f": It reads the same events as {old_name}, and takes over its history."
    added = [f"attributes.{name}" for name in after.attributes_not_in(before)]
    subject = ["predictions.subject"] * before.lacks_subject(after)
    for key in (*added, *after.numbers_not_in(before), *subject):
        yield f".{key}: It is filled in from what the streams still hold."
    for stream in before.moved(after):
        key = after.origin_key(stream)
        yield f".{stream}.{key}: History is kept, and the new {key} is read from its start."
    if not before.counts_alike(after) and not after.flink:
        yield ": History is kept, and will be counted again under the new settings."
    old, new = _field_names(before), _field_names(after)
    if any(old[key] != new[key] for key in old.keys() & new.keys() - set(added)):
        yield ": History is kept. New field names apply to new events, or with --reread to all."


def _field_names(schema: StoredSchema) -> dict[str, object]:
    """Return the settings that name fields, by key, to tell whether a field has been renamed."""
    return {
        **{name: stream | dict.fromkeys(ORIGINS) for name, stream in schema.streams.items()},
        **{f"attributes.{name}": field for name, field in schema.fields.items()},
        **{key: field for key, (field, _) in schema.read.items()},
        **schema.numbers,
    }


def stored_schemas(state_dir: Path) -> dict[str, StoredSchema]:
    """Return each model's stored schema from a state directory, without changing the state.

    While an agent holds the ledger, the copy that it has published is read instead.
    """
    try:
        if not (state_dir / LEDGER_FILE).exists():
            return {}
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(state_dir))
            except StateError:
                if not (state_dir / SCHEMAS_FILE).exists():
                    raise
                return SCHEMAS.validate_json((state_dir / SCHEMAS_FILE).read_bytes())
            db = Database(state_dir / LEDGER_FILE, memory_mb=64, read_only=True)
            return _read_schemas(stack.enter_context(closing(db)))
    except OSError as error:
        raise StateError(f"state_dir: Cannot read {state_dir}: {error.strerror}.") from None


def _read_schemas(db: Database) -> dict[str, StoredSchema]:
    """Return each model's stored schema from the ledger."""
    rows = db.rows("SELECT model, layout FROM models")
    return {name: StoredSchema.model_validate_json(schema) for name, schema in rows}


def apply_config(
    db: Database, models: Mapping[str, Model], allowed: bool | Collection[str]
) -> tuple[ConfigChange, dict[str, Tables]]:
    """Create, rename, alter and drop the models' tables so that they fit a config.

    Return what the config changed, and the tables of each model that can run. A model that would
    lose history stays as it is and does not run, unless `allowed` names it or is true.
    """
    config_change = plan(_read_schemas(db), models, allowed)
    for name in config_change.losses.keys() - {*config_change.refusals, *config_change.removed}:
        for loss in config_change.losses[name]:
            log.warning("Deleting history, as allowed. %s", loss)
    with db.transaction():
        for new, old in config_change.renamed.items():
            for table in ("models", "streams"):
                db.run(f"UPDATE {table} SET model = {text(new)} WHERE model = {text(old)}")
            enqueue(db, LineageChange(kind="renamed", model=new, former_name=old))
    stored, numbers = _read_schemas(db), dict(db.rows("SELECT model, number FROM models"))
    for name in stored.keys() - models.keys() - set(config_change.removed):
        with db.transaction():
            _drop(db, name, numbers[name])
    running = {}
    for name, model in models.items():
        if cause := config_change.refusals.get(name):
            log.error("%s does not run. %s", name, cause, extra={"model": name})
            continue
        for effect in config_change.effects.get(name, ()) if stored else ():
            log.info("%s", effect)
        if name in config_change.afresh:
            with db.transaction():
                _drop(db, name, numbers.pop(name))
                moved = stored[name].moved(StoredSchema.of(model))
                wrong_topics = {stream: stored[name].topics[stream] for stream in moved}
                enqueue(db, LineageChange(kind="restarted", model=name, wrong_topics=wrong_topics))
        with db.transaction():
            if name in numbers:
                tables = Tables(db, f"model_{numbers[name]}", model)
                running[name] = _update(tables, name, stored[name])
            else:
                running[name] = _create(db, name, model)
    return config_change, running


def publish_schemas(db: Database) -> None:
    """Write the stored schemas to a file beside the ledger, for `check` to read meanwhile.

    If the file cannot be written, any older copy is deleted.
    """
    draft = db.path.with_name(f"{SCHEMAS_FILE}.draft")
    try:
        draft.touch(0o600)
        draft.write_bytes(SCHEMAS.dump_json(_read_schemas(db)))
        draft.rename(db.path.with_name(SCHEMAS_FILE))
    except OSError:
        # Without a copy `check` says that it could not compare. With an old one it would mislead.
        for file in (draft, db.path.with_name(SCHEMAS_FILE)):
            with suppress(OSError):
                file.unlink()


def rewind(db: Database, name: str, stream: str, why: Rewind) -> None:
    """Note in a stream's stored state that it must be read from its earliest record.

    A pending `moved` is left as it is, since that reads everything anyway.
    """
    db.run(f"""
        UPDATE streams SET state = json_merge_patch(state, '{{"rewind": "{why}"}}')
        WHERE model = {text(name)} AND stream = {text(stream)}
            AND (state ->> 'rewind') IS DISTINCT FROM 'moved'
    """)


def _update(tables: Tables, name: str, before: StoredSchema) -> Tables:
    """Bring a stored model's tables in line with its settings, and return them.

    This also notes whether any rows are left that fairmon 0.1 stored under a UUID in capitals.
    """
    until = before.cased_ids_until
    until = None if until is None else last_minute_on_record(tables, until)
    carried_over = {"cased_ids_until": until, "earlier": before.earlier}
    after = StoredSchema.of(tables.model).model_copy(update=carried_over)
    if before != after:
        _alter(tables, name, before, after)
    return replace(tables, cased_ids=until is not None)


def _create(db: Database, name: str, model: Model) -> Tables:
    """Register a new model in the ledger, create its empty tables and return them."""
    number = db.value("SELECT coalesce(max(number), 0) + 1 FROM models")
    schema = text(StoredSchema.of(model).model_dump_json())
    db.run(f"INSERT INTO models VALUES ({text(name)}, {number}, {schema}, '{{}}')")
    db.run(f"CREATE SCHEMA model_{number}")
    tables = Tables(db, f"model_{number}", model)
    tables.create()
    enqueue(db, LineageChange(kind="created", model=name))
    return tables


def _drop(db: Database, name: str, number: int) -> None:
    """Delete a model's tables, its stored schema and the states of its streams."""
    db.run(f"""
        DROP SCHEMA model_{number} CASCADE;
        DELETE FROM models WHERE model = {text(name)};
        DELETE FROM streams WHERE model = {text(name)}
    """)


def _alter(tables: Tables, name: str, before: StoredSchema, after: StoredSchema) -> None:
    """Take a model's tables from one stored schema to another, and store the new schema.

    Columns are added and dropped, streams that must be read again are rewound, replaced streams are
    emptied, and the counts are derived again if they would differ.
    """
    db, now = tables.db, datetime.now(UTC)
    tables.drop_attributes(before.attributes_not_in(after))
    tables.add_attributes(after.attributes_not_in(before))
    for key in before.numbers_not_in(after):
        tables.drop_number(*key.split("."))
    for key in after.numbers_not_in(before):
        tables.add_number(*key.split("."))
    if before.has_levels != after.has_levels:
        (tables.add_own_time if after.has_levels else tables.drop_own_time)()
    for stream, why in before.rewinds(after).items():
        rewind(db, name, stream, why)
        if why == "moved" and before.origin_key(stream) != after.origin_key(stream):
            # A position in a topic means nothing in a path, nor the other way round.
            db.run(f"""
                UPDATE streams SET state = json_merge_patch(state, '{{"position": null}}')
                WHERE model = {text(name)} AND stream = {text(stream)}
            """)
    for stream in before.streams_replaced(after, before.starting_point(after, now)):
        db.run(f"""
            DELETE FROM {tables[stream]};
            DELETE FROM streams WHERE model = {text(name)} AND stream = {text(stream)}
        """)
    if not before.counts_alike(after) and not after.flink:
        log.info("Recounting the history of %s under its new settings.", name)
        recount(tables)
    _store_schema(db, name, before.followed_by(after, now))


def forget_earlier_schemas(db: Database, name: str) -> None:
    """Make a model's recent changes final, so that undoing one needs consent like any loss."""
    _store_schema(db, name, _read_schemas(db)[name].model_copy(update={"earlier": ()}))


def _store_schema(db: Database, name: str, schema: StoredSchema) -> None:
    """Replace a model's stored schema in the ledger."""
    stored = text(schema.model_dump_json())
    db.run(f"UPDATE models SET layout = {stored} WHERE model = {text(name)}")
