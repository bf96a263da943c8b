"""What a model's stored rows depend on, and what a change of config does to them."""

from typing import Any, Self

from pydantic import BaseModel

from monitor.config.attributes import Attribute
from monitor.config.model import Model
from monitor.config.values import MINUTE, OR, format_duration, minutes, names_of
from monitor.flink.contract import job_name
from monitor.keys import keys
from monitor.ledger.measures import measures
from monitor.ledger.rollups import GroupingSets, grouping_sets, joint
from monitor.sources.base import Rewind

PROBABLE = "probabilities "
IDENTITY = {"topic", "id", "time", "version", "where", "rows", "columns", "match"}
"""Events read under other values of these are not the same events, unless only the topic moved."""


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
            fields={name: _source(of) for name, of in model.factors.items()},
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
            changed += [
                f"{stream}.{key}"
                for key in (IDENTITY if new.flink else IDENTITY - {"topic"})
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
        deciding = "predictions.decision" if new.cutoff is None else "predictions.score"
        has_it = deciding in self.read or deciding not in new.read
        return sorted(changed if has_it else [*changed, deciding])

    def attributes_not_in(self, other: Self) -> list[str]:
        return [
            name
            for name, field in self.fields.items()
            if not _same_field(other.fields.get(name), field)
        ]

    def numbers_not_in(self, other: Self) -> list[str]:
        return [
            key
            for key, field in self.numbers.items()
            if not _same_field(other.numbers.get(key), field)
        ]

    def rewinds(self, new: Self) -> dict[str, Rewind]:
        """The streams that must go back to their topic's earliest record."""
        lacking = {key.partition(".")[0] for key in new.numbers_not_in(self)}
        if new.attributes_not_in(self):
            lacking |= {"predictions", "people"}
        rewinds: dict[str, Rewind] = dict.fromkeys(sorted(lacking), "again")
        return rewinds | dict.fromkeys(self.moved(new), "moved")

    def moved(self, new: Self) -> list[str]:
        """The streams that go from one topic to another."""
        return [
            stream
            for stream, settings in new.streams.items()
            if self.streams.get(stream, {}).get("topic") not in (None, settings.get("topic"))
        ]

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
        derived = {"delay", "bins", "unbinned", "cutoff", "sums", "sets"}
        return self.model_dump(include=derived) == new.model_dump(include=derived) and not (
            self.streams.keys() ^ new.streams.keys()
            or self.attributes_not_in(new)
            or self.numbers_not_in(new)
            or new.numbers_not_in(self)
        )


def _same_field(before: str | None, after: str | None) -> bool:
    """A list of names stays the same field while it keeps one of them."""
    if before == after or not (before and after):
        return before == after
    # As `Attribute.field` writes several fields. Probabilities are stored in that order.
    old, new = (
        [set(names_of(field)) for field in each.removeprefix(PROBABLE).split(", ")]
        for each in (before, after)
    )
    if len(old) != len(new) or before.startswith(PROBABLE) != after.startswith(PROBABLE):
        return False
    if before.startswith(PROBABLE):
        return all(a & b for a, b in zip(old, new, strict=True))
    return all(any(a & b for b in new) for a in old)


def _same_setting(key: str, before: Any, after: Any) -> bool:
    if key == "time" and before and after:
        rest_alike = before | {"field": ""} == after | {"field": ""}
        return rest_alike and _same_field(before["field"], after["field"])
    return _same_field(before, after) if key in ("id", "version", "rows") else before == after


def _source(attribute: Attribute) -> str:
    """What `born` stores of a field is not what `field` does."""
    if attribute.born:
        return OR.join(f"born {name}" for name in names_of(attribute.field))
    return attribute.field
