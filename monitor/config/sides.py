"""Which values are good for the person."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from monitor.config.values import NO_VALUE, Name, Settings, Several, SideValue

Side = Literal["favourable", "unfavourable"]
OPPOSITES = {"1": "0", "0": "1", "yes": "no", "no": "yes"}
PENDING = (*NO_VALUE, "unknown", "pending")


def _keep_others(value: Any) -> Any:
    return value if value == "others" or isinstance(value, list | tuple) else [value]


class Sides(Settings):
    """A field whose values are each favourable or unfavourable."""

    field: Name
    favourable: Annotated[Several[SideValue], Field(min_length=1)]
    """The values that are good for the person. A guess would turn every result around."""
    unfavourable: Annotated[
        tuple[SideValue, ...] | Literal["others"], BeforeValidator(_keep_others)
    ] = ()
    """The other values, or `others` for all of them. Implied for true/false, yes/no and 1/0."""

    @property
    def listed_unfavourable(self) -> tuple[str, ...] | None:
        """The unfavourable values, or None where every other value is."""
        if self.unfavourable == "others":
            return None
        return self.unfavourable or tuple(OPPOSITES[value] for value in self.favourable)

    @property
    def pending(self) -> tuple[str, ...]:
        """The values that are on no side yet. A decision has none."""
        return ()

    def accepts(self, value: str) -> bool:
        return value in self.pending or self.side(value) is not None

    def side(self, value: str) -> Side | None:
        """The side of a folded value; None if it is empty, pending or in neither list."""
        if value in self.pending:
            return None
        if value in self.favourable:
            return "favourable"
        listed = self.listed_unfavourable
        return "unfavourable" if value and (listed is None or value in listed) else None

    @model_validator(mode="after")
    def _two_distinct_sides(self) -> Self:
        if not self.unfavourable and not set(self.favourable) <= OPPOSITES.keys():
            raise ValueError(
                "`unfavourable` is missing. List its values, or write `unfavourable: others` "
                "to take every value that is not favourable."
            )
        if both := set(self.favourable) & set(self.listed_unfavourable or ()):
            raise ValueError(f"{min(both)!r} is on both sides. Keep it on one.")
        return self


class Result(Sides):
    """A field that says what really happened, or that nothing has yet."""

    given_pending: Several[SideValue] | None = Field(None, alias="pending")
    """Values that mean no outcome yet. By default NA, pending and the like."""

    @property
    def pending(self) -> tuple[str, ...]:
        if self.given_pending is not None:
            return self.given_pending
        return tuple(value for value in PENDING if value not in self._listed)

    @property
    def _listed(self) -> set[str]:
        return {*self.favourable, *(self.listed_unfavourable or ())}

    @model_validator(mode="after")
    def _pending_is_on_no_side(self) -> Self:
        if both := self._listed & set(self.pending):
            raise ValueError(f"{min(both)!r} is both `pending` and on a side. Keep it as one.")
        return self


class Score(Settings):
    field: Name
    favourable: Literal["high", "low"]
    """Which end of the score is good for the person."""
    cutoff: float | None = None
    """Decides where there is no `decision`. A score at the cutoff is on the high side."""

    @property
    def rule(self) -> str:
        """The favourable scores, in words. The next number after 0.5 stands for "above 0.5"."""
        assert self.cutoff is not None, "Only a score with a cutoff decides."
        before = math.nextafter(self.cutoff, -math.inf)
        if float(f"{before:.15g}") == before and len(repr(before)) < len(repr(self.cutoff)):
            return ("above {:.15g}" if self.favourable == "high" else "{:.15g} or less").format(
                before
            )
        return ("{:.15g} or more" if self.favourable == "high" else "under {:.15g}").format(
            self.cutoff
        )
