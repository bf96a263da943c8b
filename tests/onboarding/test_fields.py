"""`init` sees a file's fields as the other commands will read them."""

import json

import pytest

from monitor.config.load import load_config
from tests.support.onboarding import command

INCOMES = [f"{thousands},000" for thousands in range(20, 140)]


@pytest.fixture
def drafted(tmp_path):
    def run(name, lines, *options):
        (tmp_path / name).write_text("\n".join(lines))
        run.said, error = command("init", tmp_path / name, *options, "-o", tmp_path / "c.yaml")
        assert error is None
        return load_config(tmp_path / "c.yaml")

    return run


def income_bins(drafted, incomes, *options):
    lines = ["ok,income", *(f'{n % 2},"{income}"' for n, income in enumerate(incomes))]
    config = drafted("m.csv", lines, "--decision", "ok=1", "--attribute", "income", *options)
    return config.models["m"].attributes["income"].bins


def test_thousands_are_binned_as_thousands(drafted):
    assert income_bins(drafted, [*INCOMES, "1,200,000"]) == (50_000, 80_000, 110_000)


@pytest.mark.parametrize(("mark", "median"), [(".", 79_500), (",", 79.5)])
def test_a_doubtful_mark_can_be_given(drafted, mark, median):
    assert income_bins(drafted, INCOMES, "--decimal", mark)[1] == median


def test_a_doubtful_mark_is_pointed_out(drafted):
    assert income_bins(drafted, INCOMES)[1] == 79_500
    assert "Set `files.decimal`" in drafted.said


def test_a_doubtful_mark_in_an_unused_column_stops_nothing(drafted):
    lines = ["ok,sex,paid", *(f'{n % 2},{"fm"[n % 3 == 0]},"{x}"' for n, x in enumerate(INCOMES))]
    assert list(drafted("m.csv", lines, "--decision", "ok=1").models["m"].attributes) == ["sex"]


def test_columns_are_named_for_a_file_without_a_header(drafted):
    lines = [f"{n % 2},{'fm'[n % 3 == 0]}" for n in range(60)]
    config = drafted("m.data", lines, "--decision", "ok=1", "--columns", "ok,sex")
    assert (config.files.columns, list(config.models["m"].attributes)) == (("ok", "sex"), ["sex"])


def test_fields_are_found_in_strings_but_a_band_stays_whole(drafted):
    events = [
        {
            "input": {"data": json.dumps({"sex": "fm"[n % 3 == 0]})},
            "output": {"data": json.dumps([n % 2])},
            "age": ["[18, 25]", "[26, 99]"][n % 5 == 0],
        }
        for n in range(60)
    ]
    model = drafted("m.jsonl", map(json.dumps, events), "--decision", "output.data.0=1").models["m"]
    assert {each.field for each in model.attributes.values()} == {"input.data.sex", "age"}
