import json

import pytest

from auditor.outputs.parser import USUAL
from tests.support.reading import read_transcripts


@pytest.fixture
def log(write):
    return lambda *rows, name="log.jsonl": write(name, "\n".join(map(json.dumps, rows)))


@pytest.fixture
def read(log):
    return lambda *rows, **columns: read_transcripts(log(*rows), columns, USUAL)[None]
