"""What a check of change compares with: the time before, a pinned period, or a champion."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from monitor.config.values import Name, Period, Settings, format_duration

USUAL = timedelta(days=28)
"""The default length, and how much of a champion's past stands for it once it has stopped."""
Day = Annotated[date, Field(gt=date(1970, 1, 1), lt=date(4000, 1, 1))]


class Baseline(Settings):
    length: Period | None = None
    """This long before each window. `baseline: 28d` is short for it."""
    first: Day | None = Field(None, alias="from")
    end: Day | None = Field(None, alias="to")
    """With `from`, a pinned period in UTC, up to but without this day."""
    version: Name | None = None
    """The champion, against which every other version is judged."""

    @property
    def span(self) -> tuple[int, int] | None:
        """A pinned period's minutes."""
        if not (self.first and self.end):
            return None
        days = (datetime.combine(day, time(), UTC) for day in (self.first, self.end))
        start, end = (int(each.timestamp()) // 60 for each in days)
        return start, end

    def __str__(self) -> str:
        if self.length:
            return f"the {format_duration(self.length)} before"
        return f"version {self.version}" if self.version else f"{self.first} to {self.end}"

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        kinds = sum(map(bool, (self.length, self.first or self.end, self.version)))
        if kinds != 1 or bool(self.first) != bool(self.end):
            raise ValueError("Give a length such as 28d, or {from, to}, or {version: v1}.")
        if self.first and self.end and self.first >= self.end:
            raise ValueError("`from` must be before `to`.")
        return self


def _shorthand_for_length(value: Any) -> Any:
    return {"length": value} if isinstance(value, str | int | timedelta) else value


BaselineSetting = Annotated[Baseline, BeforeValidator(_shorthand_for_length, Baseline | str)]
