"""The commands from Python, with data frames in and out. They take the commands' own path."""

import html
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import date, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypeAlias, TypedDict, Unpack

import pandas as pd
import pyarrow as pa

from monitor.arguments import checked
from monitor.config.load import parse_config
from monitor.config.root import Config
from monitor.config.values import format_duration, parse_time
from monitor.errors import ConfigError, InputError
from monitor.fairness.assessment import assess, status_of_replay
from monitor.health import too_many_rejected
from monitor.offline.audit import run_audit
from monitor.offline.dataset import Table
from monitor.offline.history import run_history
from monitor.offline.inputs import open_dataset
from monitor.offline.inquiry import run_explain, run_whatif
from monitor.offline.ll144 import bias_tables
from monitor.offline.replay import run_replay, step_length
from monitor.offline.selection import Inquiry, Selection
from monitor.present.document import document, replay_document
from monitor.present.reports.explain import explanation_document, explanation_outline
from monitor.present.reports.ll144 import ll144_document, ll144_outline
from monitor.present.reports.pages import audit_page, outline_page, replay_page
from monitor.present.reports.period_formats import history_document, history_page
from monitor.present.reports.periods import By
from monitor.present.reports.whatif import what_if_document, what_if_outline
from monitor.report import Report


class ArrowStream(Protocol):
    """A table of Arrow, Polars, DuckDB or any other library that exports to Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Events: TypeAlias = pd.DataFrame | ArrowStream | str | PathLike[str]
Settings: TypeAlias = Config | Mapping[str, Any] | str | PathLike[str]
When: TypeAlias = datetime | date | timedelta | str
Names: TypeAlias = str | Sequence[str]
Values: TypeAlias = str | float | bool | Sequence[str | float | bool]
REPEATED = {"where", "unknown", "merge", "reference"}


class Chosen(TypedDict, total=False):
    """Which events are read, as by the options of the same names."""

    model: str | None
    outcomes: Events | None
    people: Events | None
    since: When | None
    until: When | None
    as_of: When | None
    encoding: str | None
    count: str | int | None
    weight: str | None
    amount: str | None
    segments: Names
    sheet: str | None
    delimiter: str | None
    decimal: Literal[".", ","] | None
    columns: Names
    id: str | None
    subject: str | None
    time: str | None
    time_format: str | None
    timezone: str | None
    where: Names | Mapping[str, Values]
    unknown: Names | Mapping[str, Values]
    merge: Names | Mapping[str, Mapping[str, Values]]
    reference: Names | Mapping[str, str | int]
    levels: str | Mapping[str, Values] | None
    cut: str | float | None


@dataclass(frozen=True)
class Frames:
    """The rows of a command's `--format json`, as data frames. What is undefined is NaN or None."""

    status: str
    notes: tuple[str, ...]
    _page: Callable[[], str] = field(repr=False)

    @classmethod
    def from_rows(cls, status: str, rows: Mapping[str, Any], page: Callable[[], str]) -> Self:
        """Build a frame for each of the class's fields from the JSON document `rows`."""
        names = (member.name for member in fields(cls) if member.type is pd.DataFrame)
        frames = {name: cls._frame(rows.get(name) or []) for name in names}
        notes = (*rows.get("summary", ()), *rows.get("notes", ()))
        return cls(status, notes, page, **frames)

    @staticmethod
    def _frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        return pd.DataFrame(rows)

    def to_html(self) -> str:
        """Return the page of `--format html`, which stands alone."""
        return self._page()

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and the notebook's stay apart.
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40rem;border:0"></iframe>'


@dataclass(frozen=True)
class AuditFrames(Frames):
    findings: pd.DataFrame
    groups: pd.DataFrame
    disparities: pd.DataFrame
    events: pd.DataFrame
    scoring: pd.DataFrame
    failed: bool = False
    """Whether the command would exit with a status other than 0, by `fail_on`."""


@dataclass(frozen=True)
class BiasFrames(Frames):
    """The tables of Local Law 144. They give no verdict, so the `status` is `unknown`."""

    selection: pd.DataFrame
    scoring: pd.DataFrame
    unknown: pd.DataFrame


@dataclass(frozen=True)
class ReplayFrames(Frames):
    """A replay. The `status` is the worst incident's, or the last window's if there is none."""

    incidents: pd.DataFrame
    events: pd.DataFrame


@dataclass(frozen=True)
class HistoryFrames(Frames):
    """A history. The `status` is that of its worst period or incident."""

    periods: pd.DataFrame
    findings: pd.DataFrame
    omissions: pd.DataFrame
    groups: pd.DataFrame
    disparities: pd.DataFrame
    incidents: pd.DataFrame
    journal: pd.DataFrame


