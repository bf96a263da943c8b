"""What the job and the agent agree on: names, the counts topic, and what SQL cannot honour."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from datetime import timedelta

from monitor.config.attributes import Attribute
from monitor.config.model import DAY, Model
from monitor.config.root import Config, Kafka
from monitor.config.streams import Stream, StreamName
from monitor.config.values import minutes, names_of
from monitor.errors import ConfigError, InputError
from monitor.flink.sql import can_match
from monitor.sources.kafka.client import Connection
from monitor.sources.kafka.metadata import Observer
from monitor.sources.kafka.producer import create_topic

FORMAT = 1
"""Raise it when the job's records or state change, so that an older job's counts are refused."""
COMPACTION_LAG = timedelta(hours=1)
"""Until a record is this old, compaction leaves every transaction whole."""
MILLISECOND = timedelta(milliseconds=1)
LASTING = ("retention.ms", "delete.retention.ms", "min.compaction.lag.ms")
"""Topic settings for which a longer time does no harm."""
INSTEAD = "Remove it, or use `sample` instead of `flink`."
ONLY_COUNTS = f"The Flink job counts each event as one, and sums no numbers. {INSTEAD}"


def counts_topic(model: Model) -> str:
    assert model.flink, "Only a model with `flink` has a job."
    return model.flink.topic


def job_id(model: Model) -> str:
    """Differs between two models if their jobs would count differently."""
    predictions = model.predictions
    deciding = predictions.decision or predictions.score
    settings = {
        "format": FORMAT,
        "streams": {
            name: [each.topic, each.id, each.time and each.time.field]
            for name, each in model.streams.items()
        },
        "where": {
            name: {field: sorted(values) for field, values in each.where.items()}
            for name, each in model.streams.items()
        },
        "version": predictions.version,
        "decision": deciding and deciding.field,
        "cutoff": None if predictions.decision else predictions.score and predictions.score.cutoff,
        "result": model.result and model.result.field,
        "attributes": {name: [each.field, each.bins] for name, each in model.attributes.items()},
        "sample": model.sample_below,
        "minutes": [minutes(model.delay), minutes(model.retention)],
    }
    # Only where given: a released job's id has no range, and must stay as it is.
    ranges = {
        name: of.range
        for name, of in model.attributes.items()
        if of.range != of.default_range(name)
    }
    if ranges:
        settings["ranges"] = ranges
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


def job_name(model: Model) -> str:
    return f"fairmon-{counts_topic(model)}-{job_id(model)}"


def consumer_group(model: Model, stream: StreamName) -> str:
    """Where the job commits how far its checkpoints have come. Streams may share a topic."""
    return f"{job_name(model)}-{stream}"


def lifetime(model: Model) -> timedelta:
    """How long after its last write a row may matter. An event may be a day ahead of the clock."""
    return model.retention + DAY


def topic_settings(model: Model) -> dict[str, str]:
    kept = str(lifetime(model) // MILLISECOND)
    return {
        "cleanup.policy": "compact,delete",
        "retention.ms": kept,
        "retention.bytes": "-1",
        # A count that falls to zero is a tombstone, which an agent that was away must still see.
        "delete.retention.ms": kept,
        "min.compaction.lag.ms": str(COMPACTION_LAG // MILLISECOND),
    }


def topic_fault(model: Model, partitions: int, found: Mapping[str, str]) -> str | None:
    """Why a topic with these settings could lose counts or split a transaction."""
    topic = counts_topic(model)
    if partitions != 1:
        return (
            f"The counts topic {topic} must have one partition. "
            "Name a new `flink.topic`, and make it with `fairmon flink --create-topic`."
        )
    if needed := ", ".join(_unmet(topic_settings(model), found)):
        return f"The counts topic {topic} could lose counts. Set its {needed}."
    return None


def _unmet(wanted: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    policy = found["cleanup.policy"]
    deleting = ("retention.ms", "retention.bytes") if "delete" in policy else ()
    compacting = ("delete.retention.ms", "min.compaction.lag.ms") if "compact" in policy else ()
    for key in (*deleting, *compacting):
        has = int(found[key])
        if not (has == -1 or (key in LASTING and has >= int(wanted[key]))):
            yield f"{key}={wanted[key]}"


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
    if model.segments:
        yield "segments", f"The Flink job counts no segments. {INSTEAD}"
    if model.predictions.score and model.predictions.score.probability:
        yield "predictions.score.probability", ONLY_COUNTS
    for name, stream in model.streams.items():
        yield from ((f"{name}.{key}", ONLY_COUNTS) for key in stream.numbers)
        yield from ((f"{name}.{key}", why) for key, why in _unreadable(stream))
        for field in stream.fields:
            yield from _inside_the_key(name, field)
    for key, attribute in model.attributes.items():
        yield from _inside_the_key(f"attributes.{key}", attribute.field)
        yield from ((f"attributes.{key}.{each}", why) for each, why in _ungrouped(attribute))


def _ungrouped(attribute: Attribute) -> Iterator[tuple[str, str]]:
    if attribute.probabilities:
        yield "probabilities", ONLY_COUNTS
    if attribute.born:
        yield "born", f"The Flink job works out no ages. {INSTEAD}"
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
    if len(names_of(field)) > 1:
        yield setting, f"The Flink job reads a field under one name, not `{field}`. {INSTEAD}"
    elif field.startswith("$key."):
        yield setting, f"The Flink job reads `$key` only whole, so not `{field}`. {INSTEAD}"


def _shared_topic(config: Config, name: str) -> Iterator[tuple[str, str]]:
    topics = [each.flink.topic for each in config.models.values() if each.flink]
    topics += [s.topic or "" for each in config.models.values() for s in each.streams.values()]
    if (flink := config.models[name].flink) and topics.count(flink.topic) > 1:
        yield "flink.topic", f"{flink.topic} has another use here. Give each job its own topic."


def ensure_topic(model: Model, kafka: Kafka) -> bool:
    """Create it, or check the one that is there. True if it is new."""
    topic = counts_topic(model)
    if create_topic(kafka, topic, configs=topic_settings(model)):
        return True
    with Connection(kafka) as connection:
        observer = Observer(connection)
        partitions = observer.metadata([topic])[topic].layout.partitions
        if fault := topic_fault(model, len(partitions), observer.settings(topic)):
            raise InputError(fault)
    return False
