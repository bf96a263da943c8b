"""What `explain` and `whatif` share: their options, and how they show progress."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from monitor.cli.options import FIRST_LOOK
from monitor.errors import ConfigError

if TYPE_CHECKING:
    from monitor.offline.history import History

QUIET_SECONDS = 3

Attributes = Annotated[
    list[str] | None,
    Option(
        "--attribute",
        metavar="NAME",
        help="Only this attribute. Without a config: its column; age=25,45 bins it. Repeatable.",
    ),
]
Features = Annotated[
    list[str] | None,
    Option("--features", metavar="A,B,C", help="The model's inputs. Default: every other field."),
]
Without = Annotated[
    list[str] | None,
    Option("--without", metavar="A,B", help="Fields that the model did not have when it decided."),
]
Version = Annotated[str, Option("--version", metavar="NAME", help="Only this model version.")]
Seed = Annotated[
    int, Option("--seed", min=0, max=10**9, metavar="N", help="Decides which rows are held out.")
]
Format = Annotated[
    Literal["table", "json", "html"], Option("--format", help="How to print the result.")
]
Score = Annotated[
    str | None,
    Option(
        "--score",
        metavar="FIELD=high|low",
        help="The score's column, and which end of it is favourable.",
        rich_help_panel=FIRST_LOOK,
    ),
]


def listed(options: Sequence[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def history_of(
    file: Path | None,
    config: Path | None,
    attributes: Sequence[str] | None,
    score: str | None,
    **options: Any,
) -> tuple["History", list[str]]:
    """The history and the attributes to look at. `options` are those of `open_history`."""
    from monitor.cli.inputs import open_history
    from monitor.config import streams
    from monitor.config.values import fold

    history = open_history(file, config, attributes=None if config else attributes, **options)
    if score:
        field, _, end = score.rpartition("=")
        if config:
            raise ConfigError(
                "--score is for a first look without a config. With -c, leave it out and put "
                "`score: {field: FIELD, favourable: high}` (or low) under `predictions`."
            )
        if not field.strip() or end not in ("high", "low"):
            raise ConfigError("--score needs its column and its favourable end, such as risk=low.")
        model = history.config.models[history.name]
        scored = streams.Score.model_validate({"field": field, "favourable": end})
        if deciding := model.predictions.score:
            if (fold(deciding.field), deciding.favourable) != (fold(scored.field), end):
                raise ConfigError("--decision names the score already. Leave out --score.")
            scored = deciding
        models = {history.name: model.but(predictions=model.predictions.but(score=scored))}
        history = replace(history, config=history.config.but(models=models))
    return history, listed(attributes) if config else []


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal. Elsewhere a line per step, once the run has proved to be a long one."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from monitor.wording import printable

    console, started, said = Console(stderr=True), time.monotonic(), set()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading", total=None)

        def progress(step: str, share: float) -> None:
            bar.update(task, description=printable(step), total=1, completed=min(share, 0.99))
            long = time.monotonic() - started > QUIET_SECONDS
            if long and not console.is_terminal and step not in said:
                said.add(step)
                console.out(f"{printable(step)}...", highlight=False)

        yield progress
