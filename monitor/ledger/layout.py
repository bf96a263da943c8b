"""What a model's stored rows depend on, and what a change of config does to them."""

from typing import Any, Self

from pydantic import BaseModel

from monitor.config.model import Model
from monitor.config.values import MINUTE, format_duration, minutes
from monitor.flink.contract import job_name
from monitor.keys import keys

IDENTITY = {"topic", "id", "time", "version", "where", "rows", "match"}
"""Events read under other values of these are not the same events."""


@keys(
    "streams sample flink fields delay longest_window bins cutoff read", "unbinned cased_ids_until"
)
class Layout(BaseModel, frozen=True):
    streams: dict[str, dict[str, Any]]
    sample: float
    flink: str | None
    """The name of the job, which differs with its topic and with all that it counts by."""
    fields: dict[str, str]
    """Each attribute's field."""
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
            fields={name: attribute.field for name, attribute in model.attributes.items()},
            delay=minutes(model.delay),
            longest_window=minutes(model.windows[-1].length),
            bins={name: attribute.bins for name, attribute in model.attributes.items()},
            unbinned={
                name: {"range": of.range or (), "unknown": of.unknown or (), "merge": of.unbinned}
                for name, of in model.attributes.items()
                if of.bins and (of.range or of.unknown or of.unbinned)
            },
            cased_ids_until=None,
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
        return sorted(changed if deciding in self.read else [*changed, deciding])

    def attributes_not_in(self, other: Self) -> list[str]:
        return [name for name, field in self.fields.items() if other.fields.get(name) != field]

    def losses(self, new: Self) -> list[str]:
        """What going over to `new` would delete, as `key: consequence`."""
        causes = {"flink": "It or a setting that its job counts by"}
        losses = [
            f"{key}: {causes.get(key, 'It')} changed, so the model starts afresh."
            for key in self.restarted_by(new)
        ]
        losses += [
            f"attributes.{name}: It was removed or reads another field, so its history goes."
            for name in self.attributes_not_in(new)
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
        return self.model_dump(include=derived) == new.model_dump(include=derived)
