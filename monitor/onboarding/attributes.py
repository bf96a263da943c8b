"""The `attributes` of a drafted config."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.config.attributes import AGE, AGE_RANGE, MAX_GROUPS, names_a_birth, says_unknown
from monitor.config.flags import read_attribute
from monitor.config.values import normalise, words
from monitor.counts import Floats, Ints
from monitor.errors import ConfigError
from monitor.events.values import is_set
from monitor.onboarding import roles
from monitor.onboarding.document import YamlBlock
from monitor.onboarding.fields import Field
from monitor.onboarding.interview import Interview, describe, field_named, has_field
from monitor.onboarding.measures import find_probabilities
from monitor.onboarding.roles import FEW, FieldsByName
from monitor.present.words import count
from monitor.wording import printable

AGES = [25, 40, 60]
SHORT_FORMS = {"female": "f", "male": "m"}

SEPARATOR = re.compile(r"[-_ .:/]+|(?<![<>])=|(?<=[a-z])(?=[A-Z])")
MAX_IN_SEVERAL = 0.2
"""A few people are of several races. Flags that overlap more are attributes of their own."""


def draft_attributes(
    given: Sequence[str],
    fields: FieldsByName,
    taken: set[str],
    interview: Interview,
    *,
    dated: bool,
    decides: bool = True,
) -> YamlBlock:
    """Return the `attributes` block, from --attribute, or else from the fields or the user.

    Only predictions that are `dated` have an age that follows from a date of birth.
    """
    free = {name: field for name, field in fields.items() if name not in taken}
    one_hot, probable = _one_hot(given, fields, free), find_probabilities(free)
    grouped = {
        name for groups in (*one_hot.values(), *probable.values()) for name in groups.values()
    }
    wanted = (name for name in probable if not given or (name in given and name not in fields))
    probable = {name: probable[name] for name in wanted if decides}
    free = {name: field for name, field in free.items() if name not in grouped}
    others = [field for field in roles.categories(free) if len(field.values) > 1][:6]
    named_alone = (
        read_attribute(flag, has_field(fields)) for flag in given if flag not in one_hot | probable
    )
    edges = {field_named(name, fields).name: list(map(_plain, bins)) for name, bins in named_alone}
    chosen = [_usable(name, fields) for name in edges]
    if not given:
        protected = (field for field in free.values() if roles.is_protected(field))
        chosen = roles.find_attributes({field.name: _known(field) for field in protected})
        if dated and not any(AGE & set(field.words) for field in chosen):
            chosen += [field for field in free.values() if _is_birth_date(field)][:1]
    if not (chosen or one_hot or probable):
        listed = "".join(f"\n  {printable(field.name)}  {describe(field)}" for field in others)
        undated = "".join(
            f"{printable(field.name)} would give an age, if the predictions had a time. "
            for field in free.values()
            if _is_birth_date(field)
        )
        chosen = interview.ask(
            f"No field looks like a protected attribute. {undated}If the attributes are kept in a "
            "topic of their own, give --people-topic. For a request's unnamed columns, give "
            "--columns.\n"
            f"Which fields hold the groups to compare? Put commas between several.{listed}",
            lambda answer: [_usable(name.strip(), fields) for name in answer.split(",")],
            option="--attribute FIELD",
        )
    block, named = YamlBlock(), {field.name: field for field in chosen}
    for field in named.values():
        if _is_birth_date(field):
            born = {"born": field.name, "bins": edges.get(field.name) or AGES}
            block.set(_name("age", block), born, "whole years at the prediction's time")
            continue
        setting = _setting(field)
        if edges.get(field.name):
            setting["bins"] = edges[field.name]
        comment = (
            "a bin holds its lower edge" if "bins" in setting else count(len(field.values), "value")
        )
        block.set(_name(field.name, block), setting if len(setting) > 1 else field.name, comment)
    for start, groups in one_hot.items():
        block.set(_name(start, block), _one_hot_setting(groups, fields))
    for name, groups in probable.items():
        comment = "each person's chance of being in each group"
        block.set(_name(name, block), {"probabilities": groups}, comment)
    if others := [field for field in others if field.name not in named]:
        block.comment("Other fields with a few values:")
        for field in others:
            block.suggest(_name(field.name, block), field.name)
    return block


def _one_hot(
    given: Sequence[str], fields: FieldsByName, free: FieldsByName
) -> dict[str, dict[str, str]]:
    """Return the one-hot attributes that were asked for, or else those that look protected."""
    one_hot = _find_one_hot(free)
    if given:
        return {name: one_hot[name] for name in given if name in one_hot and name not in fields}
    return {name: groups for name, groups in one_hot.items() if roles.is_protected(Field(name, []))}


def _one_hot_setting(groups: dict[str, str], fields: FieldsByName) -> YamlBlock:
    setting, members = YamlBlock(), YamlBlock()
    for group, field in groups.items():
        members.set(group, field)
    setting.set("one_hot", members, "no field set is (missing); more than one set is (several)")
    if none := np.mean(_times_set([fields[name] for name in groups.values()]) == 0):
        comment = f"{none:.1%} have no field set. If they are a group without a column, name it:"
        setting.suggest("merge", {"name": [""]}, comment)
    return setting


def _known(field: Field) -> Field:
    """Return the field without its words for unknown, which make numbers look like categories."""
    unknown = {text for text in set(field.texts) if says_unknown(normalise(text))}
    known = Field(field.name, ["" if text in unknown else text for text in field.texts])
    return known if known.filled else field


def _is_birth_date(field: Field) -> bool:
    return names_a_birth(field.name) and "year" not in field.words and bool(field.filled)


def _plain(edge: float) -> float:
    return int(edge) if edge.is_integer() else edge


def _usable(name: str, fields: FieldsByName) -> Field:
    """Return the field of this name, or raise if it has too many values to be groups."""
    field = _known(field_named(name, fields))
    many = len(field.values) > MAX_GROUPS
    if many and not field.mostly(field.numbers) and not _is_birth_date(field):
        raise ConfigError(
            f"{field.name!r} holds {describe(field)}, too many for groups. Name another field."
        )
    return field


def _name(field: str, block: YamlBlock) -> str:
    """Return an attribute's name: the last step of its path, or all of it if that is taken."""
    names = ("_".join(words(path)) for path in (field.rpartition(".")[2], field))
    free = (name for name in names if name and not name.isdecimal() and name not in block.settings)
    return next(free, f"attribute_{len(block.settings) + 1}")


