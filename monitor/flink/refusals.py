"""The settings that a job in pure SQL cannot honour exactly."""

from collections.abc import Iterator

from monitor.config.model import Attribute, Model
from monitor.config.root import Config
from monitor.config.streams import Stream
from monitor.errors import ConfigError
from monitor.flink.folding import can_match

INSTEAD = "Remove it, or use `sample` instead of `flink`."


def check_flink_models(config: Config) -> None:
    lines = [
        f"models.{name}.{key}: {why}"
        for name, model in config.models.items()
        if model.flink
        for key, why in (*_unsupported(model), *_shared_topic(config, name))
    ]
    if lines:
        raise ConfigError("\n".join(lines))


def _unsupported(model: Model) -> Iterator[tuple[str, str]]:
    if model.people:
        yield "people", f"The Flink job joins only outcomes. {INSTEAD}"
    if model.predictions.subject:
        yield (
            "predictions.subject",
            "The Flink job's counts cannot show who repeats. State `repeats` in its place, "
            "or use `sample` instead of `flink`.",
        )
    for name, stream in model.streams.items():
        yield from ((f"{name}.{key}", why) for key, why in _unreadable(stream))
        for field in stream.fields:
            yield from _inside_the_key(name, field)
    for key, attribute in model.attributes.items():
        yield from _inside_the_key(f"attributes.{key}", attribute.field)
        yield from ((f"attributes.{key}.{each}", why) for each, why in _ungrouped(attribute))


def _ungrouped(attribute: Attribute) -> Iterator[tuple[str, str]]:
    if attribute.one_hot:
        yield "one_hot", f"The Flink job reads an attribute from one field. {INSTEAD}"
    if attribute.bins and attribute.unbinned:
        yield "merge", f"Beside `bins`, a Flink job's counts can merge only bins. {INSTEAD}"
    if attribute.bins and attribute.unknown:
        yield (
            "unknown",
            "The Flink job bins every number in `range`, and anything else is (missing) already. "
            "Use `range` in its place, or `sample` instead of `flink`.",
        )


def _unreadable(stream: Stream) -> Iterator[tuple[str, str]]:
    plain = f"The Flink job reads only plain JSON objects. {INSTEAD}"
    for key, given in (
        ("format", stream.format != "json"),
        ("envelope", stream.envelope),
        ("rows", stream.rows),
    ):
        if given:
            yield key, plain
    if stream.time and stream.time.format:
        yield "time.format", f"The Flink job reads only ISO 8601 and epochs. {INSTEAD}"
    if stream.time and stream.time.timezone != "UTC":
        yield "time.timezone", f"The Flink job takes a time without a zone as UTC. {INSTEAD}"
    for field, values in stream.where.items():
        if not all(map(can_match, values)):
            yield f"where.{field}", f"The Flink job cannot match stacked accents. {INSTEAD}"


def _inside_the_key(setting: str, field: str) -> Iterator[tuple[str, str]]:
    if field.startswith("$key."):
        yield setting, f"The Flink job reads `$key` only whole, so not `{field}`. {INSTEAD}"


def _shared_topic(config: Config, name: str) -> Iterator[tuple[str, str]]:
    topics = [each.flink.topic for each in config.models.values() if each.flink]
    topics += [s.topic or "" for each in config.models.values() for s in each.streams.values()]
    if (flink := config.models[name].flink) and topics.count(flink.topic) > 1:
        yield "flink.topic", f"{flink.topic} has another use here. Give each job its own topic."
