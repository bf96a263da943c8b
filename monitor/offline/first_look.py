"""The config that flags such as --decision stand for, when a file is read without a config."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from monitor.config.flags import (
    Criterion,
    read_amount,
    read_attribute,
    read_criterion,
    read_labels,
    read_levels,
    read_score,
    score_setting,
)
from monitor.config.load import parse_config
from monitor.config.root import Config, Files
from monitor.config.sides import OPPOSITES
from monitor.config.streams import Stream
from monitor.config.values import normalise, normalise_side
from monitor.errors import ConfigError
from monitor.events.fields import read_columns, text_column
from monitor.events.records import read_records
from monitor.offline.dataset import Table
from monitor.offline.flat_events import read_events
from monitor.offline.pending import has_settled_other, pending_values
from monitor.sources.base import Records, Rows
from monitor.sources.files.source import read_file, read_frame

MAX_LABELS = 1000
"""A field with more values than this holds no decisions, so there is no point in reading on."""


@dataclass(frozen=True)
class Preview:
    """A look into the file, for flags whose meaning depends on what it holds."""

    table: Table
    files: Files
    landmarks: Collection[str]
    """The likely names of the fields, by which the sheet and the header are found."""

    def _parts(self, fields: set[str] | None) -> Iterator[Records | Rows]:
        if isinstance(self.table, Path):
            return read_file(
                self.table, self.files, fields=fields, times=(), landmarks=self.landmarks
            )
        return read_frame(self.table, fields=fields, times=(), decimal=self.files.decimal)

    @cached_property
    def _fields(self) -> set[str]:
        part = next(self._parts(None))
        if isinstance(part, Rows):
            return set(map(normalise, part.table.column_names))
        return {normalise(name) for event in read_events([part], Stream(), None) for name in event}

    def has(self, field: str) -> bool:
        return normalise(field) in self._fields

    def labels(
        self, field: str, enough: Callable[[set[str]], bool] = lambda seen: False
    ) -> set[str]:
        """Return a field's normalised values, and stop reading once they are `enough`."""
        seen: set[str] = set()
        for texts in self._distinct(field):
            seen.update(normalise_side(text) for text in texts)
            if enough(seen) or len(seen) > MAX_LABELS:
                break
        return seen

    def _distinct(self, field: str) -> Iterator[list[str]]:
        """Yield a field's distinct texts in each part of the file."""
        for part in self._parts({field}):
            if isinstance(part, Rows):
                events = read_columns(part, [field], ())
            else:
                events = read_records(part, Stream(), [field], None)
            yield pc.unique(events[text_column(field)]).drop_null().to_pylist()


def first_look(
    file: Table,
    name: str,
    decision: str | None,
    outcome: str | None,
    attributes: Sequence[str],
    files: dict[str, Any],
    amount: str | None = None,
    score: str | None = None,
    *,
    outcomes_file: "Table | None" = None,
    levels: str | None = None,
    scores_suffice: bool = False,
) -> Config:
    """Return the config of one model, called `name`, that these flags stand for."""
    flags = filter(None, (decision, levels, outcome, amount, score, *attributes))
    landmarks = {re.split("[=<>]", flag)[0] for flag in flags}
    preview = Preview(file, _checked_files(name, files), landmarks)

    model: dict[str, Any] = {"predictions": _predictions(decision, amount, score, preview)}
    if levels:
        model["predictions"]["decision"] = read_levels(levels, preview.has, preview.labels)
    of_outcomes = preview if outcomes_file is None else replace(preview, table=outcomes_file)
    if outcome and amount and of_outcomes.has(outcome):
        model["outcomes"] = {"amount": outcome}
    elif outcome:
        rule = _rule("--outcome", outcome, of_outcomes)
        model["outcomes"] = {"result": _result(rule, of_outcomes)}
    model["attributes"] = {
        field: {"field": field, "bins": bins}
        for field, bins in (read_attribute(flag, preview.has) for flag in attributes)
    }
    return parse_config({"files": files, "models": {name: model}}, scores_suffice=scores_suffice)


def _checked_files(name: str, files: dict[str, Any]) -> Files:
    """Check the file's settings like any config's, before the file is read with them."""
    stand_in = {
        "predictions": {"score": score_setting(Criterion("score", "<", "0"))},
        "attributes": {"group": "group"},
    }
    return parse_config({"files": files, "models": {name: stand_in}}).files


def _predictions(
    decision: str | None, amount: str | None, score: str | None, preview: Preview
) -> dict[str, Any]:
    """Return the `predictions` settings for --decision, --amount and --score."""
    settings: dict[str, Any] = {"amount": read_amount(amount)} if amount else {}
    if decision and (rule := _rule("--decision", decision, preview)).operator == "=":
        settings["decision"] = _sides(rule, preview)
    elif decision:
        settings["score"] = score_setting(rule)
    if score:
        named = read_score(score)
        deciding = settings.setdefault("score", named)
        is_same_field = normalise(deciding["field"]) == normalise(named["field"])
        if not is_same_field or deciding["favourable"] != named["favourable"]:
            raise ConfigError("--decision names the score already. Leave out --score.")
    return settings


def _rule(flag: str, given: str, preview: Preview) -> Criterion:
    """Parse a flag such as `verdict=approve`, or raise if it names no favourable value."""
    rule = read_criterion(given, preview.has)
    if rule is None:
        raise ConfigError(
            f"{flag} needs the values that are good for the person too, such as "
            f"{flag} {given.rstrip('<>= ') or 'verdict'}=yes. "
            "A guess would turn every result around."
        )
    return rule


def _sides(rule: Criterion, preview: Preview) -> dict[str, Any]:
    """Return the setting for a field's favourable and unfavourable values."""
    field = rule.field.strip()
    favourable = read_labels(rule.value, preview.labels(field) if "," in rule.value else ())
    normalised = set(map(normalise_side, favourable))
    sides: dict[str, Any] = {"field": field, "favourable": favourable}
    if not normalised <= OPPOSITES.keys():
        return sides | {"unfavourable": "others"}
    if normalised in ({"0"}, {"1"}):
        # Two classes need not be 1 and 0: -1 and 1, and 1 and 2, are as usual.
        opposite = OPPOSITES[min(normalised)]
        seen = preview.labels(field, enough=lambda labels: opposite in labels) - normalised
        numbers = [label for label in seen if label.removeprefix("-").isdecimal()]
        if len(numbers) == 1:
            return sides | {"unfavourable": numbers}
    return sides


def _result(rule: Criterion, preview: Preview) -> dict[str, Any]:
    """Return the `result` setting: the sides, and the values that mean no outcome yet."""
    if rule.operator != "=":
        raise ConfigError(
            f"--outcome takes no cutoff. List the good values, such as {rule.field}=1,2."
        )
    sides = _sides(rule, preview)
    favourable = set(map(normalise_side, sides["favourable"]))
    seen = preview.labels(sides["field"], lambda labels: has_settled_other(favourable, labels))
    return sides | {"pending": pending_values(favourable, seen)}
