"""Numbers with decimal commas or grouped thousands, rewritten with a point and no grouping."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from monitor.errors import InputError

ENDING = r"([eE][-+]?\d+|\pZ?%)?"
# RE2 has no look-ahead, so each pattern spells out the plain and the grouped form.
FORMS = {
    mark: rf"^\s*[-+]?(\d+|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)([{mark}]\d+)?{ENDING}\s*$"
    for mark, groups in {".": ",", ",": "."}.items()
}
GROUPING = {".": ",", ",": "."}
SPACES = "[ '\u2019\u00a0\u202f\u2009]"
SPACED = rf"^\s*[-+]?[1-9]\d{{0,2}}({SPACES}\d{{3}})+([.,]\d+)?\s*$"


def without_spaced_thousands(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """1 234,5 and 1'234.5, whose one mark can only be the decimal one."""
    spaced = pc.match_substring_regex(column, SPACED)
    if not _any(spaced):
        return column
    plain = pc.replace_substring(pc.replace_substring_regex(column, SPACES, ""), ",", ".")
    return pc.if_else(spaced, plain, column)


def is_open_to_doubt(column: pa.ChunkedArray, semicolons: bool) -> bool:
    """Whether any cell is a number that depends on which mark is the decimal one."""
    marks = ",." if semicolons else ","
    marked = (column.filter(pc.match_substring(column, mark)) for mark in marks)
    return any(len(cells) and _any(pc.or_(*_fits(cells).values())) for cells in marked)


def settle_mark(where: str, columns: Iterable[pa.ChunkedArray]) -> str:
    """The decimal mark that a whole column shows, as 0,5 does and 1,234 does not."""
    proven = {mark for column in columns for mark in _proven(column)}
    if len(proven) != 1:
        cause = "has both decimal commas and points" if proven else "has numbers such as 1,234"
        raise InputError(
            f"{where} {cause}, so a mark may stand for decimals or for thousands. "
            'Set `files.decimal` to "," or ".".'
        )
    return proven.pop()


def likely_mark(column: pa.ChunkedArray, semicolons: bool) -> str:
    """For a first look, at columns that may never be read. No count rests on it."""
    proven = _proven(column)
    return proven[0] if len(proven) == 1 else "," if semicolons else "."


def _proven(column: pa.ChunkedArray) -> list[str]:
    fits = _fits(column)
    return [mark for mark in FORMS if _any(pc.and_not(fits[mark], fits[GROUPING[mark]]))]


def with_decimal_point(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    plain = pc.replace_substring(pc.replace_substring(column, GROUPING[mark], ""), mark, ".")
    return pc.if_else(pc.match_substring_regex(column, FORMS[mark]), plain, column)


def _fits(column: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
    return {mark: pc.match_substring_regex(column, form) for mark, form in FORMS.items()}


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())
