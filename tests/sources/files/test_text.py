import json

import pytest

from monitor.errors import InputError
from monitor.sources.base import IN_A_FILE, RECORDS
from tests.support.files import read, saved

EVENTS = [{"id": 1, "note": "a\u2028b"}, {"id": 2, "note": "]"}]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
SAVED = {
    "lines": (LINES, [1, 2]),
    "mark, CRLF and empty lines": ("\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"), [2, 4]),
    "array on one line": (json.dumps(EVENTS), [1, 2]),
    "indented array": (json.dumps(EVENTS, indent=1), [2, 6]),
    "indented events": ("\n".join(json.dumps(event, indent=1) for event in EVENTS), [1, 5]),
}


@pytest.mark.parametrize(("content", "lines"), SAVED.values(), ids=list(SAVED))
def test_each_event_is_a_record_numbered_by_its_line(tmp_path, content, lines):
    [records] = read(saved(tmp_path, content, "events.json"))
    table = records.table.to_pydict()
    assert records.table.schema == RECORDS
    assert [json.loads(value) for value in table["value"]] == EVENTS
    assert table["offset"] == lines
    assert table["partition"] == table["record_ms"] == [IN_A_FILE] * 2


def test_a_cut_off_line_is_handed_on_to_be_rejected(tmp_path):
    [records] = read(saved(tmp_path, LINES + '{"id": 3, "no', "events.log"))
    assert records.table["value"][2].as_py() == b'{"id": 3, "no'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"id": 1}, {"id"', "cut off"),
        ('[{"id": 1},\n{id: 2}]', "line 2: This is not valid JSON"),
        ("[]", "holds no rows"),
        ("\n\n", "holds no rows"),
    ],
)
def test_a_broken_document_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content, "events.json"))
