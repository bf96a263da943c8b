from dataclasses import dataclass

import pytest
from pydantic import BaseModel, ValidationError

from monitor.keys import keys, plain


@keys("model group")
@dataclass(frozen=True, slots=True)
class Pair:
    model: str
    cohort: str


@keys("hits trials")
@dataclass(frozen=True, slots=True)
class Row(Pair):
    trials: int
    successes: int


@keys("rows told")
class State(BaseModel, frozen=True):
    evidence: tuple[Row, ...]
    notified: bool = False


def test_fields_that_are_renamed_or_moved_keep_their_keys():
    stored = '{"rows":[{"model":"m","group":"g","trials":9,"hits":4}],"told":true}'
    row = Row("m", "g", trials=9, successes=4)
    state = State.model_validate_json(stored)
    assert state == State(evidence=(row,), notified=True)
    assert state.model_dump_json() == stored
    assert plain({"a": (row,)}) == {"a": [{"model": "m", "group": "g", "trials": 9, "hits": 4}]}
    with pytest.raises(ValidationError, match="frozen"):
        state.notified = False


def test_a_key_whose_field_cannot_be_told_is_refused():
    with pytest.raises(TypeError, match="hits"):

        @keys("hits")
        class Ambiguous(BaseModel):
            weight: float
            successes: int
