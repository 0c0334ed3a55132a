"""Parquet gives the rows that the same data gives as JSON."""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from auditor.core.errors import InputError
from auditor.tables import read_rows


@pytest.fixture
def saved(tmp_path):
    def save(table, **options):
        pq.write_table(table, tmp_path / "a.parquet", **options)
        return tmp_path / "a.parquet"

    return save


@pytest.mark.parametrize("options", [{}, {"row_group_size": 1}, {"use_dictionary": False}])
def test_objects_keep_only_their_own_fields(saved, write, options):
    rows = [
        {"Item ID": 1, "chat": [{"role": "user", "content": "é"}], "score": None},
        {"Item ID": 2, "chat": [{"role": "tool", "content": None, "name": "ls"}], "score": 0.5},
    ]
    found = read_rows(saved(pa.Table.from_pylist(rows), **options))
    assert [r.fields for r in found] == [
        r.fields for r in read_rows(write("a.json", json.dumps(rows)))
    ]


def test_values_that_json_lacks_are_read_as_a_person_sees_them(saved):
    columns = {
        "short": pa.array([0.1], pa.float32()),
        "nan": [float("nan")],
        "exact": [Decimal("1.50")],
        "bytes": [b"text"],
        "picture": [b"\xff\xd8"],
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "json": pa.array(['{"k": [1]}'], pa.json_()),
    }
    (row,) = read_rows(saved(pa.table(columns)))
    assert row.fields.pop("picture").startswith("[data ")
    assert list(row.fields.values()) == [0.1, None, "1.50", "text", {"k": 1}, {"k": [1]}]


def test_a_half_written_file_is_refused(saved, write):
    whole = saved(pa.table({"a": ["text"] * 9})).read_bytes()
    for content in (whole[:-20], whole[:4] + bytes(40) + whole[44:], b"a,b\n1,2"):
        with pytest.raises(InputError, match=r"b\.parquet: not valid Parquet"):
            read_rows(write("b.parquet", content))


def test_a_whole_file_with_odd_values_is_read(tmp_path):
    twice = pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"m": twice, "j": pa.array([""], pa.json_())}), tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet")[0].fields == {"m": {"a": 2}, "j": ""}
