"""A release's frozen folder, unpacked somewhere else than it was written."""

import json
import lzma
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from functools import cache
from io import BytesIO
from pathlib import Path

from tests.support.servers import Postgres

RELEASES = Path(__file__).parent
LAB = Path("/srv/lab")
ARCHIVE = "lab.tar.xz"
SCHEMAS = sorted(path.parent.name for path in RELEASES.glob(f"*/{ARCHIVE}"))


def recorded(schema, folder=LAB):
    """What the release itself answered, with its paths under `folder`."""
    text = (RELEASES / schema / "answers.json").read_text()
    return json.loads(text.replace(str(LAB), str(folder)))


@cache
def _tar(schema):
    return lzma.decompress((RELEASES / schema / ARCHIVE).read_bytes())


def unpack(schema, folder):
    with tarfile.open(fileobj=BytesIO(_tar(schema))) as archive:
        archive.extractall(folder, filter="data")
    for config in (RELEASES / schema).glob("*.yaml"):
        shutil.copy(config, folder)


def restore_sqlite(folder, home):
    (folder / "sqlite").rename(home)
    with closing(sqlite3.connect(home / "auditor.sqlite")) as db, db:
        columns = db.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table' AND c.type IN ('TEXT', 'JSON')"
        )
        for table, column in columns.fetchall():
            db.execute(
                f'UPDATE "{table}" SET "{column}" = replace("{column}", :old, :new) '
                f'WHERE instr("{column}", :old)',
                {"old": str(LAB), "new": str(folder)},
            )


def restore_postgresql(folder, home, url):
    (folder / "postgresql").rename(home)
    dump = (folder / "postgresql.sql").read_text().replace(str(LAB), str(folder))
    command = [Postgres.programs() / "psql", "-X", "-1", "-v", "ON_ERROR_STOP=1", "-f", "-", url]
    subprocess.run(command, input=dump, text=True, check=True, stdout=subprocess.DEVNULL)
