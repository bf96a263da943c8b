"""From a command's options to the history that it reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from monitor.cli.first_look import first_look
from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config, parse_config
from monitor.errors import ConfigError
from monitor.offline.history import History


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """A callback for the share that is done. Only a terminal shows it, and only while it runs."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)


def open_history(
    file: Path | None,
    config_file: Path | None,
    *,
    model: str | None = None,
    outcomes: Path | None = None,
    people: Path | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    decision: str | None = None,
    outcome: str | None = None,
    attributes: Sequence[str] | None = None,
    encoding: str | None = None,
    output: Path | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> History:
    inputs = [path.resolve() for path in (file, config_file, outcomes, people) if path]
    if output and output.resolve() in inputs:
        raise ConfigError(f"-o would overwrite {output}, which is being read. Name another file.")
    if config_file:
        if decision or outcome or attributes:
            raise ConfigError("--decision, --outcome and --attribute replace -c. Use one way.")
        config = load_config(config_file, ignore=AGENT_KEYS + (KAFKA_KEYS if file else ()))
    elif file and decision and attributes:
        config = first_look(file, model or file.stem, decision, outcome, attributes, encoding)
    else:
        raise ConfigError(
            "Give a config with -c, or for a first look a file and its columns: "
            "FILE --decision verdict=approve --attribute sex"
        )
    name, settings = config.choose(model)
    config = config.but(models={name: settings})
    if encoding:
        files = dict(config.files) | {"encoding": encoding}
        config = parse_config(dict(config) | {"files": files})
    return History(config, name, file, outcomes, people, since, until, progress)
