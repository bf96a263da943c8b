"""Keeping recurring work cheap, by resting in proportion to how long it took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta


class Pacer:
    """Says when a job is due again, so that the job takes no more than a share of one core."""

    def __init__(self, share_of_a_core: float, max_pause: timedelta) -> None:
        self._share, self._max_pause_seconds = share_of_a_core, max_pause.total_seconds()
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def make_due(self) -> None:
        self._due_at = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Time one run of the job, and set when the next is due. An early run adds its pause."""
        start = time.monotonic()
        yield
        pause = (time.monotonic() - start) / self._share
        self._due_at = min(max(self._due_at, start) + pause, start + self._max_pause_seconds)
