"""`fairmon check`."""

import json
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from monitor.cli import options
from monitor.cli.init import CONFIG, EVENTS, EventsOption
from monitor.cli.run import AllowDataLossForOption
from monitor.errors import ConfigError, InputError

if TYPE_CHECKING:
    from monitor.config.model import Model
    from monitor.config.streams import StreamName
    from monitor.events.registry import Registry
    from monitor.onboarding.check import Diagnosis
    from monitor.onboarding.sample import EventSample

MARKS = {"note": ("", ""), "warning": ("Warning: ", "yellow"), "fault": ("Fault: ", "bold red")}


def check(
    file: options.FileArgument = None,
    config: options.ConfigOption = CONFIG,
    model: Annotated[str | None, Option(metavar="NAME", help="Check only this model.")] = None,
    outcomes: options.OutcomesOption = None,
    people: options.PeopleOption = None,
    events: EventsOption = EVENTS,
    notify: Annotated[bool, Option("--notify", help="Send each receiver a test alert.")] = False,
    offline: Annotated[
        bool,
        Option(
            "--offline",
            help="Check the config without reading events, so that no broker or secret is needed.",
        ),
    ] = False,
    allow_data_loss: options.AllowDataLossOption = False,
    allow_data_loss_for: AllowDataLossForOption = None,
    schema: Annotated[
        bool, Option("--schema", help="Print the config's JSON Schema, for editors.")
    ] = False,
) -> None:
    """Try a config against real events and the stored state, and show how they are read.

    The exit status is 2 if it finds a fault. The command stores nothing and moves no offsets.
    """
    from rich.console import Console

    from monitor.config.schema import config_schema
    from monitor.present.words import count

    if schema:
        typer.echo(json.dumps(config_schema(), indent=2))
        return
    allowed = allow_data_loss or allow_data_loss_for or ()
    if offline and (file or outcomes or people or notify):
        raise ConfigError("--offline reads no events and sends no alerts. Leave it out.")
    if offline:
        sections = _check_offline(config, model, allowed)
    elif file:
        sections = _check_files(file, config, model, outcomes, people, events)
    elif outcomes or people:
        raise ConfigError("--outcomes and --people need a file of predictions too.")
    else:
        sections = _check_streams(config, model, events, allowed)
    levels = Counter[str]()
    with Console(stderr=True).status("Reading events"):
        diagnoses = list(sections)
    for section in [*diagnoses, *([_test_alerts(config)] if notify else [])]:
        _print(section)
        levels.update(diagnostic.level for diagnostic in section[1])
    if levels["fault"]:
        raise ConfigError(
            f"Mend the {count(levels['fault'], 'fault')}, in the config or in the events."
        )
    but = f", with {count(levels['warning'], 'warning')}" if levels["warning"] else ""
    if offline:
        typer.echo(f"The config is valid{but}. No event, secret or certificate was read.")
    else:
        typer.echo(f"The config works{but}. That does not show that the model is fair.")


def _check_offline(
    path: Path, only: str | None, allowed: bool | Collection[str]
) -> Iterator["Diagnosis"]:
    from monitor.onboarding.rollout import lint, try_rollout

    yield from try_rollout(lint(path), only, allowed)


def _check_streams(
    path: Path, only: str | None, limit: int, allowed: bool | Collection[str]
) -> Iterator["Diagnosis"]:
    from monitor.agent.reload import check_runnable
    from monitor.config.load import load_config
    from monitor.events.registry import Registry
    from monitor.onboarding.check import fault
    from monitor.onboarding.rollout import try_rollout
    from monitor.onboarding.sample import from_streams
    from monitor.present.web.server import tls_context

    whole = config = load_config(path)
    if only:
        config = config.but(models=dict([config.choose(only)]))
    if not (config.kafka or config.follows_paths):
        raise ConfigError(
            f"{path} has no `kafka` and no `path`. Add one, or name a file: fairmon check FILE."
        )
    check_runnable(config)
    tls_context(config.web)
    registry = Registry(config.schema_registry) if config.schema_registry else None
    for name, model in config.models.items():
        try:
            again = ["-c", path, *(("--model", name) if len(whole.models) > 1 else ())]
            again += ["--from", model.windows[-1].name]
            samples = from_streams(config, model, limit)
            for heading, diagnostics in _check_model(model, samples, registry, again):
                yield f"{name}: {heading}", diagnostics
        except InputError as error:
            yield name, [fault(str(error))]
    yield from try_rollout(whole, only, allowed)


def _check_files(
    file: Path, path: Path, only: str | None, outcomes: Path | None, people: Path | None, limit: int
) -> Iterator["Diagnosis"]:
    from monitor.offline.inputs import open_dataset
    from monitor.onboarding.sample import from_files

    dataset = open_dataset(options.SelectionOptions(file, only, outcomes, people), path)
    given = {"-c": path, "--model": only, "--outcomes": outcomes, "--people": people}
    again = [file, *(word for flag, value in given.items() if value for word in (flag, value))]
    samples = from_files(dataset, limit)
    for heading, diagnostics in _check_model(dataset.model, samples, None, again):
        yield f"{dataset.name}: {heading}", diagnostics


def _check_model(
    model: "Model",
    samples: "Mapping[StreamName, EventSample]",
    registry: "Registry | None",
    again: Sequence[object],
) -> Iterator["Diagnosis"]:
    """Yield every diagnosis of a model. `again` has the arguments that read the same events."""
    from monitor.onboarding.baselines import try_baselines
    from monitor.onboarding.check import try_model
    from monitor.onboarding.gaps import try_gaps

    yield from try_model(model, samples, registry)
    yield from try_baselines(model, samples, registry)
    yield from try_gaps(model, samples, registry, shlex.join(map(str, again)))


def _test_alerts(path: Path) -> "Diagnosis":
    """Send each receiver a test alert, and return how each fared."""
    from monitor.config.load import load_config
    from monitor.notify.dispatcher import send_test
    from monitor.onboarding.check import fault, note

    results = send_test(load_config(path)).items()
    sent = [fault(f"{to}: {why}") if why else note(f"{to}: delivered.") for to, why in results]
    return "Test alerts", sent or [fault("The config has no `notify`. Add a receiver.")]


def _print(section: "Diagnosis") -> None:
    from rich.console import Console
    from rich.text import Text

    from monitor.wording import printable

    console, (heading, diagnostics) = Console(), section
    console.print(Text(printable(heading), "bold"), soft_wrap=True)
    for level, text in diagnostics:
        line = Text.assemble(MARKS[level], printable(text))
        # Only a terminal has a width to wrap to: in a log, one finding stays one line.
        for part in line.wrap(console, console.width - 2) if console.is_terminal else [line]:
            part.rstrip()
            console.print(Text("  ") + part, soft_wrap=True)
    console.print()
