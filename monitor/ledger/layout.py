"""What a model's stored rows depend on, and what a change of config does to them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from pydantic import BaseModel

from monitor.config.model import Model
from monitor.config.values import MINUTE, format_duration, minutes
from monitor.errors import ConfigError
from monitor.flink.contract import job_name
from monitor.keys import keys
from monitor.ledger.cells import recount
from monitor.ledger.database import Database, text
from monitor.ledger.measures import measures
from monitor.ledger.rollups import GroupingSets, grouping_sets, joint
from monitor.ledger.schema import Tables
from monitor.ledger.uuids import last_minute_on_record

IDENTITY = {"topic", "id", "time", "version", "where", "rows", "match"}
"""Events read under other values of these are not the same events."""


@keys(
    "streams sample flink fields delay longest_window bins cutoff read",
    "unbinned cased_ids_until numbers sums sets",
)
class Layout(BaseModel, frozen=True):
    streams: dict[str, dict[str, Any]]
    sample: float
    flink: str | None
    """The name of the job, which differs with its topic and with all that it counts by."""
    fields: dict[str, str]
    """Each attribute's and segment's field."""
    delay: int
    longest_window: int
    bins: dict[str, tuple[float, ...]]
    cutoff: float | None
    read: dict[str, tuple[str, str]]
    """For the decision, the score and the result: its field, and which values are favourable."""
    unbinned: dict[str, dict[str, tuple[str | float, ...]]] = {}
    """For each attribute where some do: the settings that keep values out of its bins."""
    cased_ids_until: int | None = 2**31 - 1
    """The last minute of the rows that fairmon 0.1 stored, when a UUID kept its case."""
    numbers: dict[str, str] = {}
    """The field of each count, weight and amount, under a key such as `predictions.count`."""
    sums: dict[str, float | None] = {}
    """Each measure, and each amount's cap."""
    sets: GroupingSets = ()
    """The grouping sets, unless one cell holds all factors."""

    @classmethod
    def of(cls, model: Model) -> Self:
        score = None if model.predictions.decision else model.predictions.score
        return cls(
            streams={
                name: stream.model_dump(mode="json", include=IDENTITY, exclude_defaults=True)
                for name, stream in model.streams.items()
            },
            sample=model.sample,
            flink=job_name(model) if model.flink else None,
            fields={name: attribute.field for name, attribute in model.factors.items()},
            delay=minutes(model.delay),
            longest_window=minutes(model.windows[-1].length),
            bins={name: attribute.bins for name, attribute in model.factors.items()},
            unbinned={
                name: {"range": of.range or (), "unknown": of.unknown or (), "merge": of.unbinned}
                for name, of in model.factors.items()
                if of.bins and (of.range or of.unknown or of.unbinned)
            },
            cased_ids_until=None,
            numbers={
                f"{name}.{number}": field
                for name, stream in model.streams.items()
                for number, field in stream.numbers.items()
            },
            sums=dict.fromkeys(each.name for each in measures(model))
            | {
                name: stream.amount.cap
                for name, stream in (("cap", model.predictions), ("actual cap", model.outcomes))
                if stream and stream.amount
            },
            sets=() if grouping_sets(model) == joint(model) else grouping_sets(model),
            cutoff=score.cutoff if score else None,
            read={
                key: (setting.field, setting.model_dump_json(include={"favourable"}))
                for key, setting in (
                    ("predictions.decision", model.predictions.decision),
                    ("predictions.score", model.predictions.score),
                    ("outcomes.result", model.outcomes.result if model.outcomes else None),
                )
                if setting
            },
        )

    def restarted_by(self, new: Self) -> list[str]:
        """The changed settings that start the model afresh."""
        changed = [key for key in ("sample", "flink") if getattr(self, key) != getattr(new, key)]
        for stream in self.streams.keys() & new.streams.keys():
            before, after = self.streams[stream], new.streams[stream]
            changed += [f"{stream}.{key}" for key in IDENTITY if before.get(key) != after.get(key)]
        # A field may be renamed, and sides may be mended. Both at once would judge the old field's
        # values by the new one's meaning: `repaid: true` would become `defaulted: true`.
        changed += [
            key
            for key in self.read.keys() & new.read.keys()
            if all(a != b for a, b in zip(self.read[key], new.read[key], strict=True))
        ]
        deciding = "predictions.decision" if new.cutoff is None else "predictions.score"
        has_it = deciding in self.read or deciding not in new.read
        return sorted(changed if has_it else [*changed, deciding])

    def attributes_not_in(self, other: Self) -> list[str]:
        return [name for name, field in self.fields.items() if other.fields.get(name) != field]

    def numbers_not_in(self, other: Self) -> list[str]:
        return [key for key, field in self.numbers.items() if other.numbers.get(key) != field]

    def losses(self, new: Self) -> list[str]:
        """What going over to `new` would delete, as `key: consequence`."""
        causes = {"flink": "It or a setting that its job counts by"}
        losses = [
            f"{key}: {causes.get(key, 'It')} changed, so the model starts afresh."
            for key in self.restarted_by(new)
        ]
        losses += [
            f"{key}: It was removed or reads another field, so its history goes."
            for key in (
                *(f"attributes.{name}" for name in self.attributes_not_in(new)),
                *self.numbers_not_in(new),
            )
        ]
        losses += [
            f"{stream}: They were removed, so those on record go."
            for stream in self.streams
            if stream not in new.streams
        ]
        for key, before, after in (
            ("outcomes.delay", self.delay, new.delay),
            ("windows", self.longest_window, new.longest_window),
        ):
            if after < before:
                was = format_duration(before * MINUTE)
                losses.append(f"{key}: It reached back {was}, so the oldest predictions go.")
        return losses

    def counts_alike(self, new: Self) -> bool:
        """Whether each stored prediction stays in its cell."""
        derived = {"streams", "fields", "delay", "bins", "unbinned", "cutoff"}
        derived |= {"numbers", "sums", "sets"}
        return self.model_dump(include=derived) == new.model_dump(include=derived)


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
    for key in before.numbers_not_in(after):
        tables.drop_number(*key.split("."))
    for key in after.numbers_not_in(before):
        tables.add_number(*key.split("."))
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
