from datetime import UTC, datetime

import pytest

from monitor.sources.kafka.metadata import Bounds, TopicLayout, TopicMetadata
from monitor.sources.kafka.position import PartitionOffset, Position


def second(number):
    return datetime.fromtimestamp(number, UTC)


NOW = second(100)
AT_TEN = {0: PartitionOffset(10, 5000)}
IN_THREE = {0: PartitionOffset(10, 5000, epoch=3)}
CUT = [("truncated", None, second(5), NOW)]


def led(end_of_epoch):
    return Bounds(2, 50, 50, 1000, {3: end_of_epoch})


# The places, the topic's id and bounds now; the offsets after, and the gaps.
CASES = {
    "a first read": ({}, "a", {0: Bounds(0, 9, 9, 1000)}, [0], []),
    "a first read, too late": (
        {}, "a", {0: Bounds(4, 9, 9, 1000)}, [4], [("before_first_read", 4, None, second(1))],
    ),
    "only read records expired": (AT_TEN, "a", {0: Bounds(10, 10, 10, None)}, [10], []),
    "everything expired": (
        AT_TEN, "a", {0: Bounds(30, 30, 30, None)}, [30], [("expired", 20, second(5), NOW)],
    ),
    "a new partition lost its start": (
        AT_TEN, "a", {0: Bounds(0, 10, 10, 0), 1: Bounds(2, 9, 9, 7000)},
        [10, 2], [("expired", 2, None, second(7))],
    ),
    "a shorter log is read anew": (
        AT_TEN, "a", {0: Bounds(3, 8, 8, 0)}, [3], [("truncated", None, second(5), NOW)],
    ),
    "recreated, and longer": (
        AT_TEN, "b", {0: Bounds(0, 50, 50, 9000)}, [0], [("recreated", None, second(5), second(9))],
    ),
    "times that run backwards": (
        AT_TEN, "a", {0: Bounds(11, 20, 20, 2000)}, [11], [("expired", 1, second(2), second(5))],
    ),
    "a wild time": (
        AT_TEN, "a", {0: Bounds(11, 20, 20, 2**62)}, [11], [("expired", 1, second(5), NOW)],
    ),
    "a new leader has all that was read": (IN_THREE, "a", {0: led(10)}, [10], []),
    "cut, and grown past the offset": (IN_THREE, "a", {0: led(7)}, [7], CUT),
    "cut before the epoch began": (IN_THREE, "a", {0: led(0)}, [2], CUT),
    "a released position has no epoch": (AT_TEN, "a", {0: led(7)}, [10], []),
    "missing for now": (AT_TEN, None, {}, [10], []),
}  # fmt: skip


@pytest.mark.parametrize(
    ("places", "topic_id", "bounds", "offsets", "gaps"), CASES.values(), ids=list(CASES)
)
def test_settle(places, topic_id, bounds, offsets, gaps):
    position = Position("a" if places else None, dict(places))
    metadata = TopicMetadata(TopicLayout(topic_id, tuple(bounds)), bounds, at=0)
    assert [(g.cause, g.records, g.start, g.end) for g in position.settle(metadata, NOW)] == gaps
    assert [place.offset for place in position.partitions.values()] == offsets
    restarted = Position.parse(str(position))
    assert restarted == position
    assert restarted.settle(metadata, NOW) == []


MOVES = {
    "a mirror loses nothing": ({0: Bounds(4, 9, 9, 1000)}, []),
    "a fresh topic starts later": ({0: Bounds(0, 9, 9, 8000)}, [(second(5), second(8))]),
    "an empty topic": ({0: Bounds(0, 0, 0, None)}, [(second(5), NOW)]),
    "retention has cut one partition": (
        {0: Bounds(0, 9, 9, 1000), 1: Bounds(3, 9, 9, 7000)},
        [(second(5), second(7))],
    ),
}


@pytest.mark.parametrize(("bounds", "lost"), MOVES.values(), ids=list(MOVES))
def test_a_move_to_another_cluster_starts_at_its_first_records(bounds, lost):
    position = Position("a", dict(AT_TEN), "old")
    gaps = position.settle(
        TopicMetadata(TopicLayout("b", tuple(bounds), None, "new"), bounds, 0), NOW
    )
    assert [(gap.cause, gap.start, gap.end) for gap in gaps] == [("moved", *at) for at in lost]
    assert [p.offset for p in position.partitions.values()] == [b.start for b in bounds.values()]
    assert Position.parse(str(position)).cluster_id == "new"


def settled(position, bounds, unanswered=()):
    layout = TopicLayout("a", (*bounds, *unanswered))
    gaps = position.settle(TopicMetadata(layout, bounds, 0, dict.fromkeys(unanswered, "")), NOW)
    return Position.parse(str(position)), [(gap.cause, gap.records) for gap in gaps]


def test_a_partition_that_answers_late_is_still_read_for_the_first_time():
    position, _ = settled(Position(), {0: Bounds(0, 9, 9, 1000)}, unanswered=[1])
    assert settled(position, {1: Bounds(4, 9, 9, 1000)})[1] == [("before_first_read", 4)]


@pytest.mark.parametrize(("start", "gaps"), [(8, []), (12, [("expired", 2)])])
def test_a_rewind_misses_only_what_was_never_read(start, gaps):
    position = Position("a", dict(AT_TEN))
    position.rewind("again")
    position, found = settled(position, {0: Bounds(4, 20, 20, 1000)})
    assert (position.partitions[0].offset, position.read_before, found) == (4, {0: 10}, [])
    assert settled(position, {0: Bounds(start, 20, 20, 1000)})[1] == gaps
