import os

import pytest

from tests.releases import lab as frozen


@pytest.fixture(params=frozen.SCHEMAS)
def schema(request):
    return request.param


@pytest.fixture
def lab(schema, database, home, tmp_path, request):
    """Puts the release's home in place, not yet migrated, and gives what the release answered."""
    assert request.node.get_closest_marker("unmigrated"), "The dump needs an empty database."
    frozen.unpack(schema, tmp_path)
    if database == "sqlite":
        frozen.restore_sqlite(tmp_path, home)
    else:
        frozen.restore_postgresql(tmp_path, home, os.environ["AUDITOR_DATABASE_URL"])
    return frozen.recorded(schema, tmp_path)
