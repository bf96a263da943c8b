"""The tutorial and the guides, followed as they are written. `tests/support/manual.py` says how."""

import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import time_machine

from tests.support.manual import DOCS, ROOT, blocks_of, needs_a_service
from tests.support.services import require

PAGES = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]
FOLLOWED_BY = {
    page: ROOT / comment[1]
    for page in PAGES
    if (comment := re.search(r"<!-- followed by (\S+) -->", page.read_text()))
}
NOW = datetime(2026, 3, 9, 9, tzinfo=UTC)


def case(page):
    mark = pytest.mark.service if needs_a_service(page) else pytest.mark.slow
    return pytest.param(page, id=page.stem, marks=mark)


@pytest.mark.parametrize(
    "page", [case(page) for page in PAGES if blocks_of(page) and page not in FOLLOWED_BY]
)
def test_the_page_works_as_it_says(page, reader, request):
    if "<!-- broker -->" in page.read_text():
        reader.use_broker(request.getfixturevalue("broker"))
        reader.follow(page)
    else:
        with time_machine.travel(NOW, tick=False):
            reader.follow(page)


def test_every_other_page_is_followed_by_the_file_that_it_names():
    for page, tests in FOLLOWED_BY.items():
        assert f'reader.follow(DOCS / "guides/{page.name}")' in tests.read_text()


@pytest.mark.service
def test_the_guide_to_alerting_reaches_both_receivers(reader, webhook, monkeypatch):
    monkeypatch.setenv("PAGERDUTY_KEY", "0" * 32)
    monkeypatch.setenv("SLACK_WEBHOOK", webhook.url)
    reader.replacements['"${PAGERDUTY_KEY}"'] = f'"${{PAGERDUTY_KEY}}", url: "{webhook.url}"'
    reader.run(["python", "examples/week.py", "launch"])
    reader.follow(DOCS / "guides/alerting.md")
    assert {body.get("routing_key") for body in webhook.bodies} == {"0" * 32, None}


@pytest.mark.service
def test_the_guide_to_logs_and_batches_posts_an_outcome(reader):
    curl = [require("curl", install="apt-get install curl"), "--fail", "--noproxy", "*"]
    reader.programs["curl"] = lambda *arguments: subprocess.run([*curl, *arguments], check=True)
    reader.follow(DOCS / "guides/logs-and-batches.md")
    [posts] = Path("posted").glob("*.jsonl")
    assert '"r17"' in posts.read_text()
