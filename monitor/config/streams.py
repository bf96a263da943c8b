"""Where a model's events are, and how they are laid out."""

import re
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from monitor.config.levels import POSITION
from monitor.config.sides import Decision, Result, Score, Side
from monitor.config.values import (
    Duration,
    FieldName,
    Name,
    PositiveDuration,
    Settings,
    Several,
    SideValue,
    names_of,
    shorthand_for_field,
)

TABLES = ("debezium", "connect")
TENSOR_ROWS = "$rows"
"""Where an Open Inference event holds its rows, once it is opened."""

StreamName = Literal["predictions", "outcomes", "people"]
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


def is_glob(path: str) -> bool:
    return bool(re.search(r"[*?\[]", path))


def _local_path(path: str) -> str:
    if "://" in path:
        raise ValueError("This must be on a local or mounted file system. Mount it, or copy it.")
    if path.startswith("~"):
        raise ValueError("Only a shell expands `~`. Write ${HOME} in its place.")
    if not path.isprintable():
        raise ValueError("This holds a character that cannot be shown. Remove it.")
    return str(PurePath(path))


class Amount(Settings):
    field: FieldName
    """The field that holds the amount."""
    cap: Annotated[float, Field(gt=0)] | None = None
    """The largest size that an amount counts as, so that one wild value cannot blind a check. With
    a cap of 100, 250 counts as 100 and -250 as -100."""


class PredictedAmount(Amount):
    favourable: Literal["high", "low"]
    """Which end is good for the person: `high` for a credit limit, or `low` for a price."""


class Time(Settings):
    field: FieldName
    """The field that holds the time."""
    format: Name | None = None
    """How the time is written, in strptime codes such as `%d/%m/%Y`. ISO 8601 and epoch times need
    no format."""
    timezone: Name = "UTC"
    """The time zone of times that do not name one, such as `Europe/Paris`."""

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("This is not a time zone. Use a name such as Europe/Paris.") from None
        return name


