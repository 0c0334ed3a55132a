import json
import logging
import os
import shutil

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from auditor.cli import app
from auditor.core.settings import Settings
from auditor.store import Store
from auditor.store.tables import metadata
from tests.support.environment import ROOT, WEBHOOK_SECRET, isolate, require, shared
from tests.support.receiver import Receiver
from tests.support.servers import Postgres, Processes, Redis

pytest_plugins = [
    "tests.support.buckets",
    "tests.support.real_server",
    "tests.support.shortcuts",
    "tests.support.slowness",
]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Tiny models run faster without threads to coordinate. Nothing here imports torch until a fixture
# needs it, since xdist's first process reads this file before any test can start.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path / "home")
    monkeypatch.chdir(tmp_path)
    for name in ("handlers", "level"):  # Commands set these for their process.
        monkeypatch.setattr(logging.getLogger("auditor"), name, [] if name == "handlers" else 0)
    return tmp_path / "home"


@pytest.fixture
def cli():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def ask(cli):
    """What a command prints with --json."""

    def call(*words, code=0):
        outcome = cli(*words, "--json")
        assert outcome.exit_code == code, outcome.stderr
        return json.loads(outcome.stdout)

    return call


@pytest.fixture
def write(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The reference data is not in ../shared/data.")
    return folder


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    from tests.support import tiny

    return tiny.random_checkpoint(tmp_path_factory.mktemp("models") / "random")


@pytest.fixture(scope="session")
def hint_follower(tmp_path_factory):
    from tests.support import tiny

    return shared(tmp_path_factory, "follower", tiny.hint_follower)


@pytest.fixture(scope="session")
def postgres():
    require(Postgres.programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture
def redis():
    require(shutil.which("redis-server"), "Redis")
    with Redis() as server:
        yield server


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
        print(started.log)


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("AUDITOR_WEBHOOK_SECRET", WEBHOOK_SECRET)
    with Receiver() as receiver:
        monkeypatch.setenv("AUDITOR_WEBHOOK_URL", receiver.url)
        yield receiver


@pytest.fixture
def stand_in_hub(monkeypatch, tmp_path):
    from tests.support.fake_hub import FakeHub

    with FakeHub() as hub:
        hub.stand_in(monkeypatch, tmp_path / "hub")
        yield hub


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch):
    """Runs the test on an empty database of each kind."""
    if request.param == "postgresql":
        is_copied = not request.node.get_closest_marker("unmigrated")
        like = request.getfixturevalue("migrated_postgres") if is_copied else "template1"
        url = request.getfixturevalue("postgres").database(like=like)
        monkeypatch.setenv("AUDITOR_DATABASE_URL", url)
    return request.param


@pytest.fixture
def store(home):
    """Ask for `database`, and any fixture that sets the environment, before this."""
    with Store(Settings.from_environment()) as opened:
        yield opened


@pytest.fixture
def stored():
    """Gives every row of a table, or of all tables by name."""

    def read(name=None):
        with Store(Settings.from_environment()) as store, store.transaction() as db:
            rows = {n: db.execute(t.select()).all() for n, t in metadata.tables.items()}
        return rows[name] if name else rows

    return read
