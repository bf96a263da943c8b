"""The entry point: the commands, their exit codes, and every setting of the whole process.

A program that imports `monitor` as a library gets none of these settings.
"""

import atexit
import gc
import json
import logging
import os
import signal
import sys
import traceback
from datetime import UTC, datetime
from importlib.metadata import version
from threading import Event, Thread
from typing import Annotated

import typer

from monitor.cli.accept import accept
from monitor.cli.audit import audit, replay
from monitor.cli.check import check
from monitor.cli.explain import explain, whatif
from monitor.cli.history import history
from monitor.cli.init import init
from monitor.cli.note import note
from monitor.cli.options import flattened
from monitor.cli.relay import relay
from monitor.cli.run import HANGUP, demo, flink, import_, run, snapshot
from monitor.errors import FairmonError

AGENTS = ("run", "demo", "relay")
LEAN = (*AGENTS, "audit", "replay", "history", "import", "init", "check", "accept")
UNNEEDED_MODULES = ("pandas", "httpx._main")
"""What libraries load wherever they can, which costs a `LEAN` command time and memory for nothing.

Arrow and DuckDB load pandas. httpx loads its own command line, and with it Pygments.
"""
LIBRARY_LOG_LEVELS = {
    # It logs ten errors a second in an outage, and passwords and raw records at the debug level.
    "kafka": logging.CRITICAL + 1,
    # These log each URL and host, and a webhook's URL is its password.
    "httpx": logging.WARNING,
    "httpcore": logging.WARNING,
    # These warn of jobs that wait their turn in catching up, and of each malformed request.
    "apscheduler": logging.ERROR,
    "uvicorn": logging.ERROR,
}
STANDARD_LOG_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",  # Or a paragraph of help would keep its source's line breaks.
    pretty_exceptions_enable=False,
)
for command in (
    demo,
    init,
    check,
    accept,
    run,
    audit,
    replay,
    history,
    note,
    explain,
    whatif,
    import_,
    snapshot,
    flink,
    relay,
):
    app.command(command.__name__.rstrip("_"))(flattened(command))


def main() -> None:
    """Run the command. Exit with 2 for any error, since 1 means that a check failed."""
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    # NumPy would start a thread per core, and they mostly spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Every record and row is a few objects, and each 700 would start a collection.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Or the exit would search all objects for cycles, several times.
    quiet_libraries()
    try:
        # The event stops an agent. It also tells `_options` that the process is ours to set up.
        app(obj=Event())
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


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fairmon {version('fairness-monitor')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Watch live models for unfair treatment of protected groups."""
    if context.obj and context.invoked_subcommand in LEAN:
        _run_lean()
        # Read when Arrow loads. Its own allocator keeps some 70 MB that it has freed.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if context.obj and context.invoked_subcommand in AGENTS:
        # Each idle poll and each request leaves a cycle that holds its buffers, and few objects.
        gc.set_threshold(3000, 30)
        os.umask(0o077)
        _stop_on_signals(context.obj)
        _start_logging()
    if context.obj and context.invoked_subcommand == "run":
        hangup = context.meta[HANGUP] = Event()
        signal.signal(signal.SIGHUP, lambda *_: Thread(target=hangup.set).start())


def quiet_libraries() -> None:
    for library, level in LIBRARY_LOG_LEVELS.items():
        logging.getLogger(library).setLevel(level)


class _WithoutUnneededModules:
    """An import hook that makes `UNNEEDED_MODULES` look as if they were not installed."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in UNNEEDED_MODULES:
            raise ModuleNotFoundError(f"This command does without {name}.", name=name)


def _run_lean() -> None:
    sys.meta_path.insert(0, _WithoutUnneededModules())


def _stop_on_signals(stop: Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread: the handler may have interrupted a `wait` that holds its lock.
        signal.signal(number, lambda *_: Thread(target=stop.set).start())


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": super().format(record),
        }
        extra = {
            key: value for key, value in vars(record).items() if key not in STANDARD_LOG_FIELDS
        }
        return json.dumps(entry | extra, default=str)


def _start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")
        if sys.stderr.isatty()
        else _JsonFormatter()
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("monitor").setLevel(logging.INFO)
