"""What a model's stored rows depend on, and what a change of config does to them."""

from collections.abc import Iterator
from datetime import datetime
from operator import not_
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from monitor.config.attributes import Attribute
from monitor.config.meaning import (
    NEEDS_A_RECOUNT,
    RESTARTS_A_STREAM,
    setting_names,
    settings_by_meaning,
)
from monitor.config.model import UNDO_WITHIN, Model
from monitor.config.streams import Outcomes, People, Predictions
from monitor.config.values import DAY, MINUTE, OR, format_duration, minutes, names_of
from monitor.flink.contract import job_name
from monitor.ledger.measures import measures
from monitor.ledger.rollups import GroupingSets, grouping_sets, joint
from monitor.sources.base import Rewind

PROBABLE = "probabilities "
"""The start of `Attribute.field` for an attribute that is given as probabilities."""
ORIGINS = {"topic", "path"}


class StoredSchema(BaseModel, frozen=True):
    """The settings that a model's stored rows were made under. Times are in minutes.

    A method that takes `new` or `other` compares this schema with that of another config.
    """

    streams: dict[str, dict[str, Any]]
    """Each stream's settings that say which events it holds."""
    sample: float
    flink: str | None
    """The name of the job, which differs with its topic and with all that it counts by."""
    fields: dict[str, str]
    """Each attribute's and segment's field."""
    delay: int
    longest_window: int
    bins: dict[str, tuple[float, ...]]
    cutoff: float | tuple[str, ...] | None
    read: dict[str, tuple[str, str]]
    """The field and the favourable values of the decision, the score and the result."""
    unbinned: dict[str, dict[str, tuple[str | float, ...]]] = {}
    """The settings that keep values out of an attribute's bins, where it has any."""
    cased_ids_until: int | None = 2**31 - 1
    """The last minute of the rows that fairmon 0.1 stored, when a UUID kept its case."""
    numbers: dict[str, str] = {}
    """The field of each count, weight and amount, under a key such as `predictions.count`."""
    sums: dict[str, float | None] = {}
    """Each measure, and each amount's cap."""
    sets: GroupingSets = ()
    """The grouping sets, unless one cell holds all factors."""
    retention: int | None = None
    """How long a prediction is kept. Releases before 0.3 did not store this."""
    added: dict[str, Any] = {}
    """The given settings of `meaning.ADDED` that the counts are derived by."""
    has_levels: Annotated[bool, Field(exclude_if=not_)] = False
    """Whether the predictions have a column for each event's own time."""
    subject: str | None = None
    """The field of the predictions' subject, or "". Releases before 0.3 did not store this."""
    earlier: tuple[tuple[datetime, "StoredSchema"], ...] = ()
    """The schemas that can still be returned to, oldest first, each with when it was replaced."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return the schema that a model's settings call for."""
        score = None if model.predictions.decision else model.predictions.score
        return cls(
            streams={
                name: stream.model_dump(mode="json", include=_identity(), exclude_defaults=True)
                for name, stream in model.streams.items()
            },
            sample=model.sample,
            flink=job_name(model) if model.flink else None,
            fields={name: _source(attribute) for name, attribute in model.factors.items()},
            delay=minutes(model.delay),
            longest_window=minutes(model.windows[-1].length),
            retention=minutes(model.retention),
            bins={name: attribute.bins for name, attribute in model.factors.items()},
            unbinned={
                name: {
                    "range": attribute.range or (),
                    "unknown": attribute.unknown or (),
                    "merge": attribute.unbinned,
                }
                for name, attribute in model.factors.items()
                if attribute.bins and (attribute.range or attribute.unknown or attribute.unbinned)
            },
            cased_ids_until=None,
            has_levels=model.has_levels,
            subject=model.predictions.subject or "",
            added=settings_by_meaning(model, NEEDS_A_RECOUNT, only_added=True),
            numbers={
                f"{name}.{number}": field
                for name, stream in model.streams.items()
                for number, field in stream.numbers.items()
            },
            sums=dict.fromkeys(part for measure in measures(model) for part in measure.parts)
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
        """Return the settings whose change in `new` makes the model start afresh."""
        changed = [key for key in ("sample", "flink") if getattr(self, key) != getattr(new, key)]
        for stream in self.streams.keys() & new.streams.keys():
            before, after = self.streams[stream], new.streams[stream]
            changed += [
                f"{stream}.{key}"
                for key in (_identity() if new.flink else _identity() - ORIGINS)
                if not _same_setting(key, before.get(key), after.get(key))
            ]
        # A field may be renamed, and sides may be mended. Both at once would judge the old field's
        # values by the new one's meaning: `repaid: true` would become `defaulted: true`.
        changed += [
            key
            for key in self.read.keys() & new.read.keys()
            if self.read[key][1] != new.read[key][1]
            and not _same_field(self.read[key][0], new.read[key][0])
        ]
        return sorted([*changed, new._deciding] if self._lacks_what_decides(new) else changed)

    @property
    def _deciding(self) -> str:
        """The key of the setting that gives decisions: a `decision`, or a `score` with a cutoff."""
        return "predictions.decision" if self.cutoff is None else "predictions.score"

    def _lacks_what_decides(self, new: Self) -> bool:
        """Return whether `new` decides by a decision or a score that the stored rows lack."""
        return new._deciding in new.read and new._deciding not in self.read

    def lacks_subject(self, new: Self) -> bool:
        """Return whether `new` names a subject that the stored predictions were read without.

        Each of those would pass for another person, and so for more evidence than it is.
        """
        is_known = self.subject is not None
        return bool(new.subject) and is_known and not _same_field(self.subject, new.subject)

    def attributes_not_in(self, other: Self) -> list[str]:
        """Return the attributes and segments that `other` lacks, or reads from another field."""
        return [
            name
            for name, field in self.fields.items()
            if not _same_field(other.fields.get(name), field)
        ]

    def numbers_not_in(self, other: Self) -> list[str]:
        """Return the counts, weights and amounts that `other` lacks, or reads from elsewhere."""
        return [
            key
            for key, field in self.numbers.items()
            if not _same_field(other.numbers.get(key), field)
        ]

    def streams_replaced(self, new: Self, start: "StoredSchema") -> set[str]:
        """Return the streams whose stored events go when `new` is reached from `start`.

        Those are the removed streams, and any that was added after `start` and is read otherwise.
        """
        read_otherwise = {key.partition(".")[0] for key in self.restarted_by(new)}
        added = self.streams.keys() - start.streams.keys()
        return (self.streams.keys() - new.streams.keys()) | (added & read_otherwise)

    def rewinds(self, new: Self) -> dict[str, Rewind]:
        """Return the streams that must be read from their earliest record under `new`, and why.

        A stream is read `again` if its stored rows lack something that `new` needs, and has `moved`
        if its topic or path is another.
        """
        lacking = {key.partition(".")[0] for key in new.numbers_not_in(self)}
        if new.attributes_not_in(self):
            lacking |= {"predictions", "people"}
        if self._lacks_what_decides(new) or self.lacks_subject(new):
            lacking.add("predictions")
        rewinds: dict[str, Rewind] = dict.fromkeys(sorted(lacking), "again")
        return rewinds | dict.fromkeys(self.moved(new), "moved")

    @property
    def topics(self) -> dict[str, str]:
        """Each stream's topic or path."""
        return {name: self.streams[name].get(self.origin_key(name), "") for name in self.streams}

    def origin_key(self, stream: str) -> str:
        """Return the setting that says where a stream is read from."""
        return "path" if "path" in self.streams[stream] else "topic"

    def moved(self, new: Self) -> list[str]:
        """Return the streams whose topic or path is another in `new`."""
        return [
            stream
            for stream, settings in new.streams.items()
            if self.topics.get(stream)
            and any(self.streams[stream].get(key) != settings.get(key) for key in ORIGINS)
        ]

    def losses(self, new: Self) -> list[str]:
        """Return what going over to `new` would delete, each as `setting: consequence`."""
        causes = {"flink": "It or a setting that its job counts by"}
        losses = [
            f"{key}: {causes.get(key, 'It')} changed, so the model starts afresh."
            for key in self.restarted_by(new)
        ]
        losses += [
            f"{key}: It was removed or reads another field, so its history is deleted."
            for key in (
                *(f"attributes.{name}" for name in self.attributes_not_in(new)),
                *self.numbers_not_in(new),
            )
        ]
        losses += [
            f"{stream}: They were removed, so those on record are deleted."
            for stream in self.streams
            if stream not in new.streams
        ]
        return losses + [
            f"{key} reached back {format_duration(was * MINUTE)}, so the oldest predictions are "
            "deleted."
            for key, was in self._shortened_by(new)
        ]

    def _shortened_by(self, new: Self) -> Iterator[tuple[str, int]]:
        """Yield the settings for which `new` keeps predictions less long, with their old reach."""
        if new._minutes_kept >= self._minutes_kept:
            return
        if new.delay < self.delay:
            yield "outcomes.delay: It", self.delay
        if new.longest_window < self.longest_window:
            yield "windows: It", self.longest_window
        if new.delay >= self.delay and new.longest_window >= self.longest_window:
            yield "checks: A `baseline`", self._minutes_kept - minutes(DAY)

    @property
    def _minutes_kept(self) -> int:
        """The retention, worked out from the delay and the windows if it was not stored."""
        return self.retention or self.delay + self.longest_window + minutes(DAY)

    def starting_point(self, new: Self, now: datetime) -> "StoredSchema":
        """Return the schema that a change to `new` is measured from, which is usually this one.

        If `new` loses nothing of a recent schema, the change only undoes what was added since. It
        is then measured from that schema, and needs no consent.
        """
        newest_first: list[StoredSchema] = [self, *(old for _, old in reversed(self._recent(now)))]
        return next((schema for schema in newest_first if not schema.losses(new)), self)

    def followed_by(self, new: Self, now: datetime) -> Self:
        """Return `new`, remembering this schema so that the change can be undone."""
        # An older release's schema must not look as if it had kept less than the config says.
        retention = self.retention or new.retention
        replaced = now, self.model_copy(update={"earlier": (), "retention": retention})
        return new.model_copy(update={"earlier": (*self._recent(now), replaced)})

    def _recent(self, now: datetime) -> list[tuple[datetime, "StoredSchema"]]:
        """Return the earlier schemas that were replaced recently enough to be returned to."""
        return [(at, schema) for at, schema in self.earlier if now - at < UNDO_WITHIN]

    def counts_alike(self, new: Self) -> bool:
        """Return whether the stored counts stay right under `new`, so that no recount is needed."""
        derived = {"delay", "bins", "unbinned", "cutoff", "sums", "sets", "added"}
        return self.model_dump(include=derived) == new.model_dump(include=derived) and not (
            self.streams.keys() ^ new.streams.keys()
            or self.restarted_by(new)
            or self.attributes_not_in(new)
            or self.numbers_not_in(new)
            or new.numbers_not_in(self)
        )


def _identity() -> set[str]:
    """Return the settings that say which events a stream holds.

    Events that are read under other values of these are other events, unless only the stream moved.
    """
    kinds = (Predictions, Outcomes, People)
    return {name for kind in kinds for name in setting_names(kind, RESTARTS_A_STREAM)}


def _same_field(before: str | None, after: str | None) -> bool:
    """Return whether two settings read the same field, allowing for a field's several names.

    A list of names stays the same field while it keeps one of them.
    """
    if before == after or not (before and after):
        return before == after
    # As `Attribute.field` writes several fields. Probabilities are stored in that order.
    old, new = (
        [set(names_of(field)) for field in written.removeprefix(PROBABLE).split(", ")]
        for written in (before, after)
    )
    if len(old) != len(new) or before.startswith(PROBABLE) != after.startswith(PROBABLE):
        return False
    if before.startswith(PROBABLE):
        return all(a & b for a, b in zip(old, new, strict=True))
    return all(any(a & b for b in new) for a in old)


def _same_setting(key: str, before: Any, after: Any) -> bool:
    """Return whether a stream's setting means the same before and after a change of config."""
    if key == "time" and before and after:
        rest_alike = before | {"field": ""} == after | {"field": ""}
        return rest_alike and _same_field(before["field"], after["field"])
    return _same_field(before, after) if key in ("id", "version", "rows") else before == after


def _source(attribute: Attribute) -> str:
    """Return the field that an attribute is read from, marked if it is read as a date of birth.

    The mark is needed because `born` stores an age, where `field` stores the value itself.
    """
    if attribute.born:
        return OR.join(f"born {name}" for name in names_of(attribute.field))
    return attribute.field
