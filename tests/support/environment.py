"""What surrounds a test: the checkout, its variables, shared folders and installed programs."""

import fcntl
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WEBHOOK_SECRET = "whsec_" + "dGVzdA" * 6


def isolate(monkeypatch, home):
    # Above all, a developer's own alert destinations must never hear from a test.
    for name in [name for name in os.environ if name.startswith("AUDITOR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AUDITOR_HOME", str(home))


def shared(tmp_path_factory, name, make):
    """A folder that `make` fills once, however many processes run the tests."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := folder.with_suffix(".done")).exists():
            make(folder)
            done.touch()
    return folder


def require(found, program):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed.")
