import pytest

from monitor.sources.base import StreamKey, Subscription
from monitor.sources.kafka.buffer import MAX_BYTES, MAX_RECORDS, Buffer

# Streams, and the topics that they are spread over; then the buffer's size, in that of one stream.
CASES = {
    "a few on one topic": (49, 1, 1),
    "fifty": (50, 1, 2),
    "ever so many": (1000, 1, 4),
    "many on their own topics": (200, 200, 1),
}


@pytest.mark.parametrize(("streams", "topics", "depth"), CASES.values(), ids=list(CASES))
def test_only_a_much_shared_topic_deepens_the_buffer(streams, topics, depth):
    subscriptions = {
        StreamKey(f"m{n}", "predictions"): Subscription(f"t{n % topics}", None)
        for n in range(streams)
    }
    buffer = Buffer(subscriptions, lambda: None, 120, "Silent.")
    assert buffer.room() == (depth * MAX_RECORDS, depth * MAX_BYTES)
