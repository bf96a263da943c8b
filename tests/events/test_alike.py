import pytest

from monitor.events.alike import Alike
from monitor.events.decode import Decoder
from monitor.events.routing import Router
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


def decoded_together(models, read):
    """Checked against each stream's own decoder."""
    router = Router(((each, models[key.model].predictions) for key, each in read.items()), None)
    batches = Alike(models).decode(read, router, NOW)
    for key, batch in batches.items():
        assert batch == Decoder(models[key.model], key.stream).decode(read[key], NOW)
    return "".join(key.model for key in batches)


@pytest.mark.parametrize(("settings", "last", "together"), CASES.values(), ids=list(CASES))
def test_streams_that_are_decoded_together_get_their_own_batches(settings, last, together):
    models = {name: loans(predictions={"topic": name}) for name in "ab"} | {"c": loans(**settings)}
    events = {
        "a": [loan("a1"), loan("a2", sex="male")],
        "b": [loan("b", verdict="deny")],
        "c": [loan("c1", age=70), loan("c2"), last],
    }
    read = {StreamKey(name, "predictions"): records(each) for name, each in events.items()}
    assert decoded_together(models, read) == together


# The models on one topic, and its last event; then those that are decoded together.
SHARED = {
    "each has some or none": ("abcd", loan(5, owner="nobody"), "abcd"),
    "an event names no owner": ("abc", loan(5), "abc"),
    "too few to be routed": ("ab", loan(5, owner="a"), ""),
    "a record that cannot be routed": ("abc", b"{", ""),
}


@pytest.mark.parametrize(("names", "last", "together"), SHARED.values(), ids=list(SHARED))
def test_where_still_holds_on_a_shared_topic(names, last, together):
    models = {name: loans(predictions={"where": {"owner": name}}) for name in names}
    shared = records([*(loan(n, owner=owner) for n, owner in enumerate("bAcab")), last])
    read = {StreamKey(name, "predictions"): shared for name in names}
    assert decoded_together(models, read) == together
