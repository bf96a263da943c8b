"""Copies of the state, written while the agent runs."""

import logging
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

from monitor.config.root import Snapshots
from monitor.ledger.database import LEDGER_FILE, make_private
from monitor.ledger.ledger import Ledger
from monitor.notify.dispatcher import Notifier

log = logging.getLogger(__name__)
NAME = "snapshot-%Y%m%dT%H%M%SZ"
FINISHED = "snapshot-????????T??????Z"


class Snapshotter:
    """Each snapshot is a directory that can stand in for `state_dir`."""

    def __init__(self, settings: Snapshots, ledger: Ledger, notifier: Notifier) -> None:
        self._settings, self._ledger, self._notifier = settings, ledger, notifier
        times = [
            datetime.strptime(path.name, NAME).replace(tzinfo=UTC) for path in self._finished()
        ]
        self.last_at = max(times, default=None)
        self.failed = False

    def write_if_due(self, now: datetime) -> None:
        if self.last_at and abs(now - self.last_at) < self._settings.every:
            return
        draft, finished = self._settings.dir / "unfinished", self._settings.dir / now.strftime(NAME)
        # The ledger's one thread runs this, so after a checkpoint the file is whole and still.
        self._ledger.db.checkpoint()
        try:
            shutil.rmtree(draft, ignore_errors=True)
            make_private(draft)
            shutil.copy(self._ledger.db.path, draft / LEDGER_FILE)
            self._notifier.snapshot(draft)
            with (draft / LEDGER_FILE).open("rb") as copy:
                os.fsync(copy.fileno())
            draft.rename(finished)
            others = [path for path in self._finished() if path != finished]
            # One that a wrong clock dated in the future goes first, or it would stay for good.
            others.sort(key=lambda path: path < finished)
            for old in others[: max(0, len(others) + 1 - self._settings.keep)]:
                shutil.rmtree(old)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            self.failed = True
            log.error("Cannot write a snapshot to %s: %s.", self._settings.dir, error.strerror)
        else:
            self.last_at, self.failed = now, False
            log.info("Wrote the snapshot %s.", finished)

    def _finished(self) -> list[Path]:
        return sorted(self._settings.dir.glob(FINISHED))
