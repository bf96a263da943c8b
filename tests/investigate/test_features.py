import numpy as np
import pandas as pd
import pytest

from monitor.investigate.features import NotAFeature, number, read_feature

RANDOM = np.random.default_rng(0)
COUNTS = [str(n) for n in range(20)] * 10


def read(values, name="field"):
    return read_feature(name, pd.Series(values, dtype="string"))


NUMBERS = {
    "plain": (["1", " 2.5 ", "-3e2", None, ""], [1, 2.5, -300, np.nan, np.nan]),
    "thousands": (["1,200", "950", "1,000,000.5"], [1200, 950, 1000000.5]),
    "decimal commas": (["3,5", "12", "0,125"], [3.5, 12, 0.125]),
    "points between thousands": (["1.200,5", "950"], [1200.5, 950]),
    "spaces between thousands": (["1 200,5", "950"], [1200.5, 950]),
    "percentages": (["73%", "7.3 %", "0.5"], [0.73, 0.073, 0.5]),
    "percentages with decimal commas": (["7,3 %", "100%"], [0.073, 1]),
    "placeholders": ([*COUNTS, "n/a", "?"], [*map(float, COUNTS), np.nan, np.nan]),
}


@pytest.mark.parametrize(("texts", "numbers"), NUMBERS.values(), ids=list(NUMBERS))
def test_numbers_as_people_save_them(texts, numbers):
    np.testing.assert_array_equal(read(texts).numbers, numbers)


CATEGORIES = {
    "spellings of one value": ("job", ["Clerk", " clerk", "Cook", None], ("clerk", "cook")),
    "percentages among words": ("share", ["50%", "50%", "all"], ("50%", "all")),
    "leading zeros": ("branch", ["007", "7", "7"], ("7", "007")),
    "postcodes": ("applicant.zip_code", ["10001", "94110", "94110"], ("94110", "10001")),
    "a few numbers among words": ("rooms", ["1", "2", "2", "3+"], ("2", "1", "3+")),
}


@pytest.mark.parametrize(("name", "texts", "labels"), CATEGORIES.values(), ids=list(CATEGORIES))
def test_categories(name, texts, labels):
    assert read(texts, name).labels == labels


LEFT_OUT = {
    "a row number": ("n", list(map(str, range(500))), "an id"),
    "a number named as an id": ("customerId", list(map(str, range(0, 50_000, 100))), "an id"),
    "addresses": ("mail", [f"p{n}@example.org" for n in range(500)], "an id or free text"),
    "dates": ("paid", ["2026-05-01", "2026-05-02T10:00Z", None], "dates"),
    "a constant": ("kind", ["Loan", "loan"], "only one value"),
    "nothing": ("note", [None, " "], "no prediction has a value"),
}


@pytest.mark.parametrize(("name", "texts", "why"), LEFT_OUT.values(), ids=list(LEFT_OUT))
def test_what_is_no_feature_says_why(name, texts, why):
    with pytest.raises(NotAFeature, match=why):
        read(texts, name)


def test_whole_amounts_that_never_repeat_are_no_id():
    amounts = RANDOM.choice(10**6, 500, replace=False)
    assert read(list(map(str, amounts)), "amount_paid").numbers.tolist() == amounts.tolist()


SHAPES = {
    "continuous": RANDOM.lognormal(10, size=5000),
    "mostly zero": np.where(RANDOM.random(5000) < 0.9, 0, RANDOM.lognormal(size=5000)),
    "tiny steps": 1 + RANDOM.random(5000) * 1e-6,
    "few values": RANDOM.integers(0, 30, 5000).astype(float),
}


@pytest.mark.parametrize("numbers", SHAPES.values(), ids=list(SHAPES))
def test_a_ranges_description_selects_exactly_its_rows(numbers):
    feature, table = number("x", numbers).coarse(10), pd.DataFrame({"x": numbers})
    assert 2 <= feature.levels - 1 <= 10
    for level in range(feature.levels - 1):
        selected = table.eval(feature.describe(level, level).replace(" = ", " == "))
        assert selected.tolist() == (feature.codes == level).tolist()
