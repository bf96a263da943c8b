"""The flags that stand for settings, laid over a config or over a first look."""

import re
from collections.abc import Callable, Container, Iterable
from typing import Any

from monitor.config.flags import read_labels
from monitor.config.model import Model
from monitor.config.values import Settings, normalise
from monitor.errors import ConfigError
from monitor.offline.selection import Selection

Labels = Callable[[str], Container[str]]
"""Gives the normalised values of a field."""


def given_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that were given, by the keys that a config writes."""
    fields = type(settings).model_fields
    return {fields[key].alias or key: getattr(settings, key) for key in settings.model_fields_set}


def file_settings(selection: Selection) -> dict[str, Any]:
    """Return the `files` settings that the flags give."""
    settings = {
        "encoding": selection.encoding,
        "sheet": selection.sheet,
        "delimiter": {"\\t": "\t", "tab": "\t"}.get(selection.delimiter or "", selection.delimiter),
        "decimal": selection.decimal,
        "columns": selection.columns and selection.columns.split(","),
    }
    return _present(settings)


def prediction_settings(selection: Selection, model: Model, labels: Labels) -> dict[str, Any]:
    """Return the `predictions` settings that the flags give."""
    settings = _present(
        {"id": selection.id, "subject": selection.subject, "weight": selection.weight}
    )
    time = {
        "field": selection.time,
        "format": selection.time_format,
        "timezone": selection.timezone,
    }
    if time := _present(time):
        configured = model.predictions.time
        settings["time"] = (given_settings(configured) if configured else {}) | time
        if "field" not in settings["time"]:
            raise ConfigError("--time-format and --timezone need the time's field. Give --time.")
    for condition in selection.where or ():
        field, _, values = condition.partition("=")
        if not (field.strip() and values.strip()):
            raise ConfigError("--where takes a field and its values, such as job=driver,cashier.")
        if field.endswith("!"):
            raise ConfigError("--where cannot leave a value out. List the values to keep.")
        where = settings.setdefault("where", dict(model.predictions.where))
        where[field] = read_labels(values, labels(field) if "," in values else ())
    return settings


def group_settings(selection: Selection, model: Model, labels: Labels) -> dict[str, Any]:
    """Return the model's `attributes` and `segments` with --unknown, --merge and --reference."""
    if not (selection.unknown or selection.merge or selection.reference):
        return {}
    factors = {name: given_settings(factor) for name, factor in model.factors.items()}

    def listed(name: str, values: str) -> list[str]:
        field = model.factors[name].given_field
        return read_labels(values, labels(field) if field and "," in values else ())

    unknown: dict[str, list[str]] = {}
    for flag in selection.unknown or ():
        name, values = _split("--unknown", flag, factors, "VALUE,VALUE")
        factors[name]["unknown"] = unknown[name] = [*unknown.get(name, ()), *listed(name, values)]
    for flag in selection.merge or ():
        name, rest = _split("--merge", flag, factors, "GROUP=VALUE,VALUE")
        # The `=` of a bin such as >=60 parts nothing.
        group, *merged = re.split("(?<![<>])=", rest, maxsplit=1)
        if not (group.strip() and merged):
            raise ConfigError(f"--merge takes {name}=GROUP=VALUE,VALUE, with the group's new name.")
        merges = factors[name]["merge"] = dict(factors[name].get("merge", {}))
        merges[normalise(group)] = [*merges.get(normalise(group), ()), *listed(name, merged[0])]
    for flag in selection.reference or ():
        name, group = _split("--reference", flag, model.attributes, "GROUP")
        factors[name]["reference"] = group
    return {
        "attributes": {name: factors[name] for name in model.attributes},
        "segments": {name: factors[name] for name in model.segments},
    }


def _split(flag: str, given: str, names: Iterable[str], form: str) -> tuple[str, str]:
    """Return the attribute that a flag names, and what follows. Its name may hold `=`."""
    by_normalised = {normalise(name): name for name in names}
    for sign in reversed([*re.finditer("=", given)]):
        if name := by_normalised.get(normalise(given[: sign.start()])):
            return name, given[sign.end() :]
    raise ConfigError(
        f"{flag} takes ATTRIBUTE={form}, and {given!r} starts with no attribute. "
        f"Choose among {', '.join(by_normalised.values())}."
    )


def _present(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
