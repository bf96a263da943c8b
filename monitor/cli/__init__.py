"""The `fairmon` command. A command imports what it needs when it runs, so `--help` is quick."""

import os
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from monitor.cli.audit import audit, replay
from monitor.cli.check import check
from monitor.cli.explain import explain, whatif
from monitor.cli.init import init
from monitor.cli.run import demo, flink, import_, run
from monitor.errors import FairmonError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, init, check, run, audit, replay, explain, whatif, import_, flink):
    app.command(command.__name__.rstrip("_"))(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fairmon {version('fairness-monitor')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Watch live models for unfair treatment of protected groups."""


def main() -> None:
    # Read when Arrow loads. Left alone, its allocator keeps some 70 MB that it has freed.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "0")
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    try:
        app()
    except FairmonError as error:
        typer.echo(f"fairmon: {error}", err=True)
        sys.exit(2)
    except SystemExit as stop:
        # 1 means unfair, but Typer and Rich also use it for a closed pipe or prompt.
        if isinstance(stop.__context__, OSError | typer.Abort):
            sys.exit(2)
        raise
    except KeyboardInterrupt:
        raise
    except BaseException:  # A panic in a library written in Rust is no Exception.
        traceback.print_exc()
        typer.echo("fairmon: This is a crash, and no verdict. Its cause is above.", err=True)
        sys.exit(2)
