import logging

import pytest


@pytest.fixture(autouse=True)
def notes_reach_caplog(monkeypatch):
    """A command that ran earlier in this process has sent the library's notes to its own stderr."""
    monkeypatch.setattr(logging.getLogger("ffedge"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("ffedge"), "handlers", [])
