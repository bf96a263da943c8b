import random
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from monitor.config.streams import Time
from monitor.errors import ConfigError
from monitor.events.values import read_times
from tests.support.broker import Message
from tests.support.events import NOW, column, decode, model, prediction, reasons, records

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read(*values, **time):
    loans = model(predictions={"time": {"field": "at", **time}})
    return decode([prediction(at=value) for value in values], loans)


def moments(batch):
    return [EPOCH + timedelta(microseconds=micros) for micros in column(batch, "micros")]


SPELLINGS = {
    "2026-05-01T12:00:00Z": [
        *("2026-05-01T12:00:00Z", "2026-05-01t12:00:00z", " 2026-05-01 12:00 ", "2026-05-01T12"),
        *("2026-05-01T14:00+02:00", "2026-05-01 14:00:00+02", "2026-05-01T06:30:00-0530"),
        *("2026-05-01 14:00:00 +0200", "2026-05-01 12:00:00 UTC", "2026/5/1 12:00:00"),
        *("2026-05-01T14:00:00+02:00[Europe/Paris]", "2026-05-01 14:00:00 +0200 CEST"),
        *("20260501T120000Z", "20260501T1400+0200", 202605011200, 20260501120000),
        *(1777636800, "1777636800", 1777636800.0, "1.7776368e9", 1777636800000),
    ],
    "2026-05-01T12:00:00.123456Z": [
        *("2026-05-01T12:00:00.123456789Z", "2026-05-01T12:00:00,123456Z"),
        *(1777636800.123456, 1777636800123.456, 1777636800123456, 1777636800123456999),
    ],
    "2026-05-01T00:00:00Z": ["2026-05-01", "20260501", 20260501, 20260501.0, "2026-04-30T24:00"],
    "2016-12-31T23:59:59Z": ["2016-12-31T23:59:60Z"],
    "1965-03-04T00:00:00Z": ["1965-03-04"],
}


@pytest.mark.parametrize(("moment", "spellings"), SPELLINGS.items(), ids=list(SPELLINGS))
def test_spellings_of_one_time(moment, spellings):
    batch = read(*spellings)
    assert [spellings[rejection.offset] for rejection in batch.rejected.values()] == []
    assert moments(batch) == [datetime.fromisoformat(moment)] * len(spellings)


def test_what_is_no_time_is_rejected():
    values = [
        *("2026-02-30", "2026-13-01", "2026-05-01T25:00", "2026-05-01T12:00+99:00", 20260230),
        *("03/04/2026", "26-05-01", "0001-01-01T00:00:00Z", "2026-05-01 12:00 CST", "2026-05"),
        *("epoch", "infinity", "now", True, {"a": 1}, [2026, 5, 1], "1_777_636_800"),
        *(0, -1, 2026, 202605, 46143, 46143.5, 1e300, 10**40, float("inf")),
    ]
    batch = read(*values)
    assert [values[offset] for offset in column(batch, "offset")] == []
    assert reasons(batch) == {"invalid_time": len(values)}
    assert reasons(read(None, "", float("nan"))) == {"missing_time": 3}


IN_UTC = [
    *("2026-05-01T12:00:00Z", "2026-05-01 12:00:00.5Z", "1969-12-31T23:59:59.999999Z"),
    *("2026-05-01T12:00:00.1234567Z", "2026-05-01T12:00:00.Z", "2026-05-01T12:00:00,5Z"),
    *("2026-05-01 12Z", "2026-05-01 1200Z", "2026-05-01T24:00:00Z", "2016-12-31T23:59:60Z"),
    *("2026-02-30T12:00:00Z", "0001-01-01T00:00:00Z", "2026-05-01T12+23:00Z"),
]


@pytest.mark.slow
def test_a_time_in_utc_reads_the_same_whatever_else_its_batch_holds():
    alone = [read_times(pa.array([text]), Time(field="at"))[0].as_py() for text in IN_UTC]
    assert alone == read_times(pa.array(IN_UTC), Time(field="at")).to_pylist()
    assert alone[:3] == [1_777_636_800_000_000, 1_777_636_800_500_000, -1]


def test_offsets_and_zones_agree_with_python():
    chance = random.Random(2)
    times = [NOW - timedelta(microseconds=chance.randrange(10**15)) for _ in range(500)]
    zones = [timezone(timedelta(minutes=15 * chance.randrange(-48, 57))) for _ in times]
    spelled = [time.astimezone(zone).isoformat() for time, zone in zip(times, zones, strict=True)]
    assert moments(read(*spelled, timezone="Asia/Tokyo")) == times
    local = [time.astimezone(ZoneInfo("America/New_York")).replace(tzinfo=None) for time in times]
    expected = [time.replace(tzinfo=ZoneInfo("America/New_York"), fold=1) for time in local]
    assert moments(read(*map(str, local), timezone="America/New_York")) == expected


PARIS = {
    "a day": ("%d/%m/%Y", "03/04/2026", "2026-04-02T22:00Z"),
    "winter": ("%d/%m/%Y %H:%M", "03/01/2026 12:00", "2026-01-03T11:00Z"),
    "its own offset": ("%d/%m/%Y %H:%M %z", "03/01/2026 12:00 +0500", "2026-01-03T07:00Z"),
    "words": ("%d %b '%y %I:%M %p", "3 Jan '26 01:30 PM", "2026-01-03T12:30Z"),
    "a typed cell": ("%d/%m/%Y", "2026-04-03", "2026-04-02T22:00Z"),
    "an hour that happens twice": (None, "2025-10-26 02:30", "2025-10-26T01:30Z"),
    "an hour that never happens": (None, "2026-03-29 02:30", "2026-03-29T01:30Z"),
    "an epoch": (None, 1777636800, "2026-05-01T12:00Z"),
}


@pytest.mark.parametrize(("form", "text", "moment"), PARIS.values(), ids=list(PARIS))
def test_formats_and_zones(form, text, moment):
    batch = read(text, format=form, timezone="Europe/Paris")
    assert moments(batch) == [datetime.fromisoformat(moment)]


def test_a_format_rejects_what_does_not_fit():
    values = ["31/02/2026", "04/13/2026", "03/04/26", "epoch", "infinity", 1777636800]
    batch = read(*values, format="%d/%m/%Y", timezone="Europe/Paris")
    assert reasons(batch) == {"invalid_time": len(values)}


@pytest.mark.parametrize("form", ["%Q", "yyyy-MM-dd", "%H:%M", "%d/%m"])
def test_an_unusable_format_stops_the_start(form):
    with pytest.raises(ConfigError, match="strptime"):
        read(format=form)


def test_the_future_is_past_both_the_clock_and_the_record():
    day, loans = timedelta(days=1), model(predictions={"time": "at"})
    events = [
        Message(prediction(id="a day ahead", at=str(NOW + day)), time=NOW - 9 * day),
        Message(prediction(id="slow clock", at=str(NOW + 9 * day)), time=NOW + 9 * day),
        Message(prediction(at=str(NOW + day + timedelta(seconds=1))), time=NOW),
    ]
    batch = decode(events, loans)
    assert column(batch, "id") == ["a day ahead", "slow clock"]
    assert reasons(batch) == {"future_time": 1}


def test_without_a_time_field_the_record_gives_the_time():
    assert moments(decode([prediction()])) == [NOW]
    assert moments(decode(records([prediction()], partition=-1, record_ms=-1))) == [EPOCH]
    for wild in (-1, 2**62):
        assert reasons(decode(records([prediction()], record_ms=wild))) == {"missing_time": 1}
