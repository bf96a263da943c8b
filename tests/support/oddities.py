"""Every way to spell or to spoil an event, for two engines that must read them alike."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from uuid import NAMESPACE_OID, uuid5

from tests.support.broker import Message
from tests.support.lending import loans_model

NAME = "it's \"a\" ';--\\ é[0] $x {{y}}"
"""A field's name that breaks whatever does not quote it."""

TIMES = [
    *("%FT%TZ", "%Ft%Tz", " %F %R ", "%FT%H", "%FT%HZ", "%FT%H+02", "%FT%R+02:00", "%F %T+02"),
    *("%FT%T-0530", "%FT%T-00:30", "%F %T +0200", "%F %T UTC", "%Y/%-m/%-d %-H:%M:%S"),
    *("%FT%T+02:00[Europe/Paris]", "%F %T +0200 CEST", "%Y%m%dT%H%M%SZ", "%Y%m%dT%H%M+0200"),
    *("%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S.0", "%Y%m%d", "%F", "%FT", "%FT24:00", "%FT%H%M"),
    *("%FT%T.123456789Z", "%FT%T,5Z", "%FT%R:60Z", "%FT%T+14:00", "%FT%RZ", "%F %R Z", "%Y%m%dT%T"),
    *("%F %T GMT", "%FT%R[Europe/Paris]", "%FT%RZ[UTC]"),
    *("%Y-02-30", "%Y-13-01", "%FT25:00", "%FT24:01", "%FT%H:60", "%FT%R:61", "%FT%R+99:00"),
    *("%Y0230", "%d/%m/%Y", "%y-%m-%d", "%F %R CST", "%Y-%m", "%Y-%m/%d", "%F %H", "%F  %T", "%FZ"),
    *("0001-01-01T00:00:00Z", "1965-03-04", "2999-01-01", "9999-12-31T23:59-14", "now", "", "nan"),
]
NO_TIMES = [
    *("true", "{}", "[2026]", "null", "NaN", "Infinity", "0", "-1", "2026", "46143.5", "1e300"),
    *(str(10**40), str(2**63), str(2**63 - 1), "99999999999", '"1_777_636_800"', "100000000"),
]
IDS = [
    ("123", "123.0", "1.23e2", '"123"', '" 123.00 "', '"\\u00a0123\\n"'),
    ("10000000", "1.0E7", "1e7", '"10000000.0"'),
    ("123457000000", "1.23457E+11"),
    ("10000000000000000", "1e16"),
    ("-5", "-5.0", '"-5.000"'),
    ("1.5", "1.50", '"1.5"', "15e-1"),
    ("0.0001", "1e-4", '"0.0001"'),
    ("1e21", '"1e21"', "1.0E+21"),
    ("1.5e-7", '"1.5e-7"'),
    ("123456789012345678901234567890", '"123456789012345678901234567890.0"'),
    ("true", '"true"'),
    ('"é😀"', '"\\u00e9\\ud83d\\ude00"'),
    *[
        (f'"{id}"', f'" {id.title()}"', f'"{id.upper()}"')
        for uuid in (uuid5(NAMESPACE_OID, str(number)) for number in range(15))
        for id in (str(uuid), f"{{{uuid}}}", uuid.hex)
    ],
    *[(f'"{id}"',) for id in ("0123", "aB", "Ab", "1.50", "v1.0", "a\\tb", "NAN", "1.0\\n2")],
]
NO_IDS = ["null", '" "', "NaN", '"nan"', '{"a": 1}', "[]", "[1]", '"1.23457E+11"']
VERSIONS = ['" V2 "', "3.0", '"3"', "1.10", '"1.10"', "null", '"(all)"', "[1]", f'"{"v" * 257}"']
VERDICTS = ['" APPROVE"', '"\uff44eny"', '"refer"', "1", '""', '" NaN"', '"\uff4eAN"', "null", "{}"]
GROUPS = [
    *('"N/A"', '"Prefer not to say"', '"None"'),
    *('" Female"', '"E\\u0301"', '"é"', "1.0", "1", "true", '"007"', "2.50", "NaN", "-Infinity"),
    *(
        "null",
        '"[18, 25]"',
        '"a\\tb"',
        '"a\\u0000b"',
        '"\\"}\\\\"',
        '"x,]"',
        '":nan"',
        '"😀"',
        "[]",
    ),
    *(f'"{"é" * 256}"', f'"{"😀" * 256}"', f'"{"é" * 257}"', '"\\\\ud800"'),
]
AGES = [
    *("40", "39.999", '" 40 "', '"4e1"', '"+40"', "-1", "40.0", '"\uff14\uff10"', '"4_0"', '"40."'),
    *('"old"', '"<40"', "true", "null", "1e999", '"inf"', '"40d"', '"0x28"', "0.1", "0.09999"),
    *('"10%"', '" 9.9\\u00a0% "', '"4000 %"', '"1e2%"', '"5%1"', '"%"', '"50\uff05"'),
    *("0", "-0.0", "-0.5", "120", "120.5", "8888", '"\uff18\uff18\uff18"', '"Unknown"'),
]
MODELS = [
    *('" LOANS "', '"\uff4coan\u017f"', '"loa\u33b1"', '"Straße"', '"STRASSE"', '"cre\\u0301dit"'),
    *("1", "1.0", '"1.00"', "true", '"cards"', '"loans2"', '"l\\u00f6ans"', "10", "null", "[]"),
]
KEYS = [
    *(b"k", b'"K"', b'{"any": "k"}', b'{"schema": {}, "payload": {"any": "k"}}', b"{k}", b"7", b""),
    *(b'{"schema": {}, "payload": "k"}', b'{"a": 1, "b": 2}', b"{}", b'{"a": null}', b'{"a": 7}'),
    *(b'"k" and more', b"\xff", b"\0\0\0\0\7k", b"[1]"),
]
HELD = [
    *('[{}, {"tag": "held"}]', '\n {"1": {"tag": 1.50}}', '{"1.tag": "flat"}', '[0, {"tag": []}]'),
    *('[NaN, {"tag": "mended"},]', '[0, {"tag": "cut"}', '[0, {"tag": "more"}] x', "[]", "{"),
    *('[0, {"tag": "\\ud800"}]', '[0, {"tag": null}]', '[0, {"tag": "\\u00e9"}]'),
    *(f'[{"[" * depth}{"]" * depth}, {{"tag": "deep"}}]' for depth in (63, 64)),
]
RESULTS = ['" TRUE"', "1.0", '"0"', "false", "2", '"maybe"', "null", '""', "NaN", "[true]"]
RESULTS += ['"NA"', '" Pending"', '"?"']


