"""Where a model's predictions, outcomes and people are, and how their events are laid out."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, Field, field_validator, model_validator

from monitor.config.sides import Result, Score, Side, Sides
from monitor.config.values import (
    Duration,
    Name,
    Period,
    Settings,
    Several,
    SideValue,
    shorthand_for_field,
)

StreamName = Literal["predictions", "outcomes", "people"]
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Time(Settings):
    field: Name
    format: Name | None = None
    """A strptime format, for times that are neither ISO 8601 nor an epoch."""
    timezone: Name = "UTC"
    """The zone of times that name none."""

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"{name!r} is not a time zone. Use a name such as Europe/Paris."
            ) from None
        return name


class Stream(Settings):
    topic: Topic | None = None
    where: dict[Name, Several[SideValue]] = {}
    """Only events whose fields have one of these values."""
    id: Name | None = None
    time: Annotated[Time, BeforeValidator(shorthand_for_field, Time | str)] | None = None
    """When it happened; by default the Kafka record's time."""
    stale_after: Period | None = None
    """Silence this long is a fault: by default two days, or one and a half cadences."""
    format: Literal["json", "avro", "json_schema"] = "json"
    envelope: Literal["debezium", "cloudevents"] | None = None
    rows: Name | None = None
    """The array in an event that holds one row per decision."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that these settings name."""
        named = (*self.where, self.id, self.time and self.time.field, *self._own_fields())
        return tuple(dict.fromkeys(field for field in named if field))

    def _own_fields(self) -> tuple[str | None, ...]:
        return ()

    @field_validator("format", mode="before")
    @classmethod
    def _not_protobuf(cls, name: object) -> object:
        if str(name).lower() in ("protobuf", "proto"):
            raise ValueError("Protobuf is not supported. Send json, json_schema or avro.")
        return name

    @model_validator(mode="after")
    def _layout_fits(self) -> Self:
        if self.envelope == "debezium" and self.time:
            raise ValueError("Debezium's changes carry their own time. Remove `time`.")
        if self.envelope == "debezium" and self.rows:
            raise ValueError("A Debezium change is one row. Remove `rows`.")
        for field in self.fields:
            if field.partition(".")[0] == "$row" and not self.rows:
                raise ValueError(f"`{field}` needs `rows`. Name the array that holds the rows.")
            if field == "$headers" or field.startswith("$header."):
                raise ValueError(f"`{field}` names no header. Write `$headers.NAME`.")
        return self


class Predictions(Stream):
    subject: Name | None = None
    """Who was decided on, so that one person's retries are not independent evidence."""
    version: Name | None = None
    cadence: Period | None = None
    """For batch scoring: the time between batches."""
    decision: Sides | None = None
    score: Score | None = None

    def _own_fields(self) -> tuple[str | None, ...]:
        deciding = (each.field for each in (self.decision, self.score) if each)
        return self.subject, self.version, *deciding

    @field_validator("envelope")
    @classmethod
    def _not_debezium(cls, envelope: str | None) -> str | None:
        if envelope == "debezium":
            raise ValueError(
                "Debezium is for outcomes and people, since a prediction cannot be retracted. "
                "Flatten the changes with Debezium's ExtractNewRecordState transform."
            )
        return envelope

    @model_validator(mode="after")
    def _something_decides(self) -> Self:
        if self.decision is None and (self.score is None or self.score.cutoff is None):
            raise ValueError("Nothing decides. Give a `decision`, or a `score` with a `cutoff`.")
        return self


class IfMissing(Settings):
    """The result to assume where outcomes are reported only when they go one way."""

    result: Side
    decisions: Literal["favourable", "all"] = "favourable"


class Outcomes(Stream):
    result: Result
    delay: Duration | None = None
    """How long until a prediction's outcome is normally known."""
    if_missing: IfMissing | None = None

    def _own_fields(self) -> tuple[str | None, ...]:
        return (self.result.field,)


class People(Stream):
    """Protected attributes that are kept apart from the predictions."""

    id: Name
    match: Literal["subject", "id"]
    """Which field of a prediction this stream's `id` names."""
