import json

import pytest

from auditor.subjects.imported import read_transcripts
from auditor.subjects.output import USUAL


@pytest.fixture
def log(write):
    return lambda *rows, name="log.jsonl": write(name, "\n".join(map(json.dumps, rows)))


@pytest.fixture
def read(log):
    return lambda *rows, **columns: read_transcripts(log(*rows), columns, USUAL)[None]
