import os

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, NullPool, create_engine, select, text
from sqlalchemy.exc import IntegrityError

from auditor.core.errors import AuditorError, InputError, Superseded, Unavailable
from auditor.core.records import Rollout
from auditor.core.settings import Settings
from auditor.store import Store, audits, jobs, rollouts, tables
from auditor.store.database import alembic_config

pytestmark = pytest.mark.unmigrated


@pytest.fixture
def store(database, store):
    return store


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
    with pytest.raises(Superseded), store.transaction() as db:
        rollouts.add(db, [Rollout("key", (), "length")])


def test_an_unusable_database_is_named_without_its_password(postgres, home):
    url = postgres.url.replace("auditor@", "auditor:hunter2@") + "/absent?password=hunter2"
    with pytest.raises(AuditorError, match="Can't use the database") as raised:
        Store(Settings(home, url))
    assert "hunter2" not in str(raised.value)


def test_audits_from_the_first_schema_are_kept(database, home):
    home.mkdir()
    url = os.environ.get("AUDITOR_DATABASE_URL", f"sqlite:///{home}/auditor.sqlite")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    recipe = {
        "source": "here",
        "subject": "imported",
        "suites": [{"name": "sums", "items": 3}],
        "monitors": [{"name": "flag", "scope": "unknown"}],
        "config": {"text": {"encoder": "some/encoder"}},
    }
    with engine.begin() as db:
        command.upgrade(alembic_config(db), "0001")
        old = MetaData()
        old.reflect(db)
        audit = {"checkpoint_id": 1, "recipe": recipe}
        for table, row in (
            ("runs", {"name": "sft"}),
            ("checkpoints", {"run_id": 1, "step": 7, "fingerprint": "f", "source": "here"}),
            ("audits", audit | {"key": "a", "state": "finished", "findings": []}),
            ("audits", audit | {"key": "b", "state": "unfinished"}),
            ("jobs", {"audit_id": 2, "stage": "score", "spec": {}, "size": 1, "state": "queued"}),
            ("fits", {"audit_id": 1, "suite": "sums", "monitor": "flag", "scope": "unknown"}),
        ):
            db.execute(old.tables[table].insert().values(row))
    with Store(Settings.from_environment()) as store, store.transaction() as db:
        done, broken = audits.of_run(db, 1)
        assert (done.run, done.step, done.source, done.fingerprint) == ("sft", 7, "here", "f")
        assert done.planned.suites[0].kind == "outcome"
        assert (done.suites, done.is_scored, broken.is_scored) == (["sums"], True, False)
        assert [(j.stage, j.state) for j in jobs.of_audit(db, broken.id)] == [
            ("score", "stopped"),
            ("compare", "stopped"),
        ]
        assert db.scalars(select(tables.fits.c.audit_id)).all() == [done.id]


def test_a_process_that_freezes_in_a_transaction_loses_its_lock(postgres, home):
    with Store(Settings(home, postgres.database(), heartbeat=0.1)) as store:
        with store.transaction() as db:
            run_id = audits.ensure_run(db, "sft")

        def freeze():
            with store.transaction(brief=True) as frozen:
                audits.lock_run(frozen, run_id)
                with store.transaction() as other:
                    audits.lock_run(other, run_id)

        with pytest.raises(Unavailable):
            freeze()


def test_an_old_baseline_stays_put_if_the_user_may_have_chosen_it(database, home, stored):
    home.mkdir()
    url = os.environ.get("AUDITOR_DATABASE_URL", f"sqlite:///{home}/auditor.sqlite")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as db:
        command.upgrade(alembic_config(db), "0006")
        run_id, done = audits.ensure_run(db, "sft"), {"state": "finished", "findings": []}
        for step, suites in enumerate([["moved"], ["moved", "first"]]):
            row = {"run_id": run_id, "step": step, "source": "", "suites": suites} | done
            db.execute(tables.audits.insert().values(row))
        db.execute(text("INSERT INTO baselines VALUES (1, 'moved', 2), (1, 'first', 2)"))
    assert {row.suite: row.is_chosen for row in stored("baselines")} == {
        "moved": True,
        "first": False,
    }
