"""The clock that ages events, which a wrong wall clock cannot move forward."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from monitor.config.model import DAY
from monitor.keys import keys
from monitor.ledger.sql import EPOCH


@keys("time doubted_for")
class StoredClock(BaseModel):
    """It advances with running time, or to the newest prediction, and never past the wall clock.

    It never goes back either: outcomes that arrived meanwhile would look old afterwards.
    """

    time: datetime = EPOCH
    doubted_for: timedelta = timedelta(0)
    """The running time that must still pass before anything is deleted by it."""

    def run(self, elapsed: timedelta, wall: datetime) -> None:
        self.doubted_for = max(self.doubted_for - elapsed, timedelta(0))
        if self.time != EPOCH:
            self.time = max(self.time, min(wall, self.time + elapsed))

    def see(self, prediction: datetime, wall: datetime, retention: timedelta) -> None:
        before, self.time = self.time, max(self.time, min(wall, prediction))
        # A model that shares a wrong clock with its sidecar confirms it. So a leap that would
        # delete all history leaves a day to put the clock right.
        if before != EPOCH and self.time - before > retention:
            self.doubted_for = DAY

    def read(self, wall: datetime) -> datetime:
        return min(self.time, wall)
