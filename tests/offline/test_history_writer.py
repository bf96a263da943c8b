"""The history equals an independent count of what was sent, or says that it is incomplete."""

import csv
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from monitor.errors import InputError
from monitor.offline.history import read_history
from monitor.present.reports.period_formats import history_document, history_page, history_sheet
from tests.support.history import Keeper
from tests.support.lending import loans_model

pytestmark = pytest.mark.slow
DAY, HOUR = timedelta(days=1), timedelta(hours=1)
START = datetime(2026, 3, 1, tzinfo=UTC)
CHECKS = [{"metric": "disparate_impact", "min": 0.8}]
SETTINGS = loans_model(attributes={"sex": "sex"}, intersections=[], checks=CHECKS)
"""The ledger keeps four days and an hour, and then the rest of that day."""


def fair(day, size=400, ids=None):
    """A day's predictions, of which 90% of each sex are approved."""
    return [
        {
            "id": f"{day if ids is None else ids}-{n}",
            "at": (START + day * DAY + timedelta(minutes=10 + 3 * n)).isoformat(),
            "version": "v1",
            "verdict": "approve" if n % 20 < 18 else "deny",
            "sex": ("female", "male")[n % 2],
        }
        for n in range(size)
    ]


@pytest.fixture
def keeper(tmp_path):
    with closing(Keeper(tmp_path, SETTINGS, START)) as keeper:
        yield keeper


def live(keeper, days):
    for day in days:
        keeper.now = START + (day + 1) * DAY + 9 * HOUR
        keeper.feed(predictions=fair(day))
        keeper.tidy()


def month(keeper, **period):
    """The month's predictions and status, and the causes of what it lacks."""
    document = history_document(history := keeper.history("month", **period))
    [row] = document["periods"]
    causes = [omission["cause"] for omission in document["omissions"]]
    assert row["incomplete"] == bool(causes) == ("Incomplete" in history_page(history))
    assert (
        next(csv.DictReader("".join(history_sheet(history)).splitlines()))["verdict"]
        == row["status"]
    )
    return history.periods[0].predictions, row["status"], causes


def test_predictions_that_are_scored_again_move_to_their_new_day(keeper):
    live(keeper, range(3))
    keeper.feed(predictions=fair(2, ids=1) + fair(2, 100, ids=0))
    keeper.write()
    assert keeper.sizes() == [300, 0, 900]


def test_the_day_that_is_next_to_expire_can_still_shrink(keeper):
    live(keeper, range(6))
    keeper.feed(predictions=fair(5, ids=2))
    keeper.write()
    assert keeper.sizes() == [400, 400, 0, 400, 400, 800]


def test_the_days_of_a_wrong_topic_go_and_those_of_the_right_one_stay(keeper):
    def move(topic):
        keeper.settings = SETTINGS | {"predictions": SETTINGS["predictions"] | {"topic": topic}}

    live(keeper, range(7))
    move("wrong")
    keeper.reload()
    live(keeper, range(7, 14))
    move("predictions")
    keeper.start(allow_data_loss=["loans"], killed_early=True)
    keeper.start()
    keeper.lose(None, START + 12 * DAY)
    keeper.feed(predictions=fair(12, 50) + fair(13, 60))
    keeper.write()
    assert keeper.sizes() == [400] * 7 + [0] * 5 + [50, 60]
    history = keeper.history()
    assert [period.is_incomplete for period in history.periods] == [0] * 7 + [1] * 6 + [0]
    assert [entry.kind for entry in history.journal] == ["restarted"]


def test_a_fresh_start_replaces_only_the_days_that_the_topics_hold_whole(keeper):
    live(keeper, range(4))
    keeper.settings = SETTINGS | {
        "predictions": SETTINGS["predictions"] | {"where": {"sex": "male"}}
    }
    keeper.start(allow_data_loss=True)
    keeper.lose(None, START + 1.5 * DAY)
    keeper.write(caught_up=False)
    assert keeper.sizes()[:4] == [400] * 4
    keeper.feed(predictions=fair(1)[300:] + fair(2) + fair(3))
    keeper.write()
    assert keeper.sizes() == [400, 400, 200, 200]
    assert not keeper.history().omissions