@dataclass(frozen=True)
class Investigation(Frames):
    """The frames of `explain` or `whatif`. The `status` is the audit's.

    An estimate is three columns, such as `gap.value`, `gap.lower` and `gap.upper`.
    """

    checks: pd.DataFrame
    """The audit's checked rows, each with its `limit` and `status`."""

    @staticmethod
    def _frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        return pd.json_normalize([*map(dict, rows)])


@dataclass(frozen=True)
class ExplainFrames(Investigation):
    findings: pd.DataFrame
    gaps: pd.DataFrame
    amount_gaps: pd.DataFrame
    contributions: pd.DataFrame
    stand_ins: pd.DataFrame
    balance: pd.DataFrame
    proxies: pd.DataFrame
    awareness: pd.DataFrame
    conditional: pd.DataFrame
    slices: pd.DataFrame
    scores: pd.DataFrame
    score_gaps: pd.DataFrame


@dataclass(frozen=True)
class WhatIfFrames(Investigation):
    previous_version: pd.DataFrame
    recommended: pd.DataFrame
    current: pd.DataFrame
    cheapest: pd.DataFrame
    fewest_changes: pd.DataFrame
    common_cutoff: pd.DataFrame
    group_cutoffs: pd.DataFrame
    reject_option: pd.DataFrame
    retrain: pd.DataFrame


@checked
def audit(
    predictions: Events,
    config: Settings | None = None,
    *,
    decision: str | None = None,
    outcome: str | None = None,
    attributes: Names = (),
    score: str | None = None,
    fail_on: Literal["breach", "suspect", "estimate", "unknown"] = "suspect",
    standard: Literal["ll144"] | None = None,
    **chosen: Unpack[Chosen],
) -> AuditFrames | BiasFrames:
    """Measure and check a data frame or a file, as `fairmon audit` does.

    `config` is a config file's path, or its contents as a mapping. Without one, give
    `decision="verdict=approve"` and `attributes`. Raises `FairmonError` for a bad config, and for
    input of which over 1% is rejected.
    """
    selection = _selection(predictions, chosen)
    dataset = open_dataset(
        selection,
        None if config is None else _config(config, scores_suffice=bool(standard)),
        decision=decision,
        outcome=outcome,
        attributes=_list(attributes),
        score=score,
        scores_suffice=bool(standard),
    )
    if standard:
        tables = bias_tables(dataset, selection.as_of)
        _refuse_if_rejected(tables.report)
        rows = ll144_document(tables)
        return BiasFrames.from_rows("unknown", rows, lambda: outline_page(ll144_outline(tables)))
    report = run_audit(dataset, selection.as_of)
    frames = AuditFrames.from_rows(_status(report), document(report), lambda: audit_page(report))
    try:
        return replace(frames, failed=assess(report).fails(fail_on))
    except InputError as why_no_pass:
        return replace(frames, failed=True, notes=(str(why_no_pass), *frames.notes))


@checked
def replay(
    predictions: Events, config: Settings, *, step: str | timedelta = "5m", **chosen: Unpack[Chosen]
) -> ReplayFrames:
    """Return the incidents that a history would have raised, as `fairmon replay` lists them."""
    selection = _selection(predictions, chosen)
    dataset = open_dataset(selection, _config(config))
    report = run_replay(dataset, step_length(step), selection.as_of)
    _refuse_if_rejected(report)
    return ReplayFrames.from_rows(
        status_of_replay(report), replay_document(report), lambda: replay_page(report)
    )


@checked
def explain(
    predictions: Events,
    config: Settings | None = None,
    *,
    decision: str | None = None,
    outcome: str | None = None,
    score: str | None = None,
    attributes: Names = (),
    features: Names = (),
    without: Names = (),
    version: str | float = "(all)",
    seed: int = 0,
    groups: Names = (),
    by: str | None = None,
    given: Literal["favourable", "unfavourable"] | None = None,
    against: str | float | None = None,
    **chosen: Unpack[Chosen],
) -> ExplainFrames:
    """Find where a disparity comes from, as `fairmon explain` does."""
    inquiry = Inquiry(
        config=None if config is None else _config(config),
        attributes=_list(attributes),
        features=_list(features),
        without=_list(without),
        version=str(version),
        seed=_seed(seed),
        decision=decision,
        outcome=outcome,
        score=score,
    )
    selection = _selection(predictions, chosen)
    explanation, report = run_explain(
        inquiry,
        selection,
        groups=_list(groups),
        by=by,
        given=given,
        against=None if against is None else str(against),
    )
    outline = explanation_outline(explanation, report)
    rows = explanation_document(outline, explanation, report)
    return ExplainFrames.from_rows(_status(report), rows, lambda: outline_page(outline))


