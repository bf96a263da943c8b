"""The options that several commands share."""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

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
ConfigFile = Annotated[Path, Option("--config", "-c", help="The YAML config.")]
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
    bool, Option("--allow-data-loss", help="Accept a change of config that deletes dataset.")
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
