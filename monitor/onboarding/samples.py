"""What `check` reads for a model: a sample of each of its streams."""

from monitor.config.model import Model
from monitor.config.root import Kafka
from monitor.config.streams import StreamName
from monitor.events.decode import Decoder
from monitor.offline.history import History
from monitor.onboarding.reading import Reading, sample_file, sample_topic


def from_topics(kafka: Kafka, model: Model, limit: int) -> dict[StreamName, Reading]:
    readings: dict[StreamName, Reading] = {}
    for name, stream in model.streams.items():
        since = readings["predictions"].first if name == "outcomes" else None
        readings[name] = sample_topic(kafka, stream.topic or "", limit, since)
    return readings


def from_files(history: History, limit: int) -> dict[StreamName, Reading]:
    readings = {}
    for stream in history.model.streams:
        place: StreamName = stream if getattr(history, stream) else "predictions"
        together = list(dict.fromkeys([place, stream]))
        parts = history.parts(together, set(Decoder(history.model, stream).fields))
        readings[stream] = sample_file(str(getattr(history, place)), parts, limit)
    return readings
