"""Text to ids, versions, categories and scores."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.model import says_unknown
from monitor.config.values import WHOLE_NUMBER, fold_side
from monitor.counts import ALL_VERSIONS
from monitor.events.engine import query
from monitor.events.sieve import Column

NOTHING = ("", "NaN", "nan")
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
PERCENTAGE = r"^([+-]?(?:\d+\.?\d*|\.\d+))\pZ?%$"
UUID = r"^\{?[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}\}?(#[0-9]+)?$"
"""With or without hyphens, braces and a row's index. RE2 and Java read it alike."""
FLAGS = dict.fromkeys(["1", "yes", "y", "t"], True) | dict.fromkeys(["0", "no", "n", "f"], False)


def respell(texts: Column, spelling: Callable[[str], str]) -> Column:
    """Apply `spelling` once to each distinct text. Null is the empty text."""
    distinct = pc.unique(texts)
    spelled = pa.array([spelling(text or "") for text in distinct.to_pylist()], pa.string())
    return spelled.take(pc.index_in(texts, distinct))


def trim(texts: Column) -> Column:
    """Without outer spaces, and null where there is no value."""
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(trimmed, pa.array(NOTHING)), None, trimmed)


def read_ids(texts: Column) -> Column:
    """Whole numbers lose their `.0`, as text, so that a long one stays exact."""
    ids = trim(texts)
    if not pc.any(pc.match_substring(ids, ".0")).as_py():
        return ids
    return pc.replace_substring_regex(ids, f"^{WHOLE_NUMBER.pattern}$", r"\1")


def fold_uuids(ids: Column, case: Callable[[Column], Column] = pc.ascii_lower) -> Column:
    """Databases and languages disagree on a UUID's case. In any other id, case may matter."""
    folded = case(ids)
    if folded.equals(ids):
        return ids
    return pc.if_else(pc.match_substring_regex(ids, UUID), folded, ids)


def is_set(text: str) -> bool | None:
    """What a `one_hot` field says; None if it is no flag."""
    value = fold_side(text)
    return False if not value or says_unknown(value) else FLAGS.get(value)


def read_versions(texts: Column) -> Column:
    """Spelled like ids. One that has the name of the pool of versions is put in quotes."""
    versions = read_ids(texts).fill_null("")
    return pc.if_else(pc.equal(versions, ALL_VERSIONS), f"'{ALL_VERSIONS}'", versions)


def as_shares(texts: Column) -> Column:
    """Trimmed, with 7.3% as 7.3e-2: dividing by 100 could put it beside a cutoff of 0.073."""
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.any(pc.ends_with(texts, "%")).as_py():
        return texts
    return pc.replace_substring_regex(texts, PERCENTAGE, r"\1e-2")


def read_scores(texts: Column) -> Column:
    """Null where a text is not a finite number."""
    texts = as_shares(texts)
    scores = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None).cast(pa.float64())
    return pc.if_else(pc.is_finite(scores), scores, None)


def in_sample(ids: Column, below: str) -> Column:
    return query("SELECT md5(id)[:8] < $below FROM events", pa.table({"id": ids}), below=below)[0]
