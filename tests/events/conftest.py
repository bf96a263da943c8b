from contextlib import closing

import pytest

from monitor.config.root import SchemaRegistry
from monitor.events.registry import Registry
from tests.support.registry import StandInRegistry


@pytest.fixture
def server():
    with StandInRegistry() as server:
        yield server


@pytest.fixture
def registry(server):
    with closing(Registry(SchemaRegistry(url=server.url))) as registry:
        yield registry
