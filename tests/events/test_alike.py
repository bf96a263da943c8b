import pytest

from monitor.events.alike import Alike
from monitor.events.decode import Decoder
from monitor.sources.base import StreamKey
from tests.support.events import NOW, records
from tests.support.ledger import loan, loans

# The settings and the last event of model c; then the models that are decoded together.
CASES = {
    "another topic and owner": ({"labels": {"team": "c"}}, loan("c"), "abc"),
    "another field": ({"predictions": {"id": "sex"}}, loan("c"), "ab"),
    "a sample": ({"sample": 0.5}, loan("c"), "ab"),
    "a rejected event": ({}, loan(None), ""),
    "a decision in neither list": ({}, loan("c", verdict="perhaps"), ""),
    "a tombstone": ({}, None, ""),
}


@pytest.mark.parametrize(("settings", "last", "together"), CASES.values(), ids=list(CASES))
def test_streams_that_are_decoded_together_get_their_own_batches(settings, last, together):
    models = {name: loans(predictions={"topic": name}) for name in "ab"} | {"c": loans(**settings)}
    events = {
        "a": [loan("a1"), loan("a2", sex="male")],
        "b": [loan("b", verdict="deny")],
        "c": [loan("c1", age=70), loan("c2"), last],
    }
    read = {StreamKey(name, "predictions"): records(each) for name, each in events.items()}
    batches = Alike(models).decode(read, NOW)
    assert "".join(key.model for key in batches) == together
    for key, batch in batches.items():
        assert batch == Decoder(models[key.model], key.stream).decode(read[key], NOW)
