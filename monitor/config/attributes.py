"""Protected attributes and segments, and the names of their groups."""

import re
from collections import Counter
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from monitor.config.limits import MAX_ITEMS
from monitor.config.spelling import spelling
from monitor.config.streams import Time
from monitor.config.values import (
    NO_VALUE,
    FieldName,
    Settings,
    Several,
    Value,
    shorthand_for_field,
    words,
)

MISSING = "(missing)"
OTHER = "(other)"
UNNAMED = (MISSING, OTHER)
"""The groups that are shown, but never judged and never the reference."""
SEVERAL = "(several)"
"""The group of those who are in more than one of the `one_hot` fields."""
PROBABLE = "(probable)"
"""The one group of all who have `probabilities`: nobody is put in their likeliest."""
MAX_GROUPS = 100
MAX_PROBABLE_GROUPS = 12

_GAP = "[^a-z0-9]"
_WITHHELD = (
    "unknown|unspecified|undisclosed|declined|refused|prefer not|no (answer|response)|"
    "not (provided|available|applicable|stated|disclosed|reported|known|recorded|specified|"
    "answered|given|collected|sure|identified|self identified)|withheld|unanswered|unreported|"
    "undeclared|unstated|(choose|chooses|chose|elect|elected|prefers|preferred|rather|wish) not|"
    "opt(ed)? out|(declines?|refuses?) (to|self)|"
    "((did|do|does) not|(don|didn|doesn) t|dont) (know|wish|want|disclose|answer|say|respond|"
    "provide|specify|self identify)"
)
SAYS_UNKNOWN = f"^missing$|(^|{_GAP})({_WITHHELD.replace(' ', f'{_GAP}+')})($|{_GAP})"
"""A pattern that marks a normalised value as unknown, to Python and DuckDB alike."""

AGE = frozenset({"age", "alter", "edad", "idade", "leeftijd", "âge"})
THINGS = frozenset(
    {"account", "credit", "loan", "file", "vehicle", "car", "property", "device", "domain"}
)
NOT_YEARS = frozenset({"months", "weeks", "days", "hours", "minutes", "seconds", "ms"})
AGE_RANGE = (0.0, 120.0)
BIRTH = re.compile(r"\b(dob|birth ?(date|day|dt|year)|(date|year) (of )?birth|born( on| at)?$)\b")


