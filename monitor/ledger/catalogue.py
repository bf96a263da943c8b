"""Bringing the stored models in line with the config, at a start."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from monitor.config.model import Model
from monitor.errors import ConfigError
from monitor.ledger.cells import recount
from monitor.ledger.database import Database
from monitor.ledger.layout import Layout
from monitor.ledger.sql import text
from monitor.ledger.tables import Tables
from monitor.ledger.uuids import last_minute_on_record

log = logging.getLogger(__name__)


def adopt(db: Database, models: Mapping[str, Model], *, allow_data_loss: bool) -> dict[str, Tables]:
    """Each model's tables. Nothing is changed if any change is refused."""
    stored = {
        name: (number, Layout.model_validate_json(layout))
        for name, number, layout in db.rows("SELECT model, number, layout FROM models")
    }
    layouts = {name: Layout.of(model) for name, model in models.items()}
    if (losses := _losses(stored, layouts)) and not allow_data_loss:
        raise ConfigError(
            "This config would delete history. Undo the change, or start once with "
            "--allow-data-loss.\n" + "\n".join(losses)
        )
    for loss in losses:
        log.warning("Deleting history, as allowed. %s", loss)
    adopted = {}
    for name, (number, before) in stored.items():
        if name not in models or before.restarted_by(layouts[name]):
            with db.transaction():
                _drop(db, name, number)
        else:
            tables, until = Tables(db, f"model_{number}", models[name]), before.cased_ids_until
            until = None if until is None else last_minute_on_record(tables, until)
            adopted[name] = replace(tables, cased_ids=until is not None)
            after = layouts[name].model_copy(update={"cased_ids_until": until})
            if before != after:
                with db.transaction():
                    _change(tables, name, before, after)
    for name in models:
        if name not in adopted:
            with db.transaction():
                adopted[name] = _create(db, name, models[name])
    return {name: adopted[name] for name in models}


def _losses(stored: Mapping[str, tuple[int, Layout]], layouts: Mapping[str, Layout]) -> list[str]:
    losses = []
    for name, (_, before) in stored.items():
        if name in layouts:
            losses += [f"models.{name}.{loss}" for loss in before.losses(layouts[name])]
        else:
            losses.append(f"models.{name}: It was removed, so all its history goes.")
    return losses


def _create(db: Database, name: str, model: Model) -> Tables:
    number = db.value("SELECT coalesce(max(number), 0) + 1 FROM models")
    layout = text(Layout.of(model).model_dump_json())
    db.run(f"INSERT INTO models VALUES ({text(name)}, {number}, {layout}, '{{}}')")
    db.run(f"CREATE SCHEMA model_{number}")
    tables = Tables(db, f"model_{number}", model)
    tables.create()
    return tables


def _drop(db: Database, name: str, number: int) -> None:
    db.run(f"""
        DROP SCHEMA model_{number} CASCADE;
        DELETE FROM models WHERE model = {text(name)};
        DELETE FROM streams WHERE model = {text(name)}
    """)


def _change(tables: Tables, name: str, before: Layout, after: Layout) -> None:
    db = tables.db
    tables.drop_attributes(before.attributes_not_in(after))
    tables.add_attributes(after.attributes_not_in(before))
    if after.attributes_not_in(before):
        # People who are on record already have the new attribute only in their topic.
        db.run(f"""
            UPDATE streams SET state = json_merge_patch(state, '{{"position": null}}')
            WHERE model = {text(name)} AND stream = 'people'
        """)
    for stream in before.streams.keys() - after.streams.keys():
        db.run(f"""
            DELETE FROM {tables[stream]};
            DELETE FROM streams WHERE model = {text(name)} AND stream = {text(stream)}
        """)
    if not before.counts_alike(after) and not after.flink:
        log.info("Recounting the history of %s under its new settings.", name)
        recount(tables)
    db.run(f"UPDATE models SET layout = {text(after.model_dump_json())} WHERE model = {text(name)}")