def odd_model(predictions, outcomes, **settings):
    model = loans_model(predictions, outcomes, **settings)
    model["predictions"]["where"] = {"model": ["loans", "strasse", "crédit", 1]}
    model["attributes"] |= {
        "age": {"field": "age", "bins": [0.1, 40]},
        "case": "case",
        "Path": "people.1.tag",
        NAME: NAME,
        "key": "$key",
        "header": "$headers.it's",
    }
    return model


class Oddities:
    """Each event has a `case` of its own, so that none can make up for another."""

    def __init__(self):
        self.at = (datetime.now(UTC) - timedelta(hours=30)).replace(microsecond=0)
        self.predictions, self.outcomes = [], []
        self._numbers = itertools.count()
        self._spell_values()
        self._spell_times()
        self._spoil_documents()
        self._place_fields()
        self._join()

    def text(self, **spelled):
        """A prediction, with some fields as JSON text."""
        number = next(self._numbers)
        fields = {"id": f"odd-{number}", "case": number, "at": self.at.isoformat(), "age": 30}
        fields |= {"model": "loans", "version": "v1", "verdict": "approve", "sex": "female"}
        return _document({name: json.dumps(value) for name, value in fields.items()} | spelled)

    def predict(self, **spelled):
        self.predictions.append(self.text(**spelled))

    def observe(self, id, repaid="true", minutes=10):
        at = json.dumps((self.at + timedelta(minutes=minutes)).isoformat())
        self.outcomes.append(_document({"id": id, "repaid": repaid, "at": at}))

    def _spell_values(self):
        spellings = {"id": NO_IDS, "version": VERSIONS, "verdict": VERDICTS, "sex": GROUPS}
        for field, texts in (spellings | {"age": AGES, "model": MODELS}).items():
            for text in texts:
                self.predict(**{field: text})
        for same in IDS:
            for version, id in enumerate(same):
                self.predict(id=id, version=f'"v{version}"')
            self.observe(same[-1])
        for number, result in enumerate(RESULTS):
            self.predict(id=f'"result-{number}"')
            self.observe(f'"result-{number}"', "false", minutes=5)
            self.observe(f'"result-{number}"', result)
        for id in NO_IDS:
            self.observe(id)
        for result, at in itertools.product(("pending", True), (None, "NA")):
            self.outcomes.append(json.dumps({"id": "result-0", "repaid": result, "at": at}))

    def _spell_times(self):
        seconds = int(self.at.timestamp())
        epochs = [
            f"{seconds}{zeros}" for zeros in ("", ".0", ".25", "000", "000.5", "0" * 6, "9" * 9)
        ]
        epochs += [f"{seconds / 1e9!r}e{power}" for power in (9, 12, 15, 18)]
        spelled = [json.dumps(self.at.strftime(form)) for form in TIMES]
        compact = [self.at.strftime(form) for form in ("%Y%m%d", "%Y%m%d.0", "%Y%m%d%H%M%S")]
        for text in (*spelled, *epochs, *map(json.dumps, epochs), *compact, *NO_TIMES):
            self.predict(at=text)

    def _spoil_documents(self):
        text = self.text
        self.predictions += [
            *(None, "null", " null\n", "", " ", "12", "nan", '"text"', "{", "{}", f"[{text()}]"),
            *(text()[:-9], text() + text(), f"{text()},{text()}", text() + "]", text() + ","),
            *(text() + "\0", text(sex='"a\0"'), text(sex='"\\ud800"'), text(sex='"\\udc00x"')),
            *(text(sex="'single'"), text(sex="01"), text(sex="nana"), text(sex="[,]")),
            *(text()[:-1] + ", }", text(other="[1, nan, -inf, ]"), f"\r\n {text()}\n"),
            *(text(other="[" * depth + "]" * depth) for depth in (63, 64, 500)),
            text(other=json.dumps([{"a": "]}"}] * 100)),
            text(other=json.dumps('\\"[' * 50_000), more="NaN"),
            text(other="[" + "NaN," * 50_000 + "]"),
            *(text(**{field: f'"{"1" * 200_000}x"'}) for field in ("id", "at", "age", "model")),
            text(sex='"é"').encode("latin-1"),
            text().encode("utf-16"),
            b"\xef\xbb\xbf" + text().encode(),
            b"\0\0\0\0\7" + text().encode(),
            Message(b"\2avro", headers={"__value_schema_id": b"\0\0\0\0\7"}),
        ]
        self.outcomes += [None, "{", b"\xff", "[]"]

    def _place_fields(self):
        for people in ([{}, {"tag": "second"}], {"1": {"tag": "key"}}, [{}], [], "text", None):
            self.predict(people=json.dumps(people))
        self.predict(**{"people.1.tag": '"flat"', "people": '[{}, {"tag": "deep"}]'})
        self.predict(**{"people.1.tag": "null", "people": '[{}, {"tag": "deep"}]'})
        for people in (*HELD, [{}, '{"tag": "inner"}'], json.dumps([0, '{"tag": "twice"}'])):
            self.predict(people=json.dumps(people))
        self.predict(**{NAME: '"found"'})
        self.predictions += [Message(self.text(), key=key) for key in KEYS]
        for values in ([b"One"], [b"one", b"two"], [b"\xff"], [None], ['"é"'.encode()]):
            self.predictions.append(Message(self.text(), headers=[("it's", v) for v in values]))

    def _join(self):
        for id, times in {"by record time": (9, 5), "by offset": (5, 5)}.items():
            for minutes, verdict in zip(times, ('"deny"', '"approve"'), strict=True):
                text = self.text(id=f'"{id}"', verdict=verdict)
                time = self.at + timedelta(minutes=minutes)
                self.predictions.append(Message(text, time=time, partition=0))
        for partition, verdict in ((1, '"deny"'), (0, '"approve"')):
            text = self.text(id='"by partition"', verdict=verdict)
            self.predictions.append(Message(text, time=self.at, partition=partition))
        for minutes in (-100_000_000 // 2, -5, 60, 61):
            self.predict(id=f'"after {minutes}"')
            self.observe(f'"after {minutes}"', minutes=minutes)
        self.predict(id='"shadowed"', version='"v2"', at=f'"{self.at - timedelta(hours=1)}"')
        self.predict(id='"shadowed"')
        self.predict(at='"2001-01-01"', verdict='"refer"')
        self.observe('"never predicted"')


def _document(spelled):
    return "{" + ", ".join(f"{json.dumps(name)}: {text}" for name, text in spelled.items()) + "}"