class Attribute(Settings):
    given_field: FieldName | None = Field(None, alias="field")
    """The field that holds the person's group, or a number that `bins` cuts into groups."""
    born: Annotated[Time, BeforeValidator(shorthand_for_field, Time | str)] | None = None
    """In place of `field`: the field that holds a date of birth. The attribute is then the age in
    whole years at the time of the prediction, so the predictions need a `time`."""
    one_hot: dict[Value, FieldName] = Field({}, max_length=MAX_ITEMS)
    """In place of `field`: each group with the field that is 1 for its members, such as `{black:
    race_black, white: race_white}`. A person with no field set is in `(missing)`, and one with more
    than one set is in `(several)`. If one group's column was dropped, `merge: {asian: [""]}` names
    those with no field set."""
    probabilities: dict[Value, FieldName] = {}
    """In place of `field`: 2 to 12 groups, each with the field that holds the chance that the
    person is in it, such as `{black: p_black, white: p_white}`."""
    reference: Value = "best"
    """What each group is compared with: `best` for the best-treated group, `rest` for all other
    groups together, or a group's name. An intersection always uses `best`. Any other reference may
    itself be the group that is harmed, so give your own checks of ratios both `min` and `max`."""
    merge: dict[Value, Several[Value]] = {}
    """Counts several values as one group, such as `{white: [caucasian]}`. Beside `bins`, it can put
    a text in a bin, as in `{">=60": ["90+"]}`."""
    unknown: Several[Value] | None = None
    """The values that count as `(missing)`. By default they are `NA`, "prefer not to say" and the
    like. Your list replaces the default, so `[]` makes each of those a group."""
    bins: Several[float] = Field((), max_length=MAX_ITEMS)
    """The edges that cut a number into groups. `[25, 40]` gives `<25`, `25-40` and `>=40`, and 25
    itself is in `25-40`. A value that is not a number is `(missing)`."""
    range: tuple[float, float] | None = None
    """With `bins`: the lowest and the highest number that is plausible. Any other number, such as
    the code 8888, is `(missing)`. By default an age has `[0, 120]`. With `null`, any number is
    allowed."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The event's fields that the attribute is read from."""
        if self.born:
            return (self.born.field,)
        if self.probabilities:
            return tuple(sorted(self.probabilities.values()))
        return (self.given_field,) if self.given_field else tuple(self.one_hot.values())

    @property
    def probable_groups(self) -> tuple[str, ...]:
        """The groups that have `probabilities`, in the order of `fields`."""
        return tuple(sorted(self.probabilities, key=self.probabilities.__getitem__))

    @property
    def field(self) -> str:
        """The attribute's fields as one text, by which a change of them is noticed."""
        return ("probabilities " if self.probabilities else "") + ", ".join(sorted(self.fields))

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
        return self.reference, *merged, *self.one_hot, *self.probabilities

    @property
    def is_free_text(self) -> bool:
        """Whether its groups are spelled by the events, and not by the config."""
        return not (self.bins or self.one_hot or self.probabilities)

    def spelling(self, value: str) -> str:
        """Return what all the spellings of a normalised value have in common."""
        return spelling(value) if self.is_free_text else value

    @cached_property
    def group_names(self) -> dict[str, str]:
        """The name of each group that the config spells, by the `spelling` of its values."""
        names = {} if self.reference in ("best", "rest") else {self.reference: self.reference}
        names |= {value: name for name, values in self.merge.items() for value in (name, *values)}
        return {self.spelling(value): name for value, name in names.items()}

    def group_name(self, group: str) -> str:
        """Return the name that the counts give to any spelling of a group, leaving merges aside."""
        spelled = self.spelling(group)
        name = self.group_names.get(spelled, spelled)
        return name if self.spelling(name) == spelled else group

    @property
    def unbinned(self) -> tuple[str, ...]:
        """The values that `merge` takes before `bins` can."""
        bins = set(self.bin_names)
        merged = ({name, *values} for name, values in self.merge.items() if set(values) - bins)
        return tuple(sorted(set().union(*merged) - bins))

    def default_range(self, name: str) -> tuple[float, float] | None:
        """Return the `range` for an attribute of this name that gives none.

        Only an age has one, since codes such as 8888 and -1 are no ages.
        """
        return AGE_RANGE if self.is_age(name) and self._bins_lie_within(AGE_RANGE) else None

    def is_age(self, name: str) -> bool:
        """Return whether the attribute's name or field says that it is a person's age in years."""
        names = [set(words(name)), set(words(self.field.rpartition(".")[2]))]
        is_age = self.born or any(
            name_words & AGE and not name_words & THINGS for name_words in names
        )
        return bool(is_age) and not any(name_words & NOT_YEARS for name_words in names)

    def _bins_lie_within(self, ends: tuple[float, float]) -> bool:
        return bool(self.bins) and ends[0] <= self.bins[0] and self.bins[-1] <= ends[1]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.given_field, self.born, self.one_hot, self.probabilities))) != 1:
            raise ValueError("Give either `field` or `one_hot` or `born` or `probabilities`.")
        if groups := self.probabilities:
            if self.bins or self.merge or self.unknown:
                raise ValueError("`probabilities` takes no `bins`, `merge` or `unknown`.")
            if "" in groups or not 2 <= len(groups) == len({*self.fields}) <= MAX_PROBABLE_GROUPS:
                raise ValueError(
                    f"`probabilities` needs 2 to {MAX_PROBABLE_GROUPS} groups, "
                    "each with a name and a field of its own."
                )
        if self.one_hot and self.bins:
            raise ValueError("`one_hot` gives groups, not a number. Remove `bins`.")
        if "" in self.one_hot or len(set(self.fields)) < len(self.fields):
            raise ValueError("Each group of `one_hot` needs a name and a field of its own.")
        return self

    @model_validator(mode="after")
    def _bins_can_be_meant(self) -> Self:
        are_ages = self._bins_lie_within(AGE_RANGE)
        if self.given_field and names_a_birth(self.given_field) and are_ages and self.bins[-1]:
            raise ValueError(
                f"These `bins` are ages, but `{self.field}` says when someone was born. "
                "In a config, name a date of birth as `born` in place of `field`, and give the "
                "predictions a `time`. If the field holds a year, give years as `bins`."
            )
        if self.born and self.bins and not are_ages:
            raise ValueError("With `born`, `bins` are ages in years, such as [25, 40, 60].")
        if self.born and "year" in words(self.born.field):
            raise ValueError("`born` needs a whole date. Cut a year as a `field` with `bins`.")
        return self

    @model_validator(mode="after")
    def _groups_are_unambiguous(self) -> Self:
        if any(a >= b for a, b in pairwise(self.bins)):
            raise ValueError("`bins` must rise, such as [25, 40, 60].")
        if self.range and not self._bins_lie_within(self.range):
            raise ValueError("`range` needs `bins` that lie within it, such as [0, 120] for [25].")
        merged = [value for name, values in self.merge.items() for value in {name, *values}]
        if twice := {value for value, times in Counter(merged).items() if times > 1}:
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


class Segment(Attribute):
    """Not protected: a product, a region, a band of scores."""

    legitimate: bool = False
    """Set this to `true` to declare that a gap is justified if this segment explains it."""
    export: bool = False
    """Whether each value of the segment exports all of its gauges. Without this, only the gaps that
    are found within a value are exported."""


def names_a_birth(field: str) -> bool:
    """Return whether a field's name says that it holds a date or a year of birth."""
    field_words = words(field.rpartition(".")[2])
    return bool(BIRTH.search(" ".join(field_words))) and not {*AGE, "foreign", "native"} & set(
        field_words
    )


def says_unknown(value: str) -> bool:
    """Return whether a normalised value counts as unknown by default."""
    return value in NO_VALUE or bool(re.search(SAYS_UNKNOWN, value))
