"""The pages as on-call, an analyst and a compliance officer use them: on screens and on paper."""

import io
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from playwright.sync_api import expect
from pypdf import PdfReader
from typer.testing import CliRunner

from monitor.cli import app
from monitor.present.reports.period_formats import history_page
from monitor.present.web.recent import Recent
from tests.support import stories
from tests.support.agent import write_config
from tests.support.browser import SCREENS, chromium, firefox_printer
from tests.support.counts import NOW
from tests.support.reports import live, serving

expect.set_options(timeout=120_000)
MANY = stories.many_incidents()
LL144 = "--standard ll144 --decision hired=yes --score fit=high --attribute sex --attribute race"
CHOICES = "--merge race=asian=chinese,korean --where job=driver"


def run(line):
    return CliRunner().invoke(app, line.split())


def prices():
    """Women pay 12 where men pay 8, and the estimated group `b` is approved less often."""
    rows = [
        {"sex": sex, "apr": mean + n % 5 - 2, "pa": 1 - pb, "pb": pb, "ok": int(n % 100 < approved)}
        for sex, mean in (("female", 12), ("male", 8))
        for pb, approved in ((0.2, 56), (0.8, 44))
        for n in range(2500)
    ]
    predictions = {"decision": {"field": "ok", "favourable": [1]}}
    predictions["amount"] = {"field": "apr", "favourable": "low"}
    race = {"probabilities": {"a": "pa", "b": "pb"}, "reference": "a"}
    checks = [{"metric": "amount_difference", "max": 0.3, "attributes": ["sex"]}]
    checks.append({"metric": "disparate_impact", "min": 0.8})
    return stories.audit_of(
        rows, predictions, attributes={"sex": "sex", "race": race}, checks=checks
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module", params=SCREENS)
def page(request, browser):
    page = browser.new_page(viewport=SCREENS[request.param])
    yield page
    page.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The address of each report, and of an agent whose model `loans` has a history."""
    folder = tmp_path_factory.mktemp("reports")
    history = stories.half_a_year(tmp_path_factory.mktemp("state"))
    near = [*stories.counted(3379, 3938, sex="m"), *stories.counted(955, 1288, sex="f")]
    pages = {
        "products": stories.two_products().to_html(),
        "prices": prices().to_html(),
        "near": stories.audit_of(near).to_html(),
        "history": history_page(history(by="week")),
    }
    for name, text in pages.items():
        (folder / f"{name}.html").write_text(text)
    stories.applicants().to_csv(folder / "a.csv", index=False)
    ran = run(f"audit {folder}/a.csv {LL144} {CHOICES} --format html -o {folder}/ll144.html")
    assert ran.exception
    files = {file.stem: file.as_uri() for file in folder.glob("*.html")}
    with serving(live()) as agent, serving(MANY) as many:
        agent.history = history
        past = f"{agent.url}/history?model=loans"
        yield SimpleNamespace(**files, files=files, past=past, many=many)


def first_screen(page, url):
    """Opens a page, and returns the text that is whole on the screen without scrolling."""
    page.goto(url)
    lines = page.evaluate("""() => [...document.querySelectorAll("h1, p, li, .heading")]
      .filter(node => node.checkVisibility() && node.getBoundingClientRect().bottom <= innerHeight)
      .map(node => node.textContent)""")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return " ".join(" ".join(lines).split())


def lacking(text, *phrases):
    return [phrase for phrase in phrases if phrase not in text]


def test_the_first_screen_puts_each_group_in_its_own_product(page, site):
    assert not lacking(
        first_screen(page, site.products),
        'sex "female" in "product=auto" gets favourable decisions at 50% of the rate of "male"',
        "It is proven to be past the limit.",
        'sex "male" in "product=card" (disparate impact 64%)',
    )
    interval = re.search(r"95% interval (.*)\.", page.inner_text(".verdict"))[1]
    row = page.locator(".plotted tr", has_text="product=auto: female").first.inner_text()
    assert not lacking(row, "50%", interval, "Breach")


def test_an_amount_has_its_units_and_an_estimated_group_both_estimates(page, site):
    assert not lacking(
        first_screen(page, site.prices),
        'has a mean apr of 12 against 8 for "male", which is 4 more',
        " standard deviations, or 3.94 to 4.06 in apr",
        'race "b" (estimated) (disparate impact 67%), by one of two estimates',
    )
    text = page.inner_text("main")
    assert not lacking(text, "is 87%: within the limit, so the two fall on opposite sides of it")
    assert not lacking(
        text, "For amount difference: Student's interval", "Fieller's interval around"
    )
    assert "Newcombe" not in text


def test_a_real_gap_near_the_limit_is_called_both(page, site):
    said = first_screen(page, site.near)
    assert not lacking(said, "Cannot tell", "at 182% of", "is real, but too near the limit")
    assert "too few" not in page.inner_text("main").lower()


def test_the_tables_of_local_law_144_warn_first_and_say_what_was_counted(page, site):
    said = first_screen(page, site.ll144)
    assert not lacking(said, "Warning: 400 of 1,200 predictions were rejected", "lowest impact")
    assert not lacking(
        page.inner_text("main"),
        '"asian" is merged from "chinese", "korean"',
        'Only rows count where job is "driver"',
        "The score is the column fit",
        "for lack of a score: 80.",
        f"These tables are as of {datetime.now(UTC):%Y}",
    )


@pytest.mark.parametrize("name", ["ll144", "products", "history"])
def test_no_status_or_figure_is_off_the_screen(page, site, name):
    page.goto(site.files[name])
    rights = page.locator("td, .badge").evaluate_all(
        "all => all.map(node => node.getBoundingClientRect().right)"
    )
    assert 0 < max(rights) <= page.viewport_size["width"]


def test_many_incidents_are_a_list_to_jump_from_with_the_worst_on_top(page, site):
    assert 'm5 sex "female" gets favourable decisions at 20%' in first_screen(page, site.many.url)
    assert page.locator(".jumps li").count() == 7
    page.get_by_role("link", name="m2: sex").click()
    card = page.locator("article:target")
    expect(card.locator("h3")).to_be_in_viewport()
    assert not lacking(card.inner_text(), *(f'"state {n}"' for n in range(11)))


def test_the_page_leads_with_the_model_or_the_incident_that_is_asked_for(page, site):
    last = MANY.incidents[-1]
    for query in ("model=m7", f"model=m7&incident={last.id}"):
        assert "at 67% of the rate" in first_screen(page, f"{site.many.url}/?{query}")
        assert page.locator("article").first.get_attribute("id") == last.id
    said = first_screen(page, f"{site.many.url}/?model=fair")
    assert not lacking(said, "within the limits", "8 open incidents in 8 models")


def test_the_page_counts_every_incident_that_ended(page):
    ended = replace(MANY.incidents[0], resolved_at=NOW, ending="recovered")
    with serving(replace(MANY, models=MANY.models[-1:], incidents=())) as agent:
        agent.recent = Recent((ended,), ended_earlier=36)
        assert "37 incidents ended" in first_screen(page, agent.url)
        assert "36 more ended earlier" in page.inner_text("#ended")


def test_a_group_that_was_past_the_limit_stays_on_top_without_the_broker(page):
    with serving(stories.broker_lost()) as agent:
        said = first_screen(page, agent.url)
    assert not lacking(
        said, '"state 37" gets favourable decisions at 31%', "as last known", "Kafka"
    )
    assert not lacking(
        page.locator(".plotted tbody tr").first.inner_text(), "state 37", "last known"
    )


def test_a_history_hides_no_version_incident_or_blind_spell(page, site):
    said = first_screen(page, f"{site.past}&from=2026-04-01&to=2026-06-01")
    assert not lacking(
        said,
        'In 2026-04, sex "female" in version "v2" gets favourable decisions at 50%',
        "Asked for: from 2026-04-01 up to and including 2026-05-31.",
        "1 blind spell.",
    )
    assert "Blind from 2026-03-30 00:00 UTC to 2026-04-03 00:00 UTC" in page.inner_text("main")
    assert 'In breach: "female" in version "v2" in 1 month.' in page.inner_text(".overview")

    said = first_screen(page, f"{site.past}&to=2026-03-30&by=quarter")
    assert not lacking(said, "Breach", 'From 2026-01-11 to 2026-01-15, sex "female"', "1 breach")

    said = first_screen(page, f"{site.past}&from=2026-05-01")
    assert not lacking(said, "Breach", "Since 2026-06-20", f"before {stories.STILL_OPEN.id} opened")

    assert "from 2026-01-11 to 2026-01-15" in first_screen(page, site.past)


def test_a_period_is_chosen_and_kept_and_a_wrong_one_has_a_way_back(page, site):
    page.goto(site.past)
    page.get_by_label("From").fill("2026-02-01")
    page.get_by_label("Before").fill("2026-03-01")
    page.get_by_role("button", name="Show").click()
    page.get_by_role("link", name="week", exact=True).click()
    expect(page.locator(".state")).to_contain_text("including 2026-02-28. On record: 2026-")
    page.get_by_role("link", name="Last quarter").click()
    first_day = (pd.Period(datetime.now(UTC).date(), "Q") - 1).start_time
    expect(page.get_by_label("From")).to_have_value(f"{first_day:%Y-%m-%d}")
    page.get_by_role("link", name="Last 7 days").click()
    expect(page.locator("[aria-label=Period] [aria-current]")).to_have_text("Last 7 days")

    assert page.goto(f"{site.past}&from=2026-03-01&to=2026-02-01").status == 400
    assert "from must be before to" in page.inner_text("main")
    page.get_by_role("link", name="the whole history of loans").click()
    expect(page.locator(".state")).to_contain_text("all days on record")


OVERLAPS_AND_BROKEN_WORDS = """() => {
  const faults = [], range = new Range();
  for (const badge of document.querySelectorAll(".finding > .badge")) {
    range.selectNodeContents(badge);
    const text = badge.nextElementSibling.getBoundingClientRect();
    if (range.getBoundingClientRect().right > text.left - 2) faults.push(badge.textContent);
  }
  for (const cell of document.querySelectorAll("th, td")) {
    for (const node of [...cell.childNodes].filter(node => node.nodeType === Node.TEXT_NODE)) {
      for (const word of node.data.matchAll(/\\w+/g)) {
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        if (range.getClientRects().length > 1) faults.push(word[0]);
      }
    }
  }
  return faults;
}"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def to_pdf(request, browser, tmp_path_factory):
    if request.param == "firefox":
        with firefox_printer(tmp_path_factory.mktemp("firefox")) as printer:
            yield printer
    else:
        page = browser.new_page()
        yield lambda url: page.goto(url) and page.pdf(format="A4")
        page.close()


@pytest.mark.parametrize("name", ["prices", "ll144", "history"])
def test_a_report_prints_whole_with_a_heading_on_every_sheet(browser, site, to_pdf, name):
    def squeezed(text):
        return "".join(unicodedata.normalize("NFKC", text).lower().split())

    page = browser.new_page(viewport={"width": 688, "height": 1000})  # A4, less the margins
    page.emulate_media(media="print")
    page.goto(site.files[name])
    assert page.evaluate(OVERLAPS_AND_BROKEN_WORDS) == []
    title, parts = page.title(), page.locator("h2, h3, tbody th, td, footer").all_text_contents()
    page.close()
    pdf = PdfReader(io.BytesIO(to_pdf(site.files[name])))
    sheets = [squeezed(sheet.extract_text()) for sheet in pdf.pages]
    assert len(sheets) > 1
    assert [sheet for sheet in sheets if squeezed(title) not in sheet or "`" in sheet] == []
    printed = "".join(sheets)
    words = Counter(squeezed(word) for part in parts for word in part.split())
    assert [word for word, times in words.items() if printed.count(word) < times] == []


def test_a_report_on_topics_tells_the_same_story(page, broker, tmp_path):
    at = (datetime.now(UTC) - timedelta(hours=3)).isoformat()
    shares = {
        ("auto", "female"): 2,
        ("auto", "male"): 8,
        ("card", "female"): 8,
        ("card", "male"): 4,
    }
    events = [
        {"id": f"{product}{sex}{n}", "at": at, "product": product, "sex": sex, "ok": n % 10 < share}
        for (product, sex), share in shares.items()
        for n in range(500)
    ]
    broker.send(topic := broker.topic(), events)
    predictions = {"topic": topic, "id": "id", "time": "at"}
    predictions["decision"] = {"field": "ok", "favourable": [True]}
    model = {
        "predictions": predictions,
        "attributes": {"sex": "sex"},
        "segments": {"product": "product"},
    }
    settings = {"kafka": {"bootstrap_servers": broker.address}, "models": {"loans": model}}
    config, report = write_config(tmp_path / "a.yaml", settings), tmp_path / "report.html"
    assert run(f"audit -c {config} --from 7d --format html -o {report}").exit_code == 1
    said = first_screen(page, report.as_uri())
    assert not lacking(said, '"female" in "product=auto" gets', "25%", '"male" in "product=card"')
    assert not lacking(page.inner_text("main"), "Asked for the predictions from", f"topic {topic}")