def test_an_outage_longer_than_the_ledger_keeps_is_no_pass(keeper):
    live(keeper, range(2))
    assert month(keeper) == (800, "ok", [])
    keeper.now = START + 20 * DAY
    keeper.start()
    keeper.tidy(caught_up=False)
    assert month(keeper) == (800, "unknown", ["not_read"])
    keeper.feed(predictions=[event for day in range(2, 20) for event in fair(day)])
    keeper.tidy()
    keeper.tidy()
    assert month(keeper) == (2420, "unknown", ["too_old"])
    assert "up to 5,580 predictions are missing" in keeper.history().unseen[0]
    assert month(keeper, since=START + 16 * DAY) == (1600, "ok", [])


@pytest.mark.parametrize(("count", "status"), [(3, "ok"), (30, "unknown"), (None, "unknown")])
def test_lost_records_are_no_pass_unless_they_are_few(keeper, count, status):
    live(keeper, range(1))
    keeper.lose(START + HOUR, START + 2 * HOUR, count)
    live(keeper, range(1, 2))
    assert month(keeper) == (800, status, ["records_lost"])


def test_an_import_is_in_the_history_and_fills_a_gap(keeper):
    live(keeper, [0, 2])
    keeper.lose(START + 23 * HOUR, START + 2 * DAY)
    keeper.write()
    keeper.import_(fair(0) + fair(1) + fair(2))
    assert month(keeper) == (1200, "ok", [])


def test_an_import_alone_makes_a_history_and_says_what_was_too_old(keeper):
    keeper.now = START + 9 * DAY
    keeper.import_([event for day in range(9) for event in fair(day)])
    assert month(keeper) == (1620, "unknown", ["not_imported"])


def test_a_longer_window_and_a_second_import_leave_nothing_missing(keeper):
    keeper.now = START + 9 * DAY
    events = [event for day in range(9) for event in fair(day)][100:]  # It starts within a day.
    keeper.import_(events)
    keeper.settings = keeper.settings | {"windows": ["30d"]}
    keeper.import_(events)
    assert month(keeper) == (3500, "ok", [])


def test_importing_what_the_history_has_changes_nothing(keeper):
    live(keeper, range(9))
    keeper.import_([event for day in range(9) for event in fair(day)])
    assert month(keeper) == (3600, "ok", [])


@pytest.mark.parametrize("then", ["import", "kill"])
def test_a_rename_takes_the_history_along(keeper, then):
    live(keeper, range(7))
    keeper.name = "credit"
    if then == "import":
        keeper.import_(fair(6))
    else:
        keeper.start(killed_early=True)
    keeper.start()
    assert keeper.sizes() == [400] * 7
    with pytest.raises(InputError, match=r"no history of loans\. It has: credit"):
        read_history(keeper.directory, "loans", None)


def test_a_missing_history_is_said(keeper, caplog):
    live(keeper, range(7))
    keeper.close()
    (keeper.directory / "history.sqlite").unlink()
    keeper.start()
    keeper.write()
    assert month(keeper) == (2000, "unknown", ["state_lost"])
    assert "history.sqlite is missing" in keeper.history().journal[0].summary in caplog.text


@pytest.mark.parametrize("damage", ["sums = x'00'", "sums = 7", "losses = '{'"])
def test_a_damaged_day_costs_that_day_and_is_mended_while_the_ledger_has_it(keeper, damage):
    live(keeper, range(7))
    with closing(sqlite3.connect(keeper.directory / "history.sqlite")) as db, db:
        db.execute(f"UPDATE days SET {damage} WHERE day % 6 = (SELECT min(day) % 6 FROM days)")
    assert month(keeper) == (2000, "unknown", ["damaged", "damaged"])
    keeper.write()
    assert month(keeper) == (2400, "unknown", ["damaged"])


def test_a_straggler_does_not_replace_a_day_that_has_left_the_ledger(keeper):
    live(keeper, range(7))
    keeper.settings = SETTINGS | {"windows": ["30d"]}
    keeper.reload()
    keeper.feed(predictions=fair(0, 1, ids="late"))
    keeper.write()
    assert month(keeper) == (2800, "ok", ["too_old"])