class Stream(Settings):
    topic: Topic | None = None
    """The Kafka topic that holds the events."""
    path: Annotated[Name, AfterValidator(_local_path)] | None = None
    """A file, a folder or a glob that the agent follows, in place of a `topic`."""
    post: bool = False
    """Whether the agent takes this stream's events by HTTP POST. It writes them to files in the
    folder that `path` names."""
    keep_posts: PositiveDuration = timedelta(days=7)
    """How long the files of posted events are kept after they have been read."""
    where: dict[Name, Several[SideValue]] = {}
    """Keeps only the events whose fields have these values, such as `{model: loans}`. Where a field
    lists several values, any of them matches."""
    id: FieldName | None = None
    """The field that identifies one decision, and joins a prediction to its outcome. It must not
    identify a person, because only the latest event with each id counts."""
    time: Annotated[Time, BeforeValidator(shorthand_for_field, Time | str | list[str])] | None = (
        None
    )
    """The field that says when the event happened. By default the time is when the Kafka record or
    the file was written."""
    stale_after: PositiveDuration | None = None
    """How long the stream may be silent before the agent raises an alert. By default that is `2d`,
    or one and a half times the `cadence`. A model that rests at weekends needs `3d` or more."""
    format: Literal["json", "avro", "json_schema", "protobuf"] = "json"
    """How the records of a topic are encoded. Every format but `json` needs `schema_registry`."""
    envelope: Literal["debezium", "connect", "cloudevents", "open_inference"] | None = None
    """The wrapper around each event, if the events come from a database connector or a model
    server."""
    rows: FieldName | None = None
    """For events that hold several decisions: the field with the array that has one row for
    each."""
    columns: dict[Name, tuple[Name, ...]] = {}
    """Names for the columns of a tensor, or of `rows` that are arrays, such as `{instances: [age,
    sex]}`."""
    keeps_nulls: bool = False
    """Set this to `true` to declare that the table's connector never writes a column's default
    value in place of NULL."""

    @property
    def origin(self) -> str:
        """The topic or the path."""
        return self.topic or self.path or ""

    @property
    def is_table(self) -> bool:
        """Whether the events are changes to rows, of which the last counts whatever its time."""
        return self.envelope in TABLES

    @property
    def row_array(self) -> str | None:
        """The field that holds an event's rows, if one event holds several."""
        return TENSOR_ROWS if self.envelope == "open_inference" else self.rows

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that these settings name."""
        named = (*self.where, self.id, self.time and self.time.field, *self._more_fields())
        return tuple(dict.fromkeys(field for field in named if field))

    @property
    def numbers(self) -> dict[str, str]:
        """The field of each of `count`, `weight` and `amount` that the stream reads."""
        return {}

    def _more_fields(self) -> tuple[str | None, ...]:
        """Return the fields that only this kind of stream names, with None for any not given."""
        return ()

    @model_validator(mode="after")
    def _origin_fits(self) -> Self:
        if self.topic and self.path:
            raise ValueError("A stream has a `topic` or a `path`. Remove one of them.")
        if self.post and (not self.path or is_glob(self.path)):
            raise ValueError("`post` needs a `path` that names a folder, to write the events in.")
        if not self.post and self.keep_posts != Stream.model_fields["keep_posts"].default:
            raise ValueError("`keep_posts` applies only with `post: true`. Remove it.")
        if self.path and self.format != "json":
            raise ValueError("`format` is for topics. A file's format is found by itself.")
        absent = ("$key",) if self.envelope == "cloudevents" else ("$key", "$headers")
        for field in self.fields if self.path else ():
            if all(name.partition(".")[0] in absent for name in names_of(field)):
                raise ValueError(f"The events of a `path` have no `{field}`. Name another field.")
        return self

    @model_validator(mode="after")
    def _layout_fits(self) -> Self:
        if self.is_table and self.rows:
            raise ValueError("A change to a table is one row. Remove `rows`.")
        if self.envelope == "open_inference" and self.rows:
            raise ValueError("The tensors' first axis gives the rows. Remove `rows`.")
        if self.envelope != "open_inference" and self.columns.keys() - {self.rows}:
            raise ValueError("`columns` is for tensors, or for the array that `rows` names.")
        names = [name for listed in self.columns.values() for name in listed]
        if len(set(names)) < len(names):
            raise ValueError("`columns` has a name twice. Give each column its own.")
        for field in names_of(*self.fields):
            if field.partition(".")[0] in ("$row", POSITION) and not self.row_array:
                raise ValueError(f"`{field}` needs `rows`. Name the array that holds the rows.")
            if field == "$headers" or field.startswith("$header."):
                raise ValueError(f"`{field}` names no header. Write `$headers.NAME`.")
        return self


class Predictions(Stream):
    subject: FieldName | None = None
    """The field that identifies the person who was decided on. With it, one person's retries do not
    count as independent evidence."""
    version: FieldName | None = None
    """The field that names the model's version. Each version is then measured by itself, and all of
    them together as `(all)`."""
    cadence: PositiveDuration | None = None
    """For a model that scores in batches: the time between two batches. The windows then default to
    0.5, 1.5 and 4.5 times this length."""
    decision: Decision | None = None
    """The field that holds the decision, and which of its values are good for the person."""
    score: Score | None = None
    """The field that holds the model's score. With a `cutoff`, the score can take the place of a
    `decision`."""
    amount: PredictedAmount | None = None
    """The field that holds a price, a limit or a predicted value. It can take the place of a
    `decision`."""
    count: Literal[1] | FieldName | None = None
    """For a table of counts: the field that says how many decisions a row stands for. `1` declares
    that each row is one decision. A field here cannot be used with `subject`."""
    weight: FieldName | None = None
    """The field that holds a sampling weight. It cannot be used with an `amount`, `probabilities`
    or `score.probability`."""

    @property
    def decides(self) -> bool:
        """Whether there is a yes or a no, and not only an amount."""
        return bool(self.decision or (self.score and self.score.cutoff is not None))

    @property
    def cuts(self) -> tuple[str, ...]:
        """The names of the boundaries, from the hardest to pass, if there are several."""
        deciding = self.decision or self.score
        return deciding.cuts if deciding else ()

    def at_cut(self, cut: str) -> Self:
        """Return the two-sided predictions whose one boundary is this cut."""
        if self.decision:
            return self.but(decision=self.decision.at_cut(cut))
        return self.but(score=self.score and self.score.at_cut(cut))

    @property
    def numbers(self) -> dict[str, str]:
        amount = self.amount and self.amount.field
        fields = {"count": self.count, "weight": self.weight, "amount": amount}
        return {role: field for role, field in fields.items() if isinstance(field, str)}

    def _more_fields(self) -> tuple[str | None, ...]:
        deciding = (setting.field for setting in (self.decision, self.score) if setting)
        return self.subject, self.version, *deciding, *self.numbers.values()

    @model_validator(mode="after")
    def _something_decides(self, info: ValidationInfo) -> Self:
        scores_suffice = info.context and info.context["scores_suffice"]
        if not (self.decides or self.amount or (self.score and scores_suffice)):
            raise ValueError(
                "Nothing decides. Give a `decision`, a `score` with a `cutoff`, or an `amount`."
            )
        if self.decision and self.score and self.score.cuts:
            raise ValueError(
                "The `decision` decides, so the cutoffs would not be judged. Remove one of them."
            )
        if self.subject and "count" in self.numbers:
            raise ValueError(
                "A row with a `count` stands for several people, so it cannot have a `subject`. "
                "Remove one of them."
            )
        return self


class IfMissing(Settings):
    """The result to assume where outcomes are reported only when they go one way."""

    result: Side
    """The result to assume for a prediction that still has no outcome after `delay`."""
    decisions: Literal["favourable", "all"] = "favourable"
    """Which predictions get that result. `favourable` gives it only to those with a favourable
    decision, since a blocked payment cannot be charged back. Choose `all` if blocked cases are
    followed up too. Without `all`, error rates cannot be compared."""


def _plausible_year(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("This must lie in the years 1970 to 9998.")
    return moment


class Outcomes(Stream):
    result: Result | None = None
    """The field that says what really happened, and which of its values are good for the person."""
    amount: Annotated[Amount, BeforeValidator(shorthand_for_field, Amount | str)] | None = None
    """The field that holds the actual value of a predicted amount. It can take the place of a
    `result`."""
    delay: Duration | None = None
    """How long after a prediction its outcome is normally known. Rates that need outcomes leave out
    younger predictions, so their windows lie this much further back."""
    if_missing: IfMissing | None = None
    """For outcomes that are reported only when they go one way, as chargebacks are: what to assume
    when no outcome comes."""
    complete_until: Annotated[AwareDatetime, AfterValidator(_plausible_year)] | None = None
    """Declares that the records which this stream lost up to this time held no outcome. Give a time
    with a zone, such as `2026-05-01T12:00:00Z`."""

    @property
    def numbers(self) -> dict[str, str]:
        return {"amount": self.amount.field} if self.amount else {}

    def _more_fields(self) -> tuple[str | None, ...]:
        return self.result.field if self.result else None, *self.numbers.values()

    @model_validator(mode="after")
    def _something_happens(self) -> Self:
        if not self.result and not self.amount:
            raise ValueError("`result` is missing. Give it, or an `amount`.")
        if self.if_missing and not self.result:
            raise ValueError("`if_missing` assumes a `result`. Give one, or remove it.")
        return self


class People(Stream):
    """Protected attributes that are kept apart from the predictions."""

    id: FieldName
    """The field that identifies the person or the decision that a record describes."""
    match: Literal["subject", "id"]
    """Which field of a prediction holds the same value as this stream's `id`: the prediction's
    `subject`, or its `id`."""
