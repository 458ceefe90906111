"""These tests use nothing of tests/support, so that they stay as they are when it changes."""

import json
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("compat")

from compat.folder_models import PROFILED  # noqa: E402
from compat.programs import RELEASED  # noqa: E402


@pytest.fixture
def folder(monkeypatch):
    """It holds the test's cache too. pytest's own paths are too long for a Unix socket."""
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("HEARTH_CACHE", name)
        yield Path(name)


@pytest.fixture
def profiled(folder):
    """The model of the released profile and recording."""
    return PROFILED.write(folder)


@pytest.fixture(scope="session")
def recorded():
    return json.loads((RELEASED / "results.json").read_text())