@pytest.mark.parametrize("ledger", ["lost", "older"])
def test_another_ledger_does_not_replace_days_with_what_the_topics_still_hold(keeper, ledger):
    file, copy = keeper.directory / "ledger.duckdb", keeper.directory / "copy"
    keeper.tidy()
    shutil.copy(file, copy)
    live(keeper, range(3))
    keeper.close()
    file.unlink() if ledger == "lost" else copy.rename(file)
    keeper.start()
    keeper.lose(None, START + 1.5 * DAY)
    keeper.now += DAY
    keeper.feed(predictions=fair(1)[300:] + fair(2) + fair(3, 10))
    keeper.write()
    assert (keeper.sizes(), keeper.history().omissions) == ([400, 400, 400, 10], ())


def test_a_new_ledger_does_not_replace_a_day_whose_outcomes_are_gone(keeper):
    outcomes, sheets = [{"id": e["id"], "at": e["at"], "repaid": True} for e in fair(0)], []
    keeper.now = START + 2 * DAY
    for held in (outcomes, outcomes[:30]):
        keeper.feed(predictions=fair(0), outcomes=held)
        keeper.tidy()
        sheets.append([*history_sheet(keeper.history())])
        keeper.close()
        (keeper.directory / "ledger.duckdb").unlink()
        keeper.start()
    assert sheets[1] == sheets[0]


def test_outcomes_that_were_not_read_before_their_day_expired_are_not_taken_for_missing(tmp_path):
    silent = SETTINGS["outcomes"] | {"if_missing": {"result": "favourable"}, "delay": "2d"}
    with closing(Keeper(tmp_path, SETTINGS | {"outcomes": silent}, START)) as keeper:
        keeper.feed(outcomes=[{"id": "0-0", "at": START.isoformat(), "repaid": False}])
        live(keeper, [0])
        keeper.run_for(8 * DAY)
        keeper.feed(
            predictions=fair(8), outcomes=[{"id": "8-0", "at": fair(8)[0]["at"], "repaid": False}]
        )
        keeper.tidy(caught_up=False)
        keeper.write()
        assert {row.outcomes for row in keeper.history().periods[0].report.groups} == {0}


