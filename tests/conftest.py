import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
import torch
from hypothesis import settings
from typer.testing import CliRunner

from auditor.cli import app
from auditor.settings import Settings
from auditor.store import Store
from auditor.store.tables import metadata
from tests import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

torch.set_num_threads(1)  # Tiny models run faster without threads to coordinate.

ROOT = Path(__file__).parent.parent
NO_ENCODER = {"text": {"encoder": None}}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    # Above all, a developer's own alert destinations must never hear from a test.
    for name in [name for name in os.environ if name.startswith("AUDITOR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AUDITOR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def cli():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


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
    return tiny.random_checkpoint(tmp_path_factory.mktemp("models") / "random")


@pytest.fixture(scope="session")
def hint_follower(tmp_path_factory):
    return tiny.hint_follower(tmp_path_factory.mktemp("models") / "follower")


@pytest.fixture(scope="session")
def postgres_server():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not found[0]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    programs = Path(found[0]).parent
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *words):
            command = [programs / program, "-D", f"{folder}/data", *words]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "auditor", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        call("pg_ctl", "-o", options, "-l", f"{folder}/log", "-w", "start")
        yield f"postgresql://auditor@127.0.0.1:{port}"
        call("pg_ctl", "-m", "immediate", "-w", "stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch):
    """Runs the test on an empty database of each kind."""
    if request.param == "postgresql":
        server, name = request.getfixturevalue("postgres_server"), f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        monkeypatch.setenv("AUDITOR_DATABASE_URL", f"{server}/{name}")
    return request.param


@pytest.fixture
def stored():
    """Gives every row of a table, or of all tables by name."""

    def read(name=None):
        with Store(Settings.from_environment()) as store, store.transaction() as db:
            rows = {n: db.execute(t.select()).all() for n, t in metadata.tables.items()}
        return rows[name] if name else rows

    return read
