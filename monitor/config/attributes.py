"""Protected attributes, and the names of their groups."""

import re
from itertools import pairwise
from typing import Self

from pydantic import Field, model_validator

from monitor.config.values import NO_VALUE, Name, Settings, Several, Value, words

MISSING = "(missing)"
OTHER = "(other)"
UNNAMED = (MISSING, OTHER)
"""Shown, never judged, and never the reference."""
SEVERAL = "(several)"
"""The group of those who are in more than one of the `one_hot` fields."""
MOST_GROUPS = 100

_GAP = "[^a-z0-9]"
SAYS_UNKNOWN = (
    f"(^|{_GAP})(unknown|unspecified|undisclosed|declined|refused|prefer{_GAP}+not|"
    f"not{_GAP}+(provided|available|applicable|stated|disclosed|reported))($|{_GAP})"
)
"""Found in a folded value, by Python and DuckDB alike."""

AGE = frozenset({"age", "alter", "edad", "idade", "leeftijd", "âge"})
THINGS = frozenset({"account", "credit", "vehicle", "car", "property", "device", "domain"})
THINGS |= {"loan", "file"}
NOT_YEARS = frozenset({"months", "weeks", "days", "hours", "minutes", "seconds", "ms"})
AGE_RANGE = (0.0, 120.0)


class Attribute(Settings):
    given_field: Name | None = Field(None, alias="field")
    one_hot: dict[Value, Name] = {}
    """Instead of `field`: each group, with the field that is 1 for its members."""
    reference: Value = "best"
    """A group's name, `rest` for every other named group, or `best` for the best treated."""
    merge: dict[Value, Several[Value]] = {}
    """Values to count under another group's name."""
    unknown: Several[Value] | None = None
    """Values that count as (missing). By default NA, "prefer not to say" and the like."""
    bins: Several[float] = ()
    """Edges that cut a number into groups. A bin holds its lower edge."""
    range: tuple[float, float] | None = None
    """With `bins`: a number outside is (missing). For an age, [0, 120] by default."""

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.given_field,) if self.given_field else tuple(self.one_hot.values())

    @property
    def field(self) -> str:
        """What it is read from, as one text."""
        return ", ".join(sorted(self.fields))

    @property
    def bin_names(self) -> tuple[str, ...]:
        edges = [f"{edge:.15g}" for edge in self.bins]
        if not edges:
            return ()
        return (f"<{edges[0]}", *(f"{a}-{b}" for a, b in pairwise(edges)), f">={edges[-1]}")

    @property
    def named(self) -> tuple[str, ...]:
        """The values that the config names as groups, which no default takes for unknown."""
        merged = (value for name, values in self.merge.items() for value in (name, *values))
        return self.reference, *merged, *self.one_hot

    @property
    def unbinned(self) -> tuple[str, ...]:
        """The values that `merge` takes before `bins` can."""
        bins = set(self.bin_names)
        merged = ({name, *values} for name, values in self.merge.items() if set(values) - bins)
        return tuple(sorted(set().union(*merged) - bins))

    def default_range(self, name: str) -> tuple[float, float] | None:
        """Codes such as 8888 and -1 are no ages."""
        names = [set(words(name)), set(words(self.field.rpartition(".")[2]))]
        is_age = any(each & AGE and not each & THINGS for each in names)
        in_years = not any(each & NOT_YEARS for each in names)
        return AGE_RANGE if is_age and in_years and self._bins_lie_within(AGE_RANGE) else None

    def _bins_lie_within(self, ends: tuple[float, float]) -> bool:
        return bool(self.bins) and ends[0] <= self.bins[0] and self.bins[-1] <= ends[1]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.given_field) == bool(self.one_hot):
            raise ValueError("Give either `field` or `one_hot`.")
        if self.one_hot and self.bins:
            raise ValueError("`one_hot` gives groups, not a number. Remove `bins`.")
        if "" in self.one_hot or len(set(self.fields)) < len(self.fields):
            raise ValueError("Each group of `one_hot` needs a name and a field of its own.")
        return self

    @model_validator(mode="after")
    def _groups_are_unambiguous(self) -> Self:
        if any(a >= b for a, b in pairwise(self.bins)):
            raise ValueError("`bins` must rise, such as [25, 40, 60].")
        if self.range and not self._bins_lie_within(self.range):
            raise ValueError("`range` needs `bins` that lie within it, such as [0, 120] for [25].")
        merged = [value for name, values in self.merge.items() for value in {name, *values}]
        if twice := {value for value in merged if merged.count(value) > 1}:
            raise ValueError(f"`merge` puts {min(twice)!r} in two groups. Keep it in one.")
        if both := set(self.unknown or ()) & {*merged, self.reference}:
            raise ValueError(f"{min(both)!r} is both `unknown` and a group. Keep it as one.")
        if self.reference in (*UNNAMED, ""):
            raise ValueError("`reference` must be a named group, `rest` or `best`.")
        for name, values in self.merge.items():
            if self.reference != name and self.reference in values:
                raise ValueError(f"The reference is merged into {name!r}. Use that name.")
        if self.bins and self.reference not in ("best", "rest", *self.bin_names, *self.merge):
            raise ValueError(f"`reference` must be one of the bins: {', '.join(self.bin_names)}.")
        return self


def says_unknown(value: str) -> bool:
    """Whether a folded value is unknown by default."""
    return value in NO_VALUE or bool(re.search(SAYS_UNKNOWN, value))
