"""Fields such as `race_black` and `race_white`, which together are one attribute."""

import re
from collections import defaultdict

import numpy as np

from monitor.config.values import fold
from monitor.counts import Ints
from monitor.events.values import is_set
from monitor.onboarding.fields import Field
from monitor.onboarding.roles import Fields

SEPARATOR = re.compile(r"[-_ .:/]+|(?<![<>])=|(?<=[a-z])(?=[A-Z])")
MOST_IN_SEVERAL = 0.2
"""A few people are of several races. Flags that overlap more are attributes of their own."""


def find_one_hot(fields: Fields) -> dict[str, dict[str, str]]:
    """Under the start that their names share: each group with its field."""
    starting: dict[str, list[Field]] = defaultdict(list)
    for field in fields.values():
        if field.values and all(is_set(value) is not None for value in field.values):
            for end in _starts(field.name):
                starting[field.name[:end]].append(field)
    found, taken = {}, set[str]()
    for start in sorted(starting, key=len):
        members = [field for field in starting[start] if field.name not in taken]
        if len(members) > 1 and _exclude_each_other(members):
            names = [field.name for field in members]
            end = max(at for at in _starts(names[0]) if len({name[:at] for name in names}) == 1)
            groups = {fold(name[end:]): name for name in names}
            if len(groups) == len(names) and "" not in groups:
                found[re.sub(r"[\W_]+$", "", names[0][:end])] = groups
                taken.update(names)
    return found


def _starts(name: str) -> list[int]:
    """Where a group's name could begin."""
    return [at.end() for at in SEPARATOR.finditer(name) if 0 < at.end() < len(name)]


def times_set(members: list[Field]) -> Ints:
    """For each event, how many of the fields are set."""
    flags = np.zeros(len(members[0].texts), int)
    for field in members:
        flags += np.isin(field.texts, [text for text in set(field.texts) if is_set(text)])
    return flags


def _exclude_each_other(members: list[Field]) -> bool:
    flags = times_set(members)
    return bool((flags > 1).sum() <= MOST_IN_SEVERAL * (flags > 0).sum())
