import pytest

from tests.support.broker import Message
from tests.support.events import column, decode, model, reasons
from tests.support.upstreams import captured

CALLS = {"envelope": "open_inference", "id": "$headers.ce_id"}
LOANS = model(
    predictions=CALLS | {"decision": {"field": "output-0", "favourable": 1}},
    people=CALLS | {"match": "id", "columns": {"x": ["age", "sex", "income"]}},
    attributes={"age": "age"},
)


def logged(form):
    return [
        Message(post.get("body") or bytes.fromhex(post["body_hex"]), headers=post["headers"])
        for post in captured("kserve-logger")[form]
    ]


FORMS = {
    "v2_flat": (["69", "40"], ["0", "1"]),
    "v2_nested_without_id": (["69", "40"], ["0", "1"]),
    "v2_tensor_per_column": (["26", "29"], ["1", "1"]),
    "v2_binary": (["69"], ["0"]),
}


@pytest.mark.parametrize(("form", "values"), FORMS.items())
def test_each_stream_reads_its_own_half(form, values):
    people, predictions = (decode(logged(form), LOANS, name) for name in ("people", "predictions"))
    assert (column(people, "attribute:age"), column(predictions, "decision")) == values
    assert column(people, "id") == column(predictions, "id")
    assert (people.skipped, predictions.skipped) == ({"response": 1}, {"request": 1})


def test_calls_that_infer_nothing_are_skipped():
    batch = decode([*logged("metadata_get"), *logged("refused_request")], LOANS)
    assert (batch.rejected, batch.skipped) == ({}, {"metadata": 2, "request": 1})


def test_a_bad_tensor_rejects_only_its_call():
    def call(*shapes, data=(1, 2, 3)):
        inputs = [{"name": "x", "shape": shape, "data": data} for shape in shapes]
        return Message({"inputs": inputs}, headers={"ce_id": "r"})

    bad = [call([2, 3]), call([3, 1]), call([1, 3], [3]), call("13"), call([1, None]), call()]
    deep = b'{"inputs":[],"a":%s,"binary_data_size":0}' % (b"[" * 400 + b"]" * 400)
    assert reasons(decode([deep], LOANS, "people")) == {"too_deep": 1}
    batch = decode([*bad, call([10**9, 3]), {"id": 1}, call([1, 3])], LOANS, "people")
    assert reasons(batch) == {"invalid_tensor": 6, "too_many_rows": 1, "not_open_inference": 1}
    assert column(batch, "id") == ["r#0"]
