import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from auditor.errors import AuditorError, InputError
from auditor.records import Rollout
from auditor.settings import Settings
from auditor.store import Store, rollouts, tables


@pytest.fixture
def store(database):
    with Store(Settings.from_environment()) as opened:
        yield opened


def test_the_migrations_give_the_declared_schema(store, database):
    with store.transaction() as db:
        assert db.dialect.name == database
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_foreign_keys_are_enforced(store):
    with pytest.raises(IntegrityError), store.transaction() as db:
        db.execute(tables.states.insert().values(rollout_key="none", capture="", path=""))


def test_a_newer_schema_is_refused_with_both_versions(store):
    with store.transaction() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match=r"schema 9999.* only up to \d{4}\. Upgrade"):
        Store(Settings.from_environment())


def test_the_first_of_two_differing_rollouts_stands(store):
    with store.transaction() as db:
        rollouts.add(db, [Rollout("key", (), "stop")] * 2)
    with pytest.raises(rollouts.Superseded), store.transaction() as db:
        rollouts.add(db, [Rollout("key", (), "length")])


def test_an_unusable_database_is_named_without_its_password(postgres_server, home):
    url = postgres_server.replace("auditor@", "auditor:hunter2@") + "/absent?password=hunter2"
    with pytest.raises(AuditorError, match="Can't use the database") as raised:
        Store(Settings(home, url))
    assert "hunter2" not in str(raised.value)
