"""How a value or a duration is read, in the config and in events alike."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    WithJsonSchema,
)

MAX_BYTES = 8 * 2**20
"""The most that one event may take."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
DAY = timedelta(days=1)
MINUTES_PER_DAY = DAY // MINUTE
UNITS = {
    "w": timedelta(weeks=1),
    "d": DAY,
    "h": timedelta(hours=1),
    "m": MINUTE,
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
}
MAX_DURATION = timedelta(days=365_000)
"""Long enough to mean "for ever", and short enough to be taken from a date."""
WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
NULLS = (
    *("na", "n/a", "null", "<na>", "\\n", ".", "(blank)", "(null)"),
    *("#n/a", "#null!", "#ref!", "#value!", "#div/0!"),
)
"""How R, pandas, databases, SAS and spreadsheets export an empty cell, normalised."""
NO_VALUE = (*NULLS, "?", "-")
"""The exports' words for an empty cell, and what people type for one."""
OR = "\N{NO-BREAK SPACE}or\N{NO-BREAK SPACE}"
"""Joins a field's names into one text, which reads as it should wherever a field is shown."""
TAKEN_LABELS = {
    *("alertname", "severity", "model", "metric", "attribute", "group", "version", "window"),
    *("segment", "cause", "worsening", "name", "part", "agent", "details", "le", "quantile"),
    *("namespace", "job", "instance", "pod", "container", "endpoint", "node"),
}
DURATION_PART = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(ms|[wdhms]) ?")


class Settings(BaseModel):
    """A block of the config: immutable, and an unknown key is an error.

    The docstring under a setting is its description, in the JSON Schema and in the manual.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    def but(self, **changes: object) -> Self:
        """Return a copy with other values. Unlike `model_copy`, this keeps nothing cached."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_construct(self.model_fields_set | changes.keys(), **fields | changes)


def normalise(text: str) -> str:
    """Return the one spelling of a value, whatever its case, outer spaces or Unicode form.

    An empty result means that there is no value.
    """
    plain = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()
    if whole := WHOLE_NUMBER.fullmatch(plain):
        return whole[1]
    return "" if plain == "nan" else plain


def normalise_side(text: str) -> str:
    """Normalise a decision or a result, for which `true` is 1 and `false` is 0."""
    value = normalise(text)
    return {"true": "1", "false": "0"}.get(value, value)


def words(name: str) -> list[str]:
    """Split a field's name into lower-case words: `applicant.birthDate` has three."""
    return re.findall(r"[^\W_]+", normalise(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def parse_duration(value: object) -> timedelta:
    """Read a duration such as `90s` or `1h 30m`, or raise an error that says how to write one."""
    if isinstance(value, timedelta):
        return value
    text = str(value).strip()
    if text == "0":
        return timedelta(0)
    if not text or DURATION_PART.sub("", text):
        raise ValueError(
            "This is not a duration. Write a number and a unit, such as 15s, 5m, 8h or 30d. "
            "A year is 365d."
        )
    length = timedelta(0)
    for number, unit in DURATION_PART.findall(text):
        if (length := length + float(number) * UNITS[unit]) > MAX_DURATION:
            raise ValueError(f"A duration may be at most {format_duration(MAX_DURATION)}.")
    return length


def parse_time(text: str, *, whole_days: bool = False) -> datetime:
    """Read a time such as `2026-05-01`, or a length such as `7d`, which stands for that long ago.

    A time without a zone is in UTC. A length reaches back to a whole minute, or to a midnight.
    """
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        step = DAY if whole_days else MINUTE
        return EPOCH + (datetime.now(UTC) - parse_duration(text) - EPOCH) // step * step
    return time.replace(tzinfo=time.tzinfo or UTC)


def format_duration(length: timedelta) -> str:
    """Return a duration in the largest unit that is exact, except that one day is `24h`."""
    for unit in "hms" if length == UNITS["d"] else "dhms":
        if length and not length % UNITS[unit]:
            return f"{length // UNITS[unit]}{unit}"
    return f"{length.total_seconds():g}s"


def minutes(length: timedelta) -> int:
    """Return a duration in whole minutes, rounded up."""
    return -(-length // MINUTE)


class Window(NamedTuple):
    """A sliding window, named as the config spells it."""

    name: str
    length: timedelta


def parse_window(value: object) -> Window:
    """Read a window's length, which must be whole minutes, and name the window as it is written."""
    if isinstance(value, Window):
        return value
    length = parse_duration(value)
    if not length or length % MINUTE:
        raise ValueError(
            f"{value} is not a whole number of minutes. Use one such as {minutes(length) or 1}m."
        )
    return Window(value.strip() if isinstance(value, str) else format_duration(length), length)


def _as_text(value: object) -> str:
    if isinstance(value, str | int | float):
        return str(value)
    raise ValueError("This must be one word, number or true/false.")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _longer_than_zero(length: timedelta) -> timedelta:
    if length <= timedelta(0):
        raise ValueError("This must be longer than zero.")
    return length


def _first_present(names: Any) -> Any:
    """Join a list of a field's names into one text. An event is read by the first that it has."""
    if not isinstance(names, list | tuple):
        return names
    if not names or not all(isinstance(name, str | int) and str(name).strip() for name in names):
        raise ValueError("This must be a field's name, or a list of names such as [a, b].")
    return OR.join(dict.fromkeys(str(name).strip() for name in names))


def names_of(*fields: str) -> list[str]:
    """Return all the names under which these fields are looked for, in order of preference."""
    return [name for field in fields for name in field.split(OR)]


def _free_label(name: str) -> str:
    """Return a label's name, or raise if it is invalid or already has a meaning on alerts."""
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]*", name):
        raise ValueError("A label's name is a letter, then letters, digits and underscores.")
    if name in TAKEN_LABELS or name.startswith(("exported_", "fairmon_")):
        raise ValueError(
            "Alerts or Prometheus already use this label. Choose another name, such as `team`, and "
            "use it both in the model's `labels` and in a receiver's `match`."
        )
    return name


def shorthand_for_field(value: Any) -> Any:
    """Let `name` stand for `{field: name}`."""
    return {"field": value} if isinstance(value, str | int | list) else value


T = TypeVar("T")
Scalar = str | float | bool
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
FieldName = Annotated[Name, BeforeValidator(_first_present, Name | list[Name])]
LabelName = Annotated[str, AfterValidator(_free_label)]
Value = Annotated[
    str, PlainValidator(lambda v: normalise(_as_text(v)), json_schema_input_type=Scalar)
]
SideValue = Annotated[
    str, PlainValidator(lambda v: normalise_side(_as_text(v)), json_schema_input_type=Scalar)
]
Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "format": "fairmon-duration"}),
]
PositiveDuration = Annotated[Duration, AfterValidator(_longer_than_zero)]
WindowSetting = Annotated[
    Window,
    PlainValidator(parse_window, json_schema_input_type=Duration),
    PlainSerializer(lambda window: window.name),
]
