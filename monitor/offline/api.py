"""An audit from Python, with data frames in and out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa

from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config, parse_config
from monitor.config.root import Config
from monitor.errors import ConfigError, InputError
from monitor.health import too_many_rejected
from monitor.offline.audit import audit_report
from monitor.offline.dataset import Dataset, Table
from monitor.present.document import document


class ArrowStream(Protocol):
    """A table of Arrow, Polars, DuckDB or any other library that exports to Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Events: TypeAlias = pd.DataFrame | ArrowStream | str | PathLike[str]
When: TypeAlias = datetime | date | str


@dataclass(frozen=True, slots=True)
class AuditFrames:
    """The rows of `fairmon audit --format json`. An undefined value is NaN or None."""

    groups: pd.DataFrame
    disparities: pd.DataFrame
    events: pd.DataFrame
    scoring: pd.DataFrame
    notes: tuple[str, ...]
    status: str
    """The model's: `ok`, `unknown`, `suspect` or `breach`."""


def audit(
    predictions: Events,
    config: Config | Mapping[str, Any] | str | PathLike[str],
    *,
    model: str | None = None,
    outcomes: Events | None = None,
    people: Events | None = None,
    since: When | None = None,
    until: When | None = None,
    as_of: When | None = None,
) -> AuditFrames:
    """Measure and check a data frame or a file, as `fairmon audit` does.

    `config` is a config file's path, or its contents as a mapping. Raises `FairmonError` for a
    bad config, and for input of which over 1% is rejected.
    """
    if isinstance(config, str | PathLike):
        config = load_config(Path(config), ignore=AGENT_KEYS + KAFKA_KEYS)
    elif isinstance(config, Mapping):
        config = parse_config(config)
    name, _ = config.choose(model)
    dataset = Dataset(
        config,
        name,
        _table("predictions", predictions),
        None if outcomes is None else _table("outcomes", outcomes),
        None if people is None else _table("people", people),
        _time("since", since),
        _time("until", until),
    )
    report = audit_report(dataset, _time("as_of", as_of))
    if problem := too_many_rejected(report.events):
        raise InputError("\n".join([problem, *report.notes]))
    rows = document(report)
    return AuditFrames(
        groups=pd.DataFrame(rows["groups"]),
        disparities=pd.DataFrame(rows["disparities"]),
        events=pd.DataFrame(rows["events"]),
        scoring=pd.DataFrame(rows.get("scoring")),
        notes=tuple(rows["notes"]),
        status=rows["models"][0]["status"],
    )


def _table(argument: str, given: Events) -> Table:
    if isinstance(given, str | PathLike):
        return Path(given).expanduser()
    if isinstance(given, pd.DataFrame):
        return given
    if hasattr(given, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # One column exports to Arrow too, and is no table.
            # Whole, since a stream can be read only once and a doubtful column is read twice.
            return pa.table(given)
    raise InputError(
        f"`{argument}` is a {type(given).__name__}. Give a path, or a pandas, Arrow or Polars "
        "table; collect a lazy one first."
    )


def _time(argument: str, given: When | None) -> datetime | None:
    if given is None:
        return None
    try:
        time = datetime.fromisoformat(str(given))
    except ValueError:
        raise ConfigError(
            f"`{argument}` is {given!r}. Give a date, a datetime, or text such as 2026-05-01."
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC)
