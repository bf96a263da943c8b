"""The options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

FIRST_LOOK = "Without a config"


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    html = "html"


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise BadParameter("Write it like 2026-05-01 or 2026-05-01T12:00Z.") from None
    return time.replace(tzinfo=time.tzinfo or UTC)


File = Annotated[
    Path | None,
    Argument(
        metavar="[FILE]",
        help="CSV, TSV, JSON Lines, Parquet or xlsx. Without one, the model's topics are read.",
    ),
]
ConfigFile = Annotated[
    Path, Option("--config", "-c", help="The YAML config, or a directory of them.")
]
OptionalConfigFile = Annotated[Path | None, Option("--config", "-c", help="The YAML config.")]
ModelName = Annotated[
    str | None, Option("--model", metavar="NAME", help="Which model, if the config has several.")
]
OutcomesFile = Annotated[
    Path | None, Option("--outcomes", help="A file of outcomes, if they are not columns of FILE.")
]
PeopleFile = Annotated[Path | None, Option("--people", help="A file of people's attributes.")]
Since = Annotated[
    datetime | None,
    Option("--from", parser=_time, metavar="TIME", help="Predictions from this minute on (UTC)."),
]
Until = Annotated[
    datetime | None,
    Option("--to", parser=_time, metavar="TIME", help="Predictions before this minute (UTC)."),
]
AsOf = Annotated[
    datetime | None,
    Option("--as-of", parser=_time, metavar="TIME", help="When `delay` is counted back from."),
]
OutputFormat = Annotated[Format, Option("--format", help="How to print the result.")]
Output = Annotated[Path | None, Option("--output", "-o", help="Write the result to this file.")]
AllowDataLoss = Annotated[
    bool, Option("--allow-data-loss", help="Accept a change of config that deletes history.")
]


def _first_look(flag: str, metavar: str, help: str) -> object:
    return Option(flag, metavar=metavar, help=help, rich_help_panel=FIRST_LOOK)


Decision = Annotated[
    str | None,
    _first_look("--decision", "FIELD=GOOD", "Favourable decisions, or scores: 'p>=0.5'."),
]
Outcome = Annotated[
    str | None,
    _first_look("--outcome", "FIELD=GOOD", "The outcome's column and its favourable values."),
]
Attributes = Annotated[
    list[str] | None,
    _first_look("--attribute", "FIELD", "A protected attribute; age=25,45 bins it. Repeatable."),
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="The file's encoding, if not UTF-8.")
]
Count = Annotated[
    str | None,
    Option("--count", metavar="FIELD", help="How many decisions a row stands for, or 1."),
]
Weight = Annotated[
    str | None, Option("--weight", metavar="FIELD", help="A sampling weight, for the rates.")
]
Amount = Annotated[
    str | None,
    Option("--amount", metavar="FIELD=END", help="A price or limit, and its good end: apr=low."),
]
Segments = Annotated[
    list[str] | None,
    Option(
        "--segment", metavar="FIELD", help="Also compare within each of its values. Repeatable."
    ),
]


PASSED_ON = ("model", "outcomes", "people", "encoding", "count", "weight", "amount")


@dataclass(frozen=True)
class Selection:
    """Which events a command reads, and where its result goes."""

    file: File = None
    model: ModelName = None
    outcomes: OutcomesFile = None
    people: PeopleFile = None
    since: Since = None
    until: Until = None
    as_of: AsOf = None
    output: Output = None
    encoding: Encoding = None
    count: Count = None
    segments: Segments = None
    weight: Weight = None
    amount: Amount = None

    def again(self, config: Path | None, **more: str | list[str] | None) -> dict[str, list[str]]:
        """The options with which another command reads the same input."""
        given = {
            "": self.file,
            "-c": config,
            "--from": self.since and self.since.isoformat(timespec="minutes"),
            "--to": self.until and self.until.isoformat(timespec="minutes"),
            "--as-of": self.as_of and self.as_of.isoformat(),
            "--segment": self.segments,
            **{f"--{name}": getattr(self, name) for name in PASSED_ON},
            **{f"--{name}": value for name, value in more.items()},
        }
        return {o: v if isinstance(v, list) else [str(v)] for o, v in given.items() if v}


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: a parameter that is a dataclass becomes its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def call(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{member: options.pop(member) for member in members[name]})
        command(**options)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in members.get(name, {name: parameter}).values()
    ]
    vars(call)["__signature__"] = inspect.Signature(flat)
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call
