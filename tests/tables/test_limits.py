"""Files past a limit are refused before they are expanded. benchmarks/limits.py times that."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auditor.core.errors import InputError
from auditor.tables import limits, read_rows

TEXT = "a" * 50_000
REPEATED = pa.array([TEXT] * 100)


@pytest.fixture
def small(monkeypatch):
    sizes = {
        "FILE_BYTES": 10**6,
        "ROW_CHARACTERS": 10**5,
        "ROWS": 200,
        "COLUMNS": 50,
        "VALUES": 2000,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(limits, f"MAX_{name}", size)


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("a.json", "[" + "{}," * 1000 + "broken", "2,000 values"),
        ("a.json", json.dumps([{}] * 201), "200 rows"),
        ("a.json", json.dumps({n: {} for n in range(201)}), "200 rows"),
        ("a.jsonl", (json.dumps({"a": [0] * 100}) + "\n") * 30, "2,000 values"),
        ("a.jsonl", json.dumps(dict.fromkeys(map(str, range(51)))), "50 columns"),
        ("a.jsonl", "{}\r" * 201, "200 lines"),
        ("a.csv", "a,b\n" + "," * 50, "50 columns"),
        ("a.csv", ",".join(map(str, range(50))) + "\n1" * 45, "2,000 values"),
        ("a.csv", "a,b\n" + '"x\n",' + '"y",' * 30_000, "100,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_text_past_a_limit_is_refused(small, write, name, content, limit):
    with pytest.raises(InputError, match=f"limit of {limit}"):
        read_rows(write(name, content))


@pytest.mark.parametrize(
    ("column", "options", "limit"),
    [
        (pa.array([0] * 201), {}, "200 rows"),
        (pa.array([[0] * 2001]), {}, "2,000 values"),
        (pa.array([[[]] * 600], pa.list_(pa.list_(pa.int8()))), {}, "2,000 values"),
        (pa.array([json.dumps([{}] * 500)], pa.json_()), {}, "2,000 values"),
        (pa.array([dict.fromkeys(map(str, range(51)), 0)]), {}, "50 columns"),
        (pa.array([TEXT * 3]), {}, "100,000 characters"),
        (REPEATED, {}, "1 MB"),
        (REPEATED, {"use_dictionary": False}, "1 MB"),
        (REPEATED, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}, "1 MB"),
        (REPEATED.cast(pa.binary(len(TEXT))), {}, "1 MB"),
        (REPEATED.cast(pa.json_()), {}, "1 MB"),
        (pa.array([[{"text": TEXT}] * 100]), {}, "1 MB"),
    ],
    ids=lambda value: str(getattr(value, "type", value))[:30],
)
def test_parquet_is_measured_as_it_would_expand(small, tmp_path, column, options, limit):
    pq.write_table(pa.table({"a": column}), path := tmp_path / "a.parquet", **options)
    with pytest.raises(InputError, match=f"limit of {limit}"):
        read_rows(path)


def test_punctuation_inside_text_counts_for_nothing(small, write):
    text = 'a, [b], {"c"} \\' * 3000
    assert read_rows(write("a.jsonl", json.dumps({"a": text})))[0].get("a") == text


def marks(value):
    if not isinstance(value, list | dict):
        return 0
    inside = value.values() if isinstance(value, dict) else value
    return limits.CONTAINER_VALUES + max(len(value) - 1, 0) + sum(map(marks, inside))


AWKWARD = st.text('\\",[{a', max_size=6)


@given(
    st.recursive(AWKWARD, lambda v: st.lists(v) | st.dictionaries(AWKWARD, v)), st.integers(1, 9)
)
def test_values_are_counted_alike_wherever_the_text_is_cut(value, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "_CHUNK", chunk)
        assert limits.json_values(json.dumps(value).encode()) == marks(value)
