"""Real services, on free loopback ports."""

import gc
from fnmatch import fnmatch

import pytest

from monitor.cli.main import quiet_libraries
from tests.support.broker import Broker
from tests.support.manual import Reader
from tests.support.prometheus import Alertmanager, Prometheus, Webhook
from tests.support.services import guarding_services

SERVICE_FIXTURES = {"alertmanager", "broker", "browser", "prometheus"}
SYSTEM_TESTS = (
    *(f"flink/test_{name}.py" for name in ("cluster", "guide")),
    "faults/*",
    "upstreams/*",
    "dashboards/test_queries.py",
    "agent/test_*_faults.py",
    *(f"agent/test_{name}.py" for name in ("history", "mistakes", "relay", "flink", "teams")),
    *(f"agent/test_{name}.py" for name in ("failures", "import", "demo", "stored_days")),
    *(f"sources/kafka/test_{name}.py" for name in ("fetches", "oauth", "security")),
    *(f"deploy/test_{name}.py" for name in ("helm", "kubernetes")),
    "events/test_isolation.py",
    "formats/test_upgrade.py",
    "pipeline/test_measures.py",
    "benchmarks/*",
)
"""The files that `make test` leaves to CI: whole systems, their faults, and the simulations."""


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Shared by the whole run: make fresh topics, and never kill or freeze it."""
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker.start()


@pytest.fixture
def reader(tmp_path, monkeypatch, caplog):
    """Follows a page of the manual, in the test's own directory."""
    with Reader(tmp_path, monkeypatch, caplog) as reader:
        yield reader


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def alertmanager(tmp_path, webhook):
    """Running, and delivering to `webhook`."""
    with Alertmanager(tmp_path / "alertmanager") as alertmanager:
        yield alertmanager.start(webhook.url)


@pytest.fixture
def prometheus(tmp_path):
    """Not yet running: `start` it with its targets."""
    with Prometheus(tmp_path / "prometheus") as prometheus:
        yield prometheus


def pytest_sessionstart():
    """As under the command, so that tests of the log see what its users would."""
    quiet_libraries()


def pytest_itemcollected(item):
    """Mark a test `service` if it uses a service's fixture, and `system` by its file."""
    if any(fnmatch(item.nodeid.partition("::")[0], f"tests/{name}") for name in SYSTEM_TESTS):
        item.add_marker(pytest.mark.system)
    if SERVICE_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.service)


def pytest_collection_modifyitems(items):
    """Start with the system tests, or one of them would still run when all the others are done."""
    items.sort(key=lambda item: not item.get_closest_marker("system"))
    # Or every full collection of garbage would walk all the tests and libraries again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Guard the test's setup too, which is when fixtures of any scope start their services."""
    with guarding_services(item):
        return (yield)