@checked
def whatif(
    predictions: Events,
    config: Settings | None = None,
    *,
    decision: str | None = None,
    outcome: str | None = None,
    score: str | None = None,
    attributes: Names = (),
    features: Names = (),
    without: Names = (),
    version: str | float = "(all)",
    seed: int = 0,
    cost: Literal["accuracy", "changes"] = "accuracy",
    retrain: bool = False,
    inverse_penalty: float = 0.001,
    **chosen: Unpack[Chosen],
) -> WhatIfFrames:
    """Show what other cutoffs, or a retrained model, would do, as `fairmon whatif` does."""
    inquiry = Inquiry(
        config=None if config is None else _config(config),
        attributes=_list(attributes),
        features=_list(features),
        without=_list(without),
        version=str(version),
        seed=_seed(seed),
        decision=decision,
        outcome=outcome,
        score=score,
    )
    selection = _selection(predictions, chosen)
    remedies, report = run_whatif(
        inquiry, selection, cost=cost, retrain=retrain, inverse_penalty=inverse_penalty
    )
    outline = what_if_outline(remedies, report)
    rows = what_if_document(outline, remedies, report)
    return WhatIfFrames.from_rows(_status(report), rows, lambda: outline_page(outline))


@checked
def history(
    config: Settings,
    *,
    model: str | None = None,
    since: When | None = None,
    until: When | None = None,
    by: By = "month",
) -> HistoryFrames:
    """Report what the agent has counted and raised, period by period, as `fairmon history` does."""
    start, end = _time("since", since, whole_days=True), _time("until", until, whole_days=True)
    report = run_history(_config(config), model, start, end, by)
    rows = history_document(report) | {"notes": [report.tally, *report.stale, *report.unseen]}
    return HistoryFrames.from_rows(report.status, rows, lambda: history_page(report))


def _selection(predictions: Events, chosen: Chosen) -> Selection:
    """Return the selection, with each argument written as the command's option would be."""
    given: dict[str, Any] = {key: value for key, value in chosen.items() if value is not None}
    given |= {key: _table(key, given[key]) for key in given.keys() & {"outcomes", "people"}}
    given |= {key: _time(key, given[key]) for key in given.keys() & {"since", "until", "as_of"}}
    given |= {key: str(given[key]) for key in given.keys() & {"count", "cut"}}
    given |= {"file": _table("predictions", predictions), "output": None}
    given["segments"] = _list(given.get("segments", ()))
    given |= {key: _flags(given[key]) for key in given.keys() & REPEATED}
    given |= {key: ",".join(_list(given[key])) for key in given.keys() & {"columns"}}
    given |= {key: ",".join(_flags(given[key])) for key in given.keys() & {"levels"}}
    return Selection(**given)


def _flags(given: Any) -> list[str]:
    """Return the texts of a repeated flag. `{"sex": ["x", "y"]}` stands for `sex=x,y`."""
    if not isinstance(given, Mapping):
        return _list(given)
    flags = []
    for key, value in given.items():
        values = value if isinstance(value, list | tuple) else [value]
        rests = _flags(value) if isinstance(value, Mapping) else [",".join(map(str, values))]
        flags += [f"{key}={rest}" for rest in rests]
    return flags


def _config(given: Settings, *, scores_suffice: bool = False) -> Path | Config:
    if isinstance(given, str | PathLike):
        return Path(given).expanduser()
    if isinstance(given, Mapping):
        return parse_config(given, scores_suffice=scores_suffice)
    return given


def _refuse_if_rejected(report: Report) -> None:
    if problem := too_many_rejected(report.events):
        raise InputError("\n".join([problem, *report.notes]))


def _status(report: Report) -> str:
    """Return the model's status, or raise if too many rows were rejected."""
    _refuse_if_rejected(report)
    return assess(report).status


def _seed(seed: int) -> int:
    if not 0 <= seed <= 10**9:
        raise ConfigError(f"`seed` is {seed}. Give a whole number from 0 to 1,000,000,000.")
    return seed


def _list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _table(argument: str, given: Events) -> Table:
    """Return a path or a table that can be read more than once."""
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


def _time(argument: str, given: When | None, *, whole_days: bool = False) -> datetime | None:
    if given is None:
        return None
    try:
        text = format_duration(given) if isinstance(given, timedelta) else str(given)
        return parse_time(text, whole_days=whole_days)
    except ValueError:
        raise ConfigError(
            f"`{argument}` is {reprlib.repr(given)}. Give a date, a datetime, "
            "or text such as 2026-05-01, or 7d for that long ago."
        ) from None