class World:
    """What really happened to a model, with the agent that was told some of it."""

    def __init__(self, keeper, seed):
        self.keeper, self.draw = keeper, random.Random(seed)
        self.predictions, self.outcomes, self.unread_days = {}, {}, set()
        keeper.now = START + 12 * HOUR

    def decide(self, id, age):
        event = {
            "id": id,
            "at": (self.keeper.now - age).isoformat(),
            "version": "v1",
            "verdict": self.draw.choice(["approve", "deny"]),
            "sex": self.draw.choice(["female", "male"]),
        }
        self.predictions[id] = max(event, self.predictions.get(id, event), key=lambda e: e["at"])
        return event

    def new_predictions(self, youngest, oldest):
        ages = (youngest + (oldest - youngest) * self.draw.random() for _ in range(30))
        return [self.decide(str(len(self.predictions)), age) for age in ages]

    def recent_ids(self):
        """The ledger knows an id again only while it holds the first prediction."""
        since = (self.keeper.now - 4 * DAY).isoformat()
        held = [id for id, event in self.predictions.items() if event["at"] > since]
        return [id for id in held if self.predictions[id]["at"][:10] not in self.unread_days]

    def events(self):
        self.keeper.feed(predictions=self.new_predictions(HOUR, 2 * DAY))

    def scored_again(self):
        day = self.draw.choice([self.predictions[id]["at"][:10] for id in self.recent_ids()] or "-")
        ids = [id for id in self.recent_ids() if self.predictions[id]["at"][:10] == day]
        self.keeper.feed(predictions=[self.decide(id, HOUR * self.draw.random()) for id in ids])

    def corrected_outcomes(self):
        at = self.keeper.now.isoformat()
        sent = {
            id: self.draw.random() < 0.5 for id in self.recent_ids()[:: self.draw.randint(1, 3)]
        }
        self.outcomes |= sent
        self.keeper.feed(outcomes=[{"id": id, "at": at, "repaid": sent[id]} for id in sent])

    def days_pass(self):
        for _ in range(self.draw.randint(1, 3)):
            self.keeper.run_for(DAY * self.draw.uniform(0.3, 1.5))
            self.events()
            self.keeper.tidy()

    def outage(self):
        length = DAY * self.draw.choice([1, 3, 8])
        self.keeper.now += length
        self.keeper.start()
        self.keeper.tidy(caught_up=False)
        backlog = self.new_predictions(HOUR, length)
        self.unread_days |= {e["at"][:10] for e in backlog if self.is_old(e)}
        self.keeper.feed(predictions=backlog)

    def records_expire(self):
        self.keeper.now += 2 * DAY
        self.unread_days |= {event["at"][:10] for event in self.new_predictions(DAY, 1.5 * DAY)}
        self.keeper.lose(start := self.keeper.now - 1.5 * DAY, end := self.keeper.now - DAY, 30)
        self.unread_days |= {f"{start:%F}", f"{end:%F}"}

    def imported(self):
        """Of an export of the last days, which has predictions that the topic never had."""
        self.new_predictions(HOUR, 3 * DAY)
        since = f"{self.keeper.now - DAY * self.draw.choice([3, 9]):%F}"
        self.keeper.import_([event for event in self.predictions.values() if event["at"] > since])
        self.keeper.start()

    def reloaded(self):
        added = [{}, {"attributes": {"sex": "sex", "x": "x"}}, {"windows": ["3d", "5d"]}]
        self.keeper.settings = SETTINGS | self.draw.choice(added)
        self.keeper.reload()
        if not self.keeper.ledger.tables:
            self.keeper.start(allow_data_loss=True)

    def renamed(self):
        self.keeper.name = self.draw.choice(["loans", "credit", "cards"])
        self.keeper.start(killed_early=True) if self.draw.random() < 0.5 else self.imported()
        self.keeper.start()

    def restarted(self):
        self.keeper.start()

    def is_old(self, event):
        return event["at"] < (self.keeper.now - 4 * DAY).isoformat()

    def counts(self, due):
        """By day and group: predictions, approvals and repaid loans that are due an outcome."""
        counts = Counter()
        for id, event in self.predictions.items():
            key = event["at"][:10], event["sex"]
            counts[*key, "predictions"] += 1
            counts[*key, "favourable"] += event["verdict"] == "approve"
            counts[*key, "repaid"] += self.outcomes.get(id, False) and event["at"][:16] <= due
        return counts

    def check(self):
        """Return how many days were compared."""
        self.keeper.now += timedelta(minutes=1)
        self.keeper.write()
        history, stored = self.keeper.history(), Counter()
        for period in history.periods:
            for row in period.report.groups:
                if (row.version, row.attribute) == ("(all)", "sex"):
                    stored[period.name, row.group, "predictions"] = row.predictions
                    stored[period.name, row.group, "favourable"] = row.favourable
                    stored[period.name, row.group, "repaid"] = row.tp + row.fn
        incomplete = {period.name for period in history.periods if period.is_incomplete}
        assert incomplete <= self.unread_days
        expected = self.counts(due=(self.keeper.now - HOUR).isoformat()[:16])
        compared = {key for key in stored | expected if key[0] not in incomplete}
        assert {key: stored[key] for key in compared} == {key: expected[key] for key in compared}
        return len({day for day, *_ in compared})


STEPS = [
    *("events", "scored_again", "corrected_outcomes", "days_pass", "outage", "records_expire"),
    *("imported", "reloaded", "renamed", "restarted"),
]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 40))]


@pytest.mark.parametrize("seed", SEEDS)
def test_history_is_exact_or_says_that_it_is_incomplete(keeper, seed):
    world, steps = World(keeper, seed), STEPS * 2
    world.draw.shuffle(steps)
    for step in ["events", *steps]:
        getattr(world, step)()
        compared = world.check()
    assert compared >= 4


def test_a_period_with_a_counted_loss_of_outcomes_is_judged(keeper):
    outcomes = [{"id": e["id"], "at": e["at"], "repaid": True} for e in fair(0)]
    keeper.now = START + DAY
    keeper.feed(predictions=fair(0), outcomes=outcomes)
    keeper.lose(START + HOUR, START + 2 * HOUR, 3, "outcomes")
    keeper.write()
    [period] = read_history(keeper.directory, "loans", keeper.config.models["loans"]).periods
    assert period.report.counts.losses[0].records == 3
    assert {row.value for row in period.report.disparities if row.rate == "accuracy"} == {0}
