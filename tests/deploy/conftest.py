"""These tests start servers that are safe only inside tests/deploy/sandbox. Run them with .ci/deploy."""

import os

import pytest

from tests.deploy.servers import Servers

collect_ignore_glob = [] if "DEPLOY_SANDBOX" in os.environ else ["*"]


def pytest_addoption(parser):
    parser.addoption("--full-size", action="store_true", help="run the Gateway notebook on all its rows and columns")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as running:
        yield running
