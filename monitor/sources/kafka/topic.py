"""One topic, read once for all the streams on it. No I/O."""

from collections import deque
from datetime import datetime

from monitor.sources.kafka import causes
from monitor.sources.kafka.cursor import Cursor, Mark
from monitor.sources.kafka.survey import Survey

NEAR = 50_000
"""A stream this few offsets from a partition's end is kept there, whoever is further back."""


class Topic:
    def __init__(self, name: str, cursors: list[Cursor], caught_up_seconds: float) -> None:
        self.name = name
        self.cursors = cursors
        self.survey: Survey | None = None
        self._caught_up_seconds = caught_up_seconds
        self._marks: deque[Mark] = deque()
        self._held_since: dict[tuple[int, int], float] = {}

    @property
    def reading(self) -> list[Cursor]:
        return [cursor for cursor in self.cursors if cursor.settled]

    def learn(self, survey: Survey, now: datetime) -> None:
        if self.survey is None or self.survey.layout != survey.layout:
            self._marks.clear()
        self.survey = survey
        if not survey.layout.problem:
            self._marks.appendleft(Mark(survey.at, {n: b.end for n, b in survey.bounds.items()}))
        while self._marks and self._marks[-1].at < survey.at - self._caught_up_seconds:
            self._marks.pop()
        # A busy producer always has a transaction open; only the same one, for long, is a fault.
        held = [(n, b.committed) for n, b in survey.bounds.items() if b.committed < b.end]
        self._held_since = {where: self._held_since.get(where, survey.at) for where in held}
        for cursor in self.cursors:
            if not cursor.paused:
                cursor.settle(survey, now)

    def pass_marks(self, now: float) -> bool:
        """Note the ends that each stream has reached. True if one has caught up by that."""
        caught_up = False
        for cursor in self.reading:
            before = self._caught_up(cursor, now)
            cursor.pass_marks(self._marks)
            caught_up |= self._caught_up(cursor, now) and not before
        return caught_up

    def unread(self) -> dict[int, range]:
        """What to read of each partition next.

        Reading from the stream furthest back serves all of them, but would leave the others
        blind while a new model reads its history. So those near the end are served first.
        """
        unread = {}
        if self.survey and (reading := self.reading):
            for partition, bounds in self.survey.bounds.items():
                offsets = {cursor.position.places[partition].offset for cursor in reading}
                near = [offset for offset in offsets if 0 < bounds.committed - offset <= NEAR]
                unread[partition] = range(min(near or offsets), bounds.committed)
        return unread

    def lag(self, cursor: Cursor) -> int | None:
        return (
            cursor.position.behind(self._marks[0].ends) if self._marks and cursor.settled else None
        )

    def problem(self) -> str | None:
        if self.survey is None:
            return None
        long_ago = self.survey.at - self._caught_up_seconds
        held = [partition for (partition, _), since in self._held_since.items() if since < long_ago]
        return self.survey.layout.problem or (
            causes.stuck_transaction(self.name, held) if held else None
        )

    def _caught_up(self, cursor: Cursor, now: float) -> bool:
        return cursor.reached_at is not None and now - cursor.reached_at <= self._caught_up_seconds
