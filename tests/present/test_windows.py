import pytest

from monitor.health import Gap, Health, StreamHealth
from monitor.present.summary import window_data
from tests.support.counts import NOW, model_with, report_of
from tests.support.reports import FAIR, HOUR, whole

MODEL = report_of(model_with(outcomes={"delay": "48h"}, windows=["1h", "24h"]), {"sex": FAIR})
# A stream, how many hours ago its loss began and ended, and the windows that it touches.
CASES = {
    "just now": ("predictions", 0.5, 0.2, ["1h", "24h"]),
    "this morning": ("predictions", 6, 5, ["24h"]),
    "between a window and its matured twin": ("predictions", 40, 30, []),
    "among matured predictions": ("predictions", 60, 55, ["24h"]),
    "before every window": ("predictions", 90, 80, []),
    "all before the first read": ("predictions", None, 30, ["1h", "24h"]),
    "outcomes since the predictions were made": ("outcomes", 40, 30, ["1h", "24h"]),
    "outcomes from before they were made": ("outcomes", 90, 80, []),
    "people, whose records never age": ("people", 900, 800, ["1h", "24h"]),
}


@pytest.mark.parametrize(("stream", "start", "end", "touched"), CASES.values(), ids=list(CASES))
def test_which_windows_a_gap_touches(stream, start, end, touched):
    gap = Gap("expired", 0, 5, start and NOW - start * HOUR, NOW - end * HOUR, NOW)
    recent = Gap("expired", 0, 5, NOW - HOUR, NOW, NOW)
    streams = (
        StreamHealth("loans", stream, "topic", True, gaps=(gap,)),
        StreamHealth("another", stream, "topic", True, gaps=(recent,)),
    )
    windows = window_data(whole(MODEL, health=Health(streams)), MODEL)
    assert [data.window for data in windows if data.gaps] == touched