def _uncoded(field: Field) -> Floats:
    """Return a field's numbers, without the codes for an unknown age."""
    ages = field.numbers[(field.numbers >= AGE_RANGE[0]) & (field.numbers <= AGE_RANGE[1])]
    is_age = AGE & set(field.words) and len(ages) > field.filled / 2
    return ages if is_age else field.numbers


def _setting(field: Field) -> dict[str, Any]:
    """Return an attribute's setting, with bins for a number and merges for short forms."""
    setting: dict[str, Any] = {"field": field.name}
    if len(field.values) > FEW and field.mostly(field.numbers):
        low, *quartiles, high = np.nanquantile(_uncoded(field), [0.01, 0.25, 0.5, 0.75, 0.99])
        if AGE & set(field.words) and (edges := [age for age in AGES if low < age <= high]):
            return setting | {"bins": edges}
        # Codes are numbers too, and their order means nothing.
        if len(field.values) > MAX_GROUPS or AGE & set(field.words):
            rounded = sorted({float(f"{edge:.3g}") for edge in quartiles})
            return setting | {"bins": [_plain(edge) for edge in rounded]}
    twins = {
        long: [short] for long, short in SHORT_FORMS.items() if {long, short} <= {*field.values}
    }
    return setting | ({"merge": twins} if twins else {})


def _find_one_hot(fields: FieldsByName) -> dict[str, dict[str, str]]:
    """Return each one-hot attribute's fields by group, under the start that their names share."""
    starting: dict[str, list[Field]] = defaultdict(list)
    for field in fields.values():
        if field.values and all(is_set(value) is not None for value in field.values):
            for end in _starts(field.name):
                starting[field.name[:end]].append(field)
    attributes, taken = {}, set[str]()
    for start in sorted(starting, key=len):
        members = [field for field in starting[start] if field.name not in taken]
        if len(members) > 1 and _exclude_each_other(members):
            names = [field.name for field in members]
            end = max(
                position
                for position in _starts(names[0])
                if len({name[:position] for name in names}) == 1
            )
            groups = {normalise(name[end:]): name for name in names}
            if len(groups) == len(names) and "" not in groups:
                attributes[re.sub(r"[\W_]+$", "", names[0][:end])] = groups
                taken.update(names)
    return attributes


def _starts(name: str) -> list[int]:
    """Return the positions in a field's name at which a group's name could begin."""
    return [
        separator.end() for separator in SEPARATOR.finditer(name) if 0 < separator.end() < len(name)
    ]


def _times_set(members: list[Field]) -> Ints:
    """Return, for each event, how many of the fields are set."""
    flags = np.zeros(len(members[0].texts), int)
    for field in members:
        flags += np.isin(field.texts, [text for text in set(field.texts) if is_set(text)])
    return flags


def _exclude_each_other(members: list[Field]) -> bool:
    flags = _times_set(members)
    return bool((flags > 1).sum() <= MAX_IN_SEVERAL * (flags > 0).sum())
